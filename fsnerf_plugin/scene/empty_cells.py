"""The free space that the start found, kept with the model so that training can hold it clear."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from fsnerf_plugin import ops
from fsnerf_plugin.geometry.records import FreeSpace

_MAX_PATH_POINTS = 64


class EmptyCells(nn.Module):
    cells: Bool[Tensor, " cells"]
    """No rows if nothing is known to be empty."""
    shape: Tensor
    corner: Float[Tensor, "3"]
    cell_size: Float[Tensor, ""]
    path: Float[Tensor, "points 3"]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("cells", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("shape", torch.ones(3, dtype=torch.long))
        self.register_buffer("corner", torch.zeros(3))
        self.register_buffer("cell_size", torch.ones(()))
        self.register_buffer("path", torch.zeros(0, 3))

    def __bool__(self) -> bool:
        return len(self.cells) > 0

    def start_from(self, free_space: FreeSpace) -> None:
        if len(free_space.path):
            self.path = torch.from_numpy(free_space.path[:: len(free_space.path) // _MAX_PATH_POINTS + 1]).float()
            # A rim of cells that are not empty stands for everything outside.
            cells = nn.functional.pad(torch.from_numpy(free_space.cells), (1,) * 6)
            self.cells, self.shape = cells.flatten(), torch.tensor(cells.shape)
            self.corner.copy_(torch.from_numpy(free_space.corner - free_space.cell_size))
            self.cell_size.fill_(free_space.cell_size)

    def distance_to_path(self, points: Float[Tensor, "n 3"]) -> Float[Tensor, " n"]:
        return torch.cat([torch.cdist(self.path, part).amin(dim=0) for part in points.split(4096)])

    def forward(self, points: Float[Tensor, "n 3"]) -> Bool[Tensor, " n"]:
        return in_cells(points, self.cells, self.shape, self.corner, float(self.cell_size))


@ops.fusable
def in_cells(
    points: Float[Tensor, "n 3"],
    cells: Bool[Tensor, " cells"],
    shape: Int[Tensor, "3"],
    corner: Float[Tensor, "3"],
    cell_size: float,
) -> Bool[Tensor, " n"]:
    places = ((points.T - corner[:, None]) / cell_size).nan_to_num(0.0).clamp(min=0)
    x, y, z = torch.minimum(places, shape[:, None] - 1).long()
    return cells[(x * shape[1] + y) * shape[2] + z]
