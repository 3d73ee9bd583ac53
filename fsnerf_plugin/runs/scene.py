"""The `Scene` record: all that an export needs of a run. It comes from a checkpoint, without nerfstudio or photos."""

import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from scipy.spatial.transform import Rotation
from torch import Tensor

from fsnerf_plugin.kinds import Kind, kind_of
from fsnerf_plugin.nerf.volume import Volume
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.device import device_for_opening
from fsnerf_plugin.runs.migrations import RECORD
from fsnerf_plugin.scene.cameras import pinhole_at
from fsnerf_plugin.scene.coverage import Coverage
from fsnerf_plugin.scene.drawable import Drawable, Render, background_of, part_of, turned_camera
from fsnerf_plugin.splat.cloud import SplatCloud

Picture = UInt8[np.ndarray, "height width 3"]

_DRAWABLES: dict[str, type[Volume | SplatCloud]] = {"fsnerf": Volume, "fsnerf-splat": SplatCloud}


@dataclass(frozen=True, eq=False)
class Scene:
    name: str
    drawable: Drawable
    photo_names: list[str]
    cameras: list[Pinhole]
    """Those of the training photos, with the run's corrections."""
    background: Float[Tensor, "3"]
    background_is_guess: bool
    """True for the photos' mean colour, which only suits the whole scene."""
    log_gains: Float[Tensor, "photos 3"]
    """Each photo shows the scene times e to this power."""
    from_capture: Float[Tensor, "3 4"] | None
    """The map from the capture's coordinates and unit to the run's. If it is None, the capture knows it."""
    coverage: Coverage
    confirmed_share: float
    """Of stereo's depth, the share that other photos confirmed. It is -1 if there was no stereo."""
    kind: Kind
    millimetres_per_unit: float | None = None
    """The true size, if it is known."""
    turn: Float[np.ndarray, "3 3"] = field(default_factory=lambda: np.eye(3))
    """The rotation that has levelled it, from the run's world to that of all its other fields."""

    def placed(self, camera: Pinhole) -> Pinhole:
        """Bring a camera from the run's world into the scene's."""
        return turned_camera(camera, self.turn)

    def levelled(self, up: tuple[float, ...]) -> "Scene":
        """Make this direction +z, by the least rotation."""
        turn = Rotation.align_vectors([(0, 0, 1)], [up])[0].as_matrix()
        coverage = copy.deepcopy(self.coverage)
        coverage.viewmats[:, :3, :3] = self.coverage.viewmats[:, :3, :3] @ torch.from_numpy(turn.T).float()
        return replace(
            self,
            drawable=self.drawable.turned(turn),
            cameras=[turned_camera(camera, turn) for camera in self.cameras],
            from_capture=None if self.from_capture is None else torch.from_numpy(turn) @ self.from_capture.double(),
            coverage=coverage,
            turn=turn @ self.turn,
        )

    def render(self, camera: Pinhole) -> Render:
        return self.drawable.draw(camera, self.background)

    def picture(self, camera: Pinhole) -> Picture:
        return to_bytes(self.render(camera).rgb)


def to_bytes(image: Float[Tensor, "h w 3"]) -> Picture:
    return (255 * image).round().byte().numpy()


def scene_of(name: str, pipeline_state: dict[str, Any], flags: dict[str, Any], device: str | None = None) -> Scene:
    """Build the record from a checkpoint's `pipeline` and `flags`. By default it draws on a GPU if one is ready."""
    record, state = pipeline_state[RECORD], part_of(pipeline_state, "_model")
    kind = _DRAWABLES[record["method"]]
    drawable = kind.from_state(
        state, flags, (lambda: device) if device else partial(device_for_opening, kind.extension)
    )
    corrections, intrinsics = record["corrections"], record["intrinsics"].clone()
    poses = record["poses"] if corrections["poses"] is None else corrections["poses"]
    poses = _refined(poses, state.get("camera_optimizer.pose_adjustment"), flags)
    intrinsics[:, :2] *= corrections["zoom"]
    lenses = zip(poses, intrinsics.tolist(), record["sizes"].tolist())
    color, coverage = flags["pipeline.model.background_color"], Coverage()
    background = background_of(color, state["default_background"].cpu())
    for key, values in part_of(state, "coverage").items():
        setattr(coverage, key, values.cpu())
    gains, choices = state["exposure.log_gains"].cpu(), record["choices"] or {}
    return Scene(
        name=name,
        drawable=drawable,
        photo_names=record["photos"],
        cameras=[pinhole_at(pose, *intrinsics, *size) for pose, intrinsics, size in lenses],
        background=background,
        # White is what lies behind photos with transparency.
        background_is_guess=color == "auto" and not bool((background == 1).all()),
        log_gains=gains if len(gains) else torch.zeros(len(poses), 3),
        from_capture=record["from_capture"],
        coverage=coverage,
        confirmed_share=float(state["confirmed_share"]),
        kind=choices.get("kind") or _kind_by_cameras(poses, float(state["near_distance"])),
        millimetres_per_unit=1000 / choices["scale"] if choices.get("in_metres") else None,
    )


def _kind_by_cameras(poses: Float[Tensor, "photos 3 4"], near_distance: float) -> Kind:
    """Judge a capture that does not state its kind. The usual surface is about twice as far as the nearest."""
    return kind_of(poses[:, :, 3].double().numpy(), -poses[:, :, 2].double().numpy(), 2 * near_distance)


def _refined(
    poses: Float[Tensor, "photos 3 4"], adjustments: Float[Tensor, "photos 6"] | None, flags: dict[str, Any]
) -> Float[Tensor, "photos 3 4"]:
    """Apply the camera optimizer's shifts and rotation vectors. They are in the world's axes, about each camera."""
    if adjustments is None:
        return poses
    shifts, turns = adjustments.detach().cpu().split(3, dim=1)
    twists = torch.zeros(len(poses), 4, 4)
    twists[:, :3, :3], twists[:, :3, 3] = torch.linalg.cross(torch.eye(3)[None], turns[:, None]), shifts
    motions = torch.linalg.matrix_exp(twists)
    shifts = motions[:, :3, 3] if flags["pipeline.model.camera_optimizer.mode"] == "SE3" else shifts
    return torch.cat([motions[:, :3, :3] @ poses[:, :, :3], poses[:, :, 3:] + shifts[..., None]], dim=2)
