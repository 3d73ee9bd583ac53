"""The field's own coordinates, in which the nearest things are about 1 from the cameras."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from fsnerf_plugin.geometry.records import Geometry
from fsnerf_plugin.ops.plain import contract

MAX_GRID_LEVELS = 7
# For these numbers of pixels in all photos. With many, a run draws too few rays to fill cells as fine as they are.
PIXEL_COUNTS, CELLS_PER_PIXEL = (6e5, 1e7), (1.5, 0.5)


class Frame(nn.Module):
    centre: Float[Tensor, "3"]
    unit: Float[Tensor, ""]
    """The frame's unit of length, in the world's."""
    bounded: Tensor
    """Whether everything lies within [-1, 1]^3, as an object with outlines does."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(3))
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("bounded", torch.tensor(False))

    def fit(self, geometry: Geometry) -> None:
        if geometry.hull is not None:
            low, high = geometry.hull.positions.min(axis=0), geometry.hull.positions.max(axis=0)
            centre, unit = (low + high) / 2, 0.52 * (high - low).max() + geometry.hull.spacings[0]
        else:
            cameras = np.stack([view.position for view in geometry.views])
            centre = cameras.mean(axis=0)
            reaches = np.abs(geometry.surface.positions - centre).max(axis=1)
            unit = max(0.9 * np.percentile(reaches, 2), 0.5 * np.abs(cameras - centre).max())
        self.centre.copy_(torch.from_numpy(centre))
        self.unit.fill_(unit)
        self.bounded.fill_(geometry.hull is not None)

    def forward(self, positions: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
        return (positions - self.centre) / self.unit

    def grid_levels(self, geometry: Geometry) -> int:
        if self.bounded:
            return 1
        reaches = self(torch.from_numpy(geometry.surface.positions)).abs().amax(dim=1)
        return min(max(math.ceil(math.log2(1.2 * np.percentile(reaches, 99.9))), 1) + 1, MAX_GRID_LEVELS)

    def finest_resolution(self, geometry: Geometry) -> float:
        """Choose the hash grid's finest resolution. Finer than the photos' pixels would only store noise."""
        points = self(torch.from_numpy(geometry.surface.positions))
        shrinkage = (contract(points) - 0.5).norm(dim=1) / points.norm(dim=1).clamp(min=1e-9)
        pixel_sizes = geometry.pixel_sizes() / float(self.unit) * shrinkage.numpy()
        pixels = sum(math.prod(view.size) for view in geometry.views)
        cells = np.interp(math.log(pixels), np.log(PIXEL_COUNTS), CELLS_PER_PIXEL)
        return float(np.clip(cells / np.median(pixel_sizes), 32, 16384))


def squash(distances: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch"]:
    """Contract distance as the photos resolve it: itself up to 1, then by its inverse, towards 2."""
    return distances.clamp(max=1) + 1 - 1 / distances.clamp(min=1)
