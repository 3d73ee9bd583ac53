"""What a run may spend, by method, quality and device. It fills in the flags left at None, once, at the start."""

import math
from dataclasses import dataclass, replace
from typing import Literal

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
PHOTOS_PER_HARMONIC = 4


@dataclass(frozen=True)
class Budget:
    photo_pixels: int
    """The most in one photo."""
    total_pixels: int
    """The most in all training photos, which stay in the device's memory."""
    step_counts: ByPhotos

    def steps(self, photos: int) -> int:
        return int(np.interp(photos, PHOTO_COUNTS, self.step_counts))

    def shape_flags(self, photos: int) -> dict[str, int]:
        """Choose the flags that the model needs before it is built."""
        return {}

    def start_flags(self, geometry: Geometry) -> dict[str, int]:
        """Choose the flags that depend on what stereo found."""
        return {}


@dataclass(frozen=True)
class NerfBudget(Budget):
    samples: int
    """The samples in one step."""

    def start_flags(self, geometry: Geometry) -> dict[str, int]:
        return {"samples_per_batch": self.samples * (1 if geometry.hull is None else MORE_SAMPLES_IN_HULL)}


@dataclass(frozen=True)
class SplatBudget(Budget):
    step_pixels: ByPhotos
    """The pixels in each of the first steps. The more photos there are, the more it pays to see each often."""
    gaussians: ByPhotos
    sh_degree: int
    """The highest degree. It costs time and memory."""

    def shape_flags(self, photos: int) -> dict[str, int]:
        return {"sh_degree": int(np.clip(math.sqrt(photos / PHOTOS_PER_HARMONIC) - 1, 1, self.sh_degree))}

    def start_flags(self, geometry: Geometry) -> dict[str, int]:
        pixels = sum(math.prod(view.size) for view in geometry.views)
        # Most of a cut-out's pixels are empty, and cost nothing to draw.
        photos = len(geometry.views) if geometry.hull is None else 0
        most = np.interp(photos, PHOTO_COUNTS, self.gaussians)
        return {
            "max_gaussians": int(np.clip(pixels // PIXELS_PER_GAUSSIAN, FEWEST_GAUSSIANS, most)),
            "pixels_per_step": int(np.interp(photos, PHOTO_COUNTS, self.step_pixels)),
        }


_SPLATS = SplatBudget(
    photo_pixels=2_100_000,
    total_pixels=300_000_000,
    step_counts=(1700, 2300, 3100, 6000),
    step_pixels=(200_000, 200_000, 70_000, 70_000),
    gaussians=(150_000, 150_000, 330_000, 280_000),
    sh_degree=3,
)
# A GPU's budgets are estimates. A step should take it a few milliseconds, about what the host needs to launch it. With
# many photos, "best" has the steps of splatfacto and instant-ngp, and "standard" half. Few are soon fitted anywhere.
_GPU_SPLATS = SplatBudget(
    photo_pixels=2_100_000,
    total_pixels=700_000_000,
    step_counts=(2500, 4000, 7000, 15_000),
    step_pixels=(550_000,) * 4,
    gaussians=(600_000, 1_000_000, 1_500_000, 2_000_000),
    sh_degree=3,
)

BUDGETS: dict[str, dict[str, dict[Quality, Budget]]] = {
    "fsnerf": {
        "cpu": {
            "draft": NerfBudget(200_000, 300_000_000, (1000, 1100, 1200, 1200), samples=2**15),
            "standard": NerfBudget(200_000, 300_000_000, (1700, 2200, 3000, 3000), samples=2**16),
            "best": NerfBudget(600_000, 300_000_000, (5000, 8000, 14_000, 14_000), samples=2**16),
        },
        "cuda": {
            "draft": NerfBudget(600_000, 700_000_000, (1500, 2000, 2500, 3000), samples=2**17),
            "standard": NerfBudget(2_100_000, 700_000_000, (4000, 6000, 10_000, 15_000), samples=2**18),
            "best": NerfBudget(2_100_000, 1_200_000_000, (12_000, 16_000, 24_000, 30_000), samples=2**18),
        },
    },
    "fsnerf-splat": {
        "cpu": {
            "draft": replace(
                _SPLATS,
                step_counts=(720, 700, 700, 1000),
                step_pixels=(50_000,) * 4,
                gaussians=(100_000, 80_000, 80_000, 80_000),
                sh_degree=1,
            ),
            "standard": _SPLATS,
            "best": replace(
                _SPLATS,
                step_counts=(3000, 4500, 7000, 28_000),
                step_pixels=(600_000, 400_000, 200_000, 200_000),
                gaussians=(400_000, 500_000, 600_000, 600_000),
            ),
        },
        "cuda": {
            "draft": replace(
                _GPU_SPLATS,
                step_counts=(1000, 1500, 2000, 3000),
                step_pixels=(250_000,) * 4,
                gaussians=(200_000, 300_000, 400_000, 500_000),
                sh_degree=1,
            ),
            "standard": _GPU_SPLATS,
            "best": replace(
                _GPU_SPLATS,
                photo_pixels=4_200_000,
                total_pixels=1_200_000_000,
                step_counts=(5000, 10_000, 20_000, 30_000),
                step_pixels=(1_100_000,) * 4,
                gaussians=(1_000_000, 2_000_000, 3_000_000, 4_000_000),
            ),
        },
    },
}
