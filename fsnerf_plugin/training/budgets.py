"""What a run may spend on each device. These fill in the flags that are left at None, once, at the start."""

import math
from typing import Literal, NamedTuple

import numpy as np

from fsnerf_plugin.geometry.records import Geometry

Quality = Literal["standard"]

# Budgets give steps for these numbers of photos, and are interpolated between them.
PHOTO_COUNTS = (3, 8, 40)
PIXELS_PER_GAUSSIAN = 5
FEWEST_GAUSSIANS = 10_000
# A cut-out's samples lie closer together, so it needs more of them for as many rays.
MORE_SAMPLES_IN_HULL = 2


class Budget(NamedTuple):
    splat_pixels: int
    nerf_pixels: int
    """The most in one photo."""
    total_pixels: int
    """The most in all training photos, which stay in memory."""
    splat_steps: tuple[int, int, int]
    step_pixels: tuple[int, int, int]
    gaussians: int
    nerf_steps: tuple[int, int, int]
    samples: int
    """In one step of the NeRF."""

    def photo_pixels(self, method: str) -> int:
        return self.nerf_pixels if method == "fsnerf" else self.splat_pixels

    def steps(self, method: str, photos: int) -> int:
        return int(np.interp(photos, PHOTO_COUNTS, self.nerf_steps if method == "fsnerf" else self.splat_steps))

    def model_flags(self, method: str, geometry: Geometry) -> dict[str, int]:
        if method == "fsnerf":
            return {"samples_per_batch": self.samples * (1 if geometry.hull is None else MORE_SAMPLES_IN_HULL)}
        pixels = sum(math.prod(view.size) for view in geometry.views)
        return {
            "max_gaussians": int(np.clip(pixels // PIXELS_PER_GAUSSIAN, FEWEST_GAUSSIANS, self.gaussians)),
            "pixels_per_step": int(
                np.interp(len(geometry.views) * (geometry.hull is None), PHOTO_COUNTS, self.step_pixels)
            ),
        }


BUDGETS: dict[Quality, dict[str, Budget]] = {
    "standard": {
        "cpu": Budget(
            2_100_000,
            200_000,
            300_000_000,
            (1700, 2000, 2200),
            (200_000, 100_000, 100_000),
            150_000,
            (4000, 4500, 6000),
            2**15,
        ),
        "cuda": Budget(
            2_100_000,
            1_000_000,
            1_500_000_000,
            (3400, 4000, 4400),
            (1_000_000,) * 3,
            1_000_000,
            (4000, 4500, 6000),
            2**17,
        ),
    },
}
