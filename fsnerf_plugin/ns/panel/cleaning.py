"""The tab that levels, crops and erases, and keeps one object."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from fsnerf_plugin.ns.panel.desk import Desk
from fsnerf_plugin.runs.edits import Crop, CropBox, Keep, Level
from fsnerf_plugin.runs.picking import Vector, erasure, floor_up, surface_point

Rays = Float[np.ndarray, "4 3"]

# The subject lies within -1 to 1 on each axis.
_FIRST_SIDES = (2.0, 2.0, 2.0)
_HANDLE_PIXELS = 90


class Cleaning:
    def __init__(self, desk: Desk) -> None:
        self._desk, gui, on = desk, desk.server.gui, desk.jobs.on
        # The viewer's own crop box, which has handles in the picture.
        self._controls: Any = desk.viewer.control_panel
        self._enlarge_handles()
        on(gui.add_button("Level the floor"), self._choose_floor)
        on(gui.add_button("Crop to a box"), self._show_box)
        self._sides = gui.add_vector3("Box size", _FIRST_SIDES, min=(0.01,) * 3, step=0.05, visible=False)
        self._sides.on_update(lambda _: setattr(self._controls._crop_scale, "value", tuple(self._sides.value)))
        self._cropping = [
            gui.add_button(label, visible=False) for label in ("Keep what is in the box", "Lift the crop")
        ]
        on(self._cropping[0], self._crop)
        on(self._cropping[1], self._lift_crop)
        on(gui.add_button("Erase a rectangle"), self._choose_rectangle)
        hint = "Erase only what is in front of the rectangle's surroundings, and not right through the scene."
        self._floating = gui.add_checkbox("Only floaters", False, hint=hint)
        on(gui.add_button("Keep one object"), self._choose_object)

    def _enlarge_handles(self) -> None:
        """The viewer's are a few pixels across from where photos are taken, and viser cannot resize them."""
        small, scene = self._controls._crop_handle, self._desk.server.scene
        large = scene.add_transform_controls("Crop", _HANDLE_PIXELS, fixed=True, depth_test=False, visible=False)
        for callback in small._impl_aux.update_cb:
            large.on_update(callback)
        self._controls._crop_handle = large

    def _choose_floor(self) -> str:
        self._desk.require_leave()
        self._desk.point_with("click", self._level, Keep)
        return "Click a wide, flat part of the floor or table."

    def _level(self, eye: Vector, rays: Rays) -> str:
        self._desk.edit(lambda: Level(up=floor_up(self._desk.shown, eye, rays[0])))
        return "Levelled."

    def _show_box(self) -> str:
        desk = self._desk
        desk.require_leave()
        desk.take_up(Crop, Keep)
        desk.when_put_down(lambda: self._offer_box(False))
        level = Rotation.from_matrix(desk.shown.turn.T).as_euler("xyz")
        box = desk.run.edits().crop or CropBox(center=(0, 0, 0), scale=_FIRST_SIDES, rotation=level)
        self._controls._crop_center.value, self._controls._crop_rot.value = box.center, box.rotation
        self._controls._crop_scale.value = self._sides.value = box.scale
        self._offer_box(True)
        return "Move the box by its handles, and set its size."

    def _offer_box(self, offered: bool) -> None:
        self._controls.crop_viewport = offered
        for control in (self._sides, *self._cropping):
            control.visible = offered

    def _crop(self) -> str:
        controls = self._controls
        center, scale, rotation = controls._crop_center.value, controls._crop_scale.value, controls._crop_rot.value
        self._desk.edit(lambda: Crop(box=CropBox(center=center, scale=scale, rotation=rotation)))
        return "Cropped."

    def _lift_crop(self) -> str:
        self._desk.edit(lambda: Crop(box=None))
        return "The crop is lifted."

    def _choose_rectangle(self) -> str:
        self._desk.require_leave()
        self._desk.point_with("rect-select", self._erase)
        return "Drag a rectangle over what should go."

    def _erase(self, eye: Vector, rays: Rays) -> str:
        self._desk.edit(lambda: erasure(self._desk.shown, eye, rays, self._floating.value))
        return "Erased."

    def _choose_object(self) -> str:
        self._desk.require_leave()
        self._desk.point_with("click", self._keep, Keep)
        return "Click the object to keep."

    def _keep(self, eye: Vector, rays: Rays) -> str:
        self._desk.edit(lambda: Keep(point=surface_point(self._desk.shown, eye, rays[0])))
        return "Only that object is kept."
