"""Coarse to fine: a step draws ever more of its photo's pixels, and the last steps draw them all."""

import math

import numpy as np

from fsnerf_plugin.scene.schedule import Progress

# The part of a run over which the pictures grow.
GROWING = (0.45, 0.96)


def growth_at(progress: Progress) -> float:
    """Return how far the pictures have grown, from 0 to 1. The last step of any run has 1."""
    return float(np.interp((progress.step + 1) / progress.total, GROWING, (0, 1)))


def stride_of(size: tuple[int, int], first_pixels: int | None, growth: float) -> int:
    """Return the gap between the pixels that a step takes. At growth 0 they are at most `first_pixels`."""
    first = max(math.prod(size) / (first_pixels or math.inf), 1) ** 0.5
    return min(math.ceil(first ** (1 - growth)), *size)
