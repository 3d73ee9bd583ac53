"""Which cells of space are worth sampling. The grid follows what training rays find, growing as well as shrinking."""

import torch
import torch.distributed
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor, nn

# Out of 255. A cell stays while it holds a little of what rays see, and opens its neighbours when it holds much.
KEEP = 24
SPREAD = 140


class OccupancyGrid(nn.Module):
    """Nested like nerfacc's: level i spans [-2^i, 2^i]^3. Scores are bytes, so no NaN can lodge in them."""

    occupied: Bool[Tensor, "levels res res res"]
    scores: UInt8[Tensor, "levels res res res"]
    evidence: UInt8[Tensor, "levels res res res"]
    """Since the last update: 0 where no sample fell, otherwise 1 more than the most that one showed."""
    seeds: Int[Tensor, " cells"]

    def __init__(self, resolution: int) -> None:
        super().__init__()
        self.resolution = resolution
        for name, dtype in (("occupied", torch.bool), ("scores", torch.uint8), ("evidence", torch.uint8)):
            self.register_buffer(name, torch.zeros(0, resolution, resolution, resolution, dtype=dtype))
        self.register_buffer("seeds", torch.zeros(0, dtype=torch.long))

    def seed(self, points: Float[Tensor, "n 3"], levels: int) -> None:
        self.scores = self.scores.new_zeros(levels, *self.scores.shape[1:])
        self.evidence = torch.zeros_like(self.scores)
        self.seeds = self._cells(points).unique()
        self._open_seeds()

    def _open_seeds(self) -> None:
        self.scores.view(-1).index_fill_(0, self.seeds, SPREAD)
        self._rebuild()

    def _cells(self, points: Float[Tensor, "n 3"]) -> Int[Tensor, " n"]:
        """In the finest level that holds each point. Points outside go to the nearest cell."""
        x, y, z = coordinates = points.T.contiguous().nan_to_num(0.0)
        reach = torch.maximum(torch.maximum(x.abs(), y.abs()), z.abs())
        levels = reach.log2().ceil().clamp(0, len(self.scores) - 1)
        x, y, z = ((coordinates / levels.exp2() + 1) * (self.resolution / 2)).clamp(0, self.resolution - 1).long()
        return ((levels.long() * self.resolution + x) * self.resolution + y) * self.resolution + z

    @torch.no_grad()
    def record(self, points: Float[Tensor, "n 3"], showing: Float[Tensor, " n"]) -> None:
        """`showing`, from 0 to 1, is how much of a visible surface each sample was."""
        values = (showing.nan_to_num(0.0).clamp(0, 1) * 254 + 1).to(torch.uint8)
        self.evidence.view(-1).scatter_reduce_(0, self._cells(points), values, "amax")

    def update(self) -> None:
        """Cells that no sample fell in keep their score: they may be all there is to see from elsewhere."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.all_reduce(self.evidence, torch.distributed.ReduceOp.MAX)
        scores, evidence = self.scores.view(-1), self.evidence.view(-1)
        visited = evidence.nonzero()[:, 0]
        scores[visited] = torch.maximum(scores[visited] // 4, evidence[visited] - 1)
        evidence.zero_()
        self._rebuild()

    def reopen_if_empty(self) -> bool:
        """With no cell to sample, nothing would ever be learned again. The grid then goes back to its start."""
        if self.occupied.any():
            return False
        self._open_seeds()
        return True

    def _rebuild(self) -> None:
        grown = self.scores >= SPREAD
        for axis in (1, 2, 3):
            before, length = grown.clone(), self.resolution - 1
            grown.narrow(axis, 1, length).logical_or_(before.narrow(axis, 0, length))
            grown.narrow(axis, 0, length).logical_or_(before.narrow(axis, 1, length))
        self.occupied = grown | (self.scores >= KEEP)
