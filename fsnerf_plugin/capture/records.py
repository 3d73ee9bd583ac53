"""What every layout is read into, and the checks that their numbers share."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy import ndarray

from fsnerf_plugin.capture.lens import Distortion, Lens, same_shape, squeezed_to_patches
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.kinds import Kind

Pose = Float[ndarray, "3 4"]
"""Camera to world in float64, with OpenGL's camera axes: x right, y up, z backwards."""

NEAR_TIE = 1e-4
FLIP_Y_AND_Z = np.array([1.0, -1.0, -1.0])
"""Turns OpenGL's camera axes into OpenCV's, and back."""


@dataclass(frozen=True)
class Calibration:
    """Intrinsics as a pose file states them. What it leaves out follows from the photo's size."""

    origin: str
    """The file and entry that state them, for messages."""
    size: tuple[float, float] | None = None
    fx: float | None = None
    fy: float | None = None
    angle_x: float | None = None
    angle_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    distortion: Distortion = field(default_factory=Distortion)

    def __post_init__(self) -> None:
        coefficients = np.hstack(astuple(self.distortion)[1:])
        if not np.isfinite([self.cx or 0, self.cy or 0, *coefficients]).all():
            raise FsnerfError(f"{self.origin}: the principal point or distortion is not finite. Pose the photos again.")
        if self.size is not None and not all(1 <= side < 1e6 for side in self.size):
            raise FsnerfError(f"{self.origin}: {self.size[0]:g}x{self.size[1]:g} is not an image size. Correct it.")
        for focal in (self.fx, self.fy):
            if focal is not None and not 0 < focal < 1e9:
                raise FsnerfError(f"{self.origin}: the focal length is {focal:g}. Give a positive number of pixels.")
        for angle in (self.angle_x, self.angle_y):
            if angle is not None and not 1e-6 < angle < math.pi:
                raise FsnerfError(f"{self.origin}: the field of view is {angle:g}. Give it in radians, from 0 to pi.")

    def fits(self, size: tuple[int, int]) -> bool:
        """Tell whether a photo of this size can be the posed one, resized and perhaps squeezed."""
        if self.size is None or same_shape(self.size, size) or squeezed_to_patches(self.size, size):
            return True
        # Cameras have square pixels, so focal lengths that differ tell of a squeeze, however strong.
        squeeze = math.log(self.size[0] * size[1] / (self.size[1] * size[0]))
        return bool(self.fx and self.fy and abs(math.log(self.fx / self.fy) - squeeze) < abs(squeeze) / 4)

    def lens_for(self, photo: Path, size: tuple[int, int]) -> Lens:
        """Return the lens at the photo's present size, which may not be the one it was posed at."""
        width, height = self.size or size
        if not self.fits(size):
            raise FsnerfError(
                f"{photo} is {size[0]}x{size[1]}, but was posed at {width:g}x{height:g} ({self.origin}), so it has "
                "been cropped or turned since. Use the original photo, or pose the photos again."
            )
        fx = self.fx or (width / 2 / math.tan(self.angle_x / 2) if self.angle_x else None)
        fy = self.fy or (height / 2 / math.tan(self.angle_y / 2) if self.angle_y else None)
        fx, fy = fx or fy, fy or fx
        assert fx and fy, "every reader states a focal length"
        cx, cy = width / 2 if self.cx is None else self.cx, height / 2 if self.cy is None else self.cy
        if self.size is None and not (0.35 < cx / width < 0.65 or 0.35 < cy / height < 0.65):
            raise FsnerfError(
                f"{self.origin}: the principal point ({cx:g}, {cy:g}) is far from the middle of {photo} "
                f'({size[0]}x{size[1]}), which may have been resized. State the size it was posed at, as "w" and "h".'
            )
        if min(fx / width, fy / height) < 0.03 or max(cx, cy) <= 1 < min(width, height) / 4:
            raise FsnerfError(
                f"{self.origin}: a focal length of {fx:g} with the principal point at ({cx:g}, {cy:g}) does not suit a "
                f"{width:g}x{height:g} photo. Give them in pixels, not in millimetres or fractions of the image."
            )
        x, y = size[0] / width, size[1] / height
        return Lens(fx * x, fy * y, cx * x, cy * y, *size, self.distortion)


@dataclass(frozen=True)
class Mask:
    path: Path
    marks_ignored: bool = False
    """Instant-ngp's masks are white where all others are black."""


@dataclass(frozen=True, eq=False)
class Shot:
    name: str
    """The photo's path from the capture's folder."""
    path: Path
    pose: Pose
    calibration: Calibration
    mask: Mask | None = None
    depth_bounds: tuple[float, float] | None = None
    smaller_copies: tuple[Path, ...] = ()


@dataclass(frozen=True, eq=False)
class ShippedCloud:
    xyz: Float[ndarray, "points 3"]
    rgb: UInt8[ndarray, "points 3"]
    path: Path


@dataclass(eq=False)
class Capture:
    layout: str
    root: Path
    pose_file: Path
    views: list[Shot]
    own_split: tuple[list[str], list[str]] | None = None
    """Names of the training and the held-out photos, where the capture lists them."""
    read_points: Callable[[], ShippedCloud | None] = lambda: None
    """Called only where the points may be used, so a run that does without them never opens their file."""
    applied_transform: Float[ndarray, "3 4"] = field(default_factory=lambda: np.eye(4)[:3])
    applied_scale: float = 1.0
    """With `applied_transform`, what the tool that wrote the pose file had already done to the original world."""
    orientation: str | None = None
    """The pose file's "orientation_override": one of nerfstudio's ways to find up."""
    kind: Kind | None = None
    in_metres: bool = False
    """Whether the pose file says that its unit is the metre."""
    names_masks: bool = False
    """Whether the pose file names masks. Those in a folder of masks then count only where it does."""
    warnings: list[str] = field(default_factory=list)


def rigid_pose(matrix: Float[ndarray, "3 4"], origin: str) -> Pose:
    """Remove rounding errors and scale from a pose's axes, and refuse anything further from a rotation."""
    cure = "Remove that photo's entry, or pose the photos again."
    if not (np.abs(matrix) < 1e30).all():
        raise FsnerfError(f"{origin}: the pose is not finite. {cure}")
    lengths = np.linalg.norm(matrix[:, :3], axis=0)
    left, stretch, right = np.linalg.svd(matrix[:, :3] / np.maximum(lengths, 1e-30))
    if np.abs(stretch - 1).max() > 0.02:
        raise FsnerfError(f"{origin}: the pose is singular or skewed, not a rotation and a position. {cure}")
    if np.linalg.det(left @ right) < 0:
        raise FsnerfError(
            f"{origin}: the pose is a mirror image. Export it with right-handed axes: x right, y up, z backwards."
        )
    return np.column_stack([left @ right, matrix[:, 3]])


def first_least(costs: Float[ndarray, "*rows options"]) -> Int[ndarray, "*rows"]:
    """Return `argmin`, with near ties going to the first, so that rounding in a pose file does not decide them."""
    return np.argmax(costs <= costs.min(axis=-1, keepdims=True) + NEAR_TIE, axis=-1)


def some_of(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
