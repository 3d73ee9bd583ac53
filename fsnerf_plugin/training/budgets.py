"""What a run may spend, by method, quality and device. It fills in the flags left at None, once, at the start."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fsnerf_plugin.geometry.records import Geometry

Quality = Literal["draft", "standard", "best"]
ByPhotos = tuple[float, float, float, float]

# A `ByPhotos` has a value for each of these numbers of photos, and is interpolated between them.
PHOTO_COUNTS = (3, 9, 20, 200)
PIXELS_PER_GAUSSIAN = 5
FEWEST_GAUSSIANS = 10_000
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

    def shape_flags(self, photos: int) -> dict[str, float]:
        """Choose the flags that the model needs before it is built."""
        return {}

    def start_flags(self, geometry: Geometry) -> dict[str, float]:
        """Choose the flags that depend on what stereo found."""
        return {}


@dataclass(frozen=True)
class NerfBudget(Budget):
    samples: ByPhotos
    """The samples in one step."""
    step_sizes: ByPhotos
    """The gap between samples at the end of a run."""
    log2_table_sizes: ByPhotos
    levels: int
    hidden_width: int

    def shape_flags(self, photos: int) -> dict[str, float]:
        return {
            "step_size": round(float(np.interp(photos, PHOTO_COUNTS, self.step_sizes)), 4),
            "log2_table_size": round(float(np.interp(photos, PHOTO_COUNTS, self.log2_table_sizes))),
            "num_levels": self.levels,
            "hidden_width": self.hidden_width,
        }

    def start_flags(self, geometry: Geometry) -> dict[str, float]:
        return {"samples_per_batch": int(np.interp(len(geometry.views), PHOTO_COUNTS, self.samples))}


@dataclass(frozen=True)
class SplatBudget(Budget):
    step_pixels: ByPhotos
    """The pixels in each of the first steps. The more photos there are, the more it pays to see each often."""
    gaussians: ByPhotos
    sh_degree: int
    """The highest degree. It costs time and memory."""

    def shape_flags(self, photos: int) -> dict[str, float]:
        return {"sh_degree": int(np.clip(math.sqrt(photos / PHOTOS_PER_HARMONIC) - 1, 1, self.sh_degree))}

    def start_flags(self, geometry: Geometry) -> dict[str, float]:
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
_NERF = NerfBudget(
    photo_pixels=2_100_000,
    total_pixels=300_000_000,
    step_counts=(1700, 2400, 2200, 1500),
    samples=(65_000, 80_000, 110_000, 130_000),
    step_sizes=(0.018, 0.009, 0.008, 0.008),
    log2_table_sizes=(17, 18, 19, 19),
    levels=6,
    hidden_width=32,
)
# It has the levels, tables, network and steps of nerfstudio's instant-ngp, with twice the features on each level.
_GPU_NERF = NerfBudget(
    photo_pixels=2_100_000,
    total_pixels=700_000_000,
    step_counts=(4000, 6000, 10_000, 15_000),
    samples=(2**18,) * 4,
    step_sizes=(0.004,) * 4,
    log2_table_sizes=(19,) * 4,
    levels=16,
    hidden_width=64,
)

BUDGETS: dict[str, dict[str, dict[Quality, Budget]]] = {
    "fsnerf": {
        "cpu": {
            "draft": replace(
                _NERF,
                photo_pixels=600_000,
                step_counts=(800, 900, 1000, 1000),
                samples=(40_000, 45_000, 50_000, 60_000),
                step_sizes=(0.02, 0.016, 0.014, 0.014),
                log2_table_sizes=(17,) * 4,
            ),
            "standard": _NERF,
            "best": replace(
                _NERF,
                step_counts=(3000, 4000, 5000, 6000),
                samples=(100_000, 150_000, 200_000, 260_000),
                step_sizes=(0.012, 0.006, 0.0045, 0.0045),
                log2_table_sizes=(18, 19, 20, 20),
                levels=8,
                hidden_width=64,
            ),
        },
        "cuda": {
            "draft": replace(
                _GPU_NERF,
                photo_pixels=600_000,
                step_counts=(1500, 2000, 2500, 3000),
                samples=(2**17,) * 4,
                step_sizes=(0.008,) * 4,
                levels=8,
            ),
            "standard": _GPU_NERF,
            "best": replace(
                _GPU_NERF,
                total_pixels=1_200_000_000,
                step_counts=(12_000, 16_000, 24_000, 30_000),
                step_sizes=(0.003,) * 4,
                log2_table_sizes=(19, 20, 21, 21),
            ),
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
