"""Lens models, and the ideal pinhole that stands in for each."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.polynomial.polynomial import polyval

Coordinates = Float[ndarray, "*points"]

_MAX_ZOOM = 2.0
_MAX_SQUEEZE = 0.06


@dataclass(frozen=True)
class Distortion:
    """The union of COLMAP's and nerfstudio's models. Polynomials are in the squared radius, without their leading 1."""

    projection: Literal["pinhole", "fisheye", "fov"] = "pinhole"
    radial: tuple[float, ...] = ()
    radial_divisor: tuple[float, ...] = ()
    tangential: tuple[float, ...] = (0.0, 0.0)
    prism: tuple[float, ...] = (0.0, 0.0)
    omega: float = 0.0
    """The one parameter of the "fov" projection."""

    @property
    def is_none(self) -> bool:
        terms = (*self.radial, *self.radial_divisor, *self.tangential, *self.prism, self.omega)
        return self.projection != "fisheye" and not any(terms)

    def apply(self, x: Coordinates, y: Coordinates) -> tuple[Coordinates, Coordinates]:
        """Return where the ray through (x, y, 1), in OpenCV's axes, lands at unit focal length."""
        radius = np.maximum(np.hypot(x, y), 1e-9)
        if self.projection == "fisheye":
            bend = np.arctan(radius) / radius
        elif self.projection == "fov" and self.omega:
            bend = np.arctan(2 * radius * np.tan(self.omega / 2)) / (self.omega * radius)
        else:
            bend = 1.0
        x, y = x * bend, y * bend
        r2 = x * x + y * y
        gain = polyval(r2, (1, *self.radial)) / polyval(r2, (1, *self.radial_divisor))
        (p1, p2), (prism_x, prism_y) = self.tangential, self.prism
        return (
            x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + prism_x * r2,
            y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + prism_y * r2,
        )


@dataclass(frozen=True)
class Lens:
    """Intrinsics in pixels. The image spans [0, width] x [0, height], so pixel centres lie at halves."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    distortion: Distortion = Distortion()

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def resized(self, width: int, height: int) -> "Lens":
        x, y = width / self.width, height / self.height
        return Lens(self.fx * x, self.fy * y, self.cx * x, self.cy * y, width, height, self.distortion)

    def zoomed(self, factor: float) -> "Lens":
        return replace(self, fx=self.fx * factor, fy=self.fy * factor)

    def thinned(self, left: int, top: int, stride: int) -> "Lens":
        """Return the lens of the picture `[top::stride, left::stride]`."""
        cx, cy = (self.cx - left - 0.5) / stride + 0.5, (self.cy - top - 0.5) / stride + 0.5
        size = len(range(left, self.width, stride)), len(range(top, self.height, stride))
        return Lens(self.fx / stride, self.fy / stride, cx, cy, *size, self.distortion)

    def shrunk(self, factor: float) -> "Lens":
        return self.resized(*(max(1, int(side / factor + 1e-6)) for side in self.size))

    def to_rays(self, u: Coordinates, v: Coordinates) -> Float[ndarray, "*points 3"]:
        """Return rays of unit depth in OpenCV's axes, for a lens without distortion."""
        return np.stack([(u - self.cx) / self.fx, (v - self.cy) / self.fy, np.ones_like(u)], axis=-1)

    def to_pixels(self, x: Coordinates, y: Coordinates) -> tuple[Coordinates, Coordinates]:
        if not self.distortion.is_none:
            x, y = self.distortion.apply(x, y)
        return x * self.fx + self.cx, y * self.fy + self.cy


@lru_cache(maxsize=256)
def ideal_lens(lens: Lens) -> Lens | None:
    """Return the lens without distortion, zoomed in just enough that the photo fills its frame; None if none can."""
    if lens.distortion.is_none:
        return replace(lens, distortion=Distortion())

    def zoomed(zoom: float) -> Lens:
        return replace(lens.zoomed(zoom), distortion=Distortion())

    if _fills(lens, zoomed(1)):
        return zoomed(1)
    too_wide, narrow_enough = 1.0, _MAX_ZOOM
    if not _fills(lens, zoomed(narrow_enough)):
        return None
    for _ in range(12):
        middle = (too_wide + narrow_enough) / 2
        too_wide, narrow_enough = (too_wide, middle) if _fills(lens, zoomed(middle)) else (middle, narrow_enough)
    return zoomed(narrow_enough)


def source_pixels(lens: Lens, ideal: Lens, u: Coordinates, v: Coordinates) -> tuple[Coordinates, Coordinates]:
    """Find the ideal camera's pixels in the photo taken through `lens`."""
    return lens.to_pixels((u - ideal.cx) / ideal.fx, (v - ideal.cy) / ideal.fy)


def _fills(lens: Lens, ideal: Lens) -> bool:
    grid_u, grid_v = np.meshgrid(np.linspace(0, ideal.width, 33), np.linspace(0, ideal.height, 33))
    with np.errstate(all="ignore"):
        u, v = source_pixels(lens, ideal, grid_u, grid_v)
        inside = (u >= 0) & (u <= lens.width) & (v >= 0) & (v <= lens.height)
        # Far from the centre a polynomial turns back, and would paint the middle of the photo on the corners.
        unfolded = (np.diff(u, axis=1) > 0).all() and (np.diff(v, axis=0) > 0).all()
    return bool(inside.all() and unfolded)


def same_shape(size: tuple[float, float], other: tuple[float, float]) -> bool:
    """Tell whether one size is the other scaled, give or take the rounding of the smaller one's sides."""
    (width, height), (large_width, large_height) = sorted([size, other])
    slack = 1 / width + 1 / height + 0.002
    return abs(width * large_height / (height * large_width) - 1) <= slack


def squeezed_to_patches(posed: tuple[float, float], present: tuple[float, float]) -> bool:
    """Tell whether one size is the other scaled and then rounded to a network's patches, as VGGT's 518x392 is.

    Multiples of 16 are common by chance, and so is a posed 504x378. Those do not count where a slight crop is likelier.
    """
    slightly_smaller = all(0.8 * before <= after <= before for before, after in zip(posed, present))
    squeeze = abs(math.log(posed[0] * present[1] / (posed[1] * present[0])))
    return any(
        width % patch == height % patch == 0 and squeeze < min(patch / min(width, height), _MAX_SQUEEZE)
        for (width, height), patch in [(present, 14), *([] if slightly_smaller else [(posed, 14), (present, 16)])]
    )
