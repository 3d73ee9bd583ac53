"""What a run may spend, by quality and device. These fill in the flags that are left at None, once, at the start."""

import math
from typing import Literal, NamedTuple

import numpy as np

from fsnerf_plugin.geometry.records import Geometry

Quality = Literal["draft", "standard", "best"]
ByPhotos = tuple[int, int, int, int]

# A `ByPhotos` has a value for each of these numbers of photos, and is interpolated between them.
PHOTO_COUNTS = (3, 9, 20, 200)
PIXELS_PER_GAUSSIAN = 5
FEWEST_GAUSSIANS = 10_000
# A cut-out's samples lie closer together, so it needs more of them for as many rays.
MORE_SAMPLES_IN_HULL = 2
# With fewer photos for each coefficient of a colour, the harmonics fit each photo and spoil the views between them.
PHOTOS_PER_HARMONIC = 6


class Budget(NamedTuple):
    splat_pixels: int
    nerf_pixels: int
    """The most in one photo."""
    total_pixels: int
    """The most in all training photos, which stay in the device's memory."""
    splat_steps: ByPhotos
    step_pixels: ByPhotos
    """In each of the splats' first steps. The more photos there are, the more it pays to see each often."""
    gaussians: ByPhotos
    sh_degree: int
    """The highest. It costs time and memory."""
    nerf_steps: ByPhotos
    samples: int
    """In one step of the NeRF."""

    def photo_pixels(self, method: str) -> int:
        return self.nerf_pixels if method == "fsnerf" else self.splat_pixels

    def steps(self, method: str, photos: int) -> int:
        return int(np.interp(photos, PHOTO_COUNTS, self.nerf_steps if method == "fsnerf" else self.splat_steps))

    def harmonics(self, photos: int) -> int:
        return int(np.clip(math.sqrt(photos / PHOTOS_PER_HARMONIC) - 1, 1, self.sh_degree))

    def model_flags(self, method: str, geometry: Geometry) -> dict[str, int]:
        if method == "fsnerf":
            return {"samples_per_batch": self.samples * (1 if geometry.hull is None else MORE_SAMPLES_IN_HULL)}
        pixels = sum(math.prod(view.size) for view in geometry.views)
        # Most of a cut-out's pixels are empty, and cost nothing to draw.
        photos = len(geometry.views) if geometry.hull is None else 0
        most = np.interp(photos, PHOTO_COUNTS, self.gaussians)
        return {
            "max_gaussians": int(np.clip(pixels // PIXELS_PER_GAUSSIAN, FEWEST_GAUSSIANS, most)),
            "pixels_per_step": int(np.interp(photos, PHOTO_COUNTS, self.step_pixels)),
        }


_CPU = Budget(
    splat_pixels=2_100_000,
    nerf_pixels=200_000,
    total_pixels=300_000_000,
    splat_steps=(1700, 2000, 2600, 5000),
    step_pixels=(200_000, 200_000, 70_000, 70_000),
    gaussians=(150_000, 150_000, 330_000, 330_000),
    sh_degree=1,
    nerf_steps=(1700, 2200, 3000, 3000),
    samples=2**16,
)
# Estimates. A step should take a GPU a few milliseconds, about what the host needs to launch it. With many photos,
# "best" has the steps of splatfacto and instant-ngp and "standard" half; a few photos are soon fitted on any device.
_CUDA = Budget(
    splat_pixels=2_100_000,
    nerf_pixels=2_100_000,
    total_pixels=700_000_000,
    splat_steps=(2500, 4000, 7000, 15_000),
    step_pixels=(550_000,) * 4,
    gaussians=(600_000, 1_000_000, 1_500_000, 2_000_000),
    sh_degree=3,
    nerf_steps=(4000, 6000, 10_000, 15_000),
    samples=2**18,
)

BUDGETS: dict[Quality, dict[str, Budget]] = {
    "draft": {
        "cpu": _CPU._replace(
            splat_steps=(720, 700, 700, 1000),
            step_pixels=(50_000,) * 4,
            gaussians=(100_000, 80_000, 80_000, 80_000),
            nerf_steps=(1000, 1100, 1200, 1200),
            samples=2**15,
        ),
        "cuda": _CUDA._replace(
            nerf_pixels=600_000,
            splat_steps=(1000, 1500, 2000, 3000),
            step_pixels=(250_000,) * 4,
            gaussians=(200_000, 300_000, 400_000, 500_000),
            sh_degree=1,
            nerf_steps=(1500, 2000, 2500, 3000),
            samples=2**17,
        ),
    },
    "standard": {"cpu": _CPU, "cuda": _CUDA},
    "best": {
        "cpu": _CPU._replace(
            nerf_pixels=600_000,
            splat_steps=(3000, 4500, 7000, 28_000),
            step_pixels=(600_000, 400_000, 200_000, 200_000),
            gaussians=(400_000, 500_000, 600_000, 600_000),
            sh_degree=3,
            nerf_steps=(5000, 8000, 14_000, 14_000),
        ),
        "cuda": _CUDA._replace(
            splat_pixels=4_200_000,
            total_pixels=1_200_000_000,
            splat_steps=(5000, 10_000, 20_000, 30_000),
            step_pixels=(1_100_000,) * 4,
            gaussians=(1_000_000, 2_000_000, 3_000_000, 4_000_000),
            nerf_steps=(12_000, 16_000, 24_000, 30_000),
        ),
    },
}
