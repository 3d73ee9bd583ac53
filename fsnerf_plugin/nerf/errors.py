"""Where the pictures are worst, so that more rays go there."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from fsnerf_plugin.scene.devices import merge

# Of all photos together. More would get too few rays each to be judged by.
MOST_TILES = 2**18
MOST_ON_A_SIDE = 64
# In rays: what the last estimate counts for beside new ones.
MEMORY = 4


class ErrorMap(nn.Module):
    errors: Float[Tensor, " tiles"]
    """The mean squared error in each tile of a square grid over each photo. With no rows, rays are drawn evenly."""
    sums: Float[Tensor, "tiles 2"]
    """Of the errors and of the rays, since the last update."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("errors", torch.zeros(0))
        self.register_buffer("sums", torch.zeros(0, 2))

    def start(self, photos: int) -> None:
        side = max(min(int((MOST_TILES / photos) ** 0.5), MOST_ON_A_SIDE), 1)
        self.errors, self.sums = torch.full((photos * side**2,), 1e-3), torch.zeros(photos * side**2, 2)

    def record(self, tiles: Int[Tensor, " rays"], errors: Float[Tensor, " rays"]) -> None:
        if len(self.sums):
            self.sums.index_add_(0, tiles, torch.stack([errors, torch.ones_like(errors)], dim=1))

    def update(self) -> None:
        if len(self.sums):
            merge(self.sums)
            self.errors = (MEMORY * self.errors + self.sums[:, 0]) / (MEMORY + self.sums[:, 1])
            self.sums.zero_()
