"""The tab that measures between two points, and takes a true distance for the scale."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ns.panel.desk import Desk
from fsnerf_plugin.runs.edits import Point, Scale
from fsnerf_plugin.runs.picking import Vector, surface_point

_MARK_COLOR = (255, 40, 130)
# As a share of its distance from the eye that placed it.
_MARK_RADIUS = 0.007


class Measuring:
    def __init__(self, desk: Desk) -> None:
        self._desk, gui = desk, desk.server.gui
        self._points: list[Point] = []
        self._marks: list[Any] = []
        desk.jobs.on(gui.add_button("Measure between two points"), self._begin)
        hint = "The true distance between the two points."
        self._millimetres = gui.add_number("Millimetres", 100.0, step=0.001, hint=hint)
        desk.jobs.on(gui.add_button("Set the scale"), self._set_scale)

    def _begin(self) -> str:
        self._desk.point_with("click", self._add_point)
        return f"Click the {'second' if self._points else 'first'} point."

    def _clear(self) -> None:
        for mark in self._marks:
            mark.remove()
        self._points, self._marks = [], []

    def _add_point(self, eye: Vector, rays: Float[np.ndarray, "4 3"]) -> str:
        point, scene = surface_point(self._desk.shown, eye, rays[0]), self._desk.server.scene
        self._points.append(point)
        places = VISER_NERFSTUDIO_SCALE_RATIO * np.array(self._points)
        radius = VISER_NERFSTUDIO_SCALE_RATIO * _MARK_RADIUS * math.dist(point, eye)
        self._marks.append(scene.add_icosphere(f"/measured/{len(places)}", radius, _MARK_COLOR, position=places[-1]))
        if len(places) == 1:
            return "Click the second point. To turn the scene first, put the tool down, and then take it up again."
        # The scene cannot be turned while clicks are waited for.
        self._desk.take_up()
        self._desk.when_put_down(self._clear)
        self._marks.append(scene.add_spline_catmull_rom("/measured/line", places, line_width=3, color=_MARK_COLOR))
        if (scale := self._desk.run.scene.millimetres_per_unit) is None:
            return 'The scene has no scale yet. Type the true distance of these points, and press "Set the scale".'
        length = scale * math.dist(*self._points)
        digits = np.format_float_positional(length, precision=4, fractional=False, trim="-")
        return f"These points are {digits} mm apart."

    def _set_scale(self) -> str:
        if len(self._points) != 2:
            raise FsnerfError('a scale needs two points. Press "Measure between two points", and click them.')
        (a, b), millimetres = self._points, self._millimetres.value
        self._desk.edit(lambda: Scale(a=a, b=b, millimetres=millimetres))
        return "The scale is set. Now any two points can be measured."
