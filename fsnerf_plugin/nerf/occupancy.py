"""Which cells of space are worth sampling. The grid follows what training rays find, growing as well as shrinking."""

import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor, nn

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import Samples
from fsnerf_plugin.scene.devices import merge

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
        self.seeds = evidence_in_cells(points, points[:, 0], levels, self.resolution)[0].unique()
        self._open_seeds()

    def _open_seeds(self) -> None:
        self.scores.view(-1).index_fill_(0, self.seeds, SPREAD)
        self._rebuild()

    @torch.no_grad()
    def record(self, points: Float[Tensor, "n 3"], showing: Float[Tensor, " n"]) -> None:
        """Note the samples as evidence. `showing`, from 0 to 1, is how much of a visible surface each was."""
        cells, values = evidence_in_cells(points, showing, len(self.scores), self.resolution)
        self.evidence.view(-1).scatter_reduce_(0, cells, values, "amax")

    def update(self) -> None:
        """Rescore the cells that samples fell in. The rest stay: they may be all there is to see from elsewhere."""
        merge(self.evidence, "MAX")
        scores, evidence = self.scores.view(-1), self.evidence.view(-1)
        visited = evidence.nonzero()[:, 0]
        scores[visited] = torch.maximum(scores[visited] // 4, evidence[visited] - 1)
        evidence.zero_()
        self._rebuild()

    def reopen_if_empty(self) -> bool:
        """Reopen the seeds if no cell is occupied, or nothing would be learned again. Return whether it did."""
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


@ops.fusable
def evidence_in_cells(
    points: Float[Tensor, "n 3"], showing: Float[Tensor, " n"], levels: int, resolution: int
) -> tuple[Int[Tensor, " n"], UInt8[Tensor, " n"]]:
    """Return each point's cell in the finest level that holds it, or else the nearest, and `showing` as a byte."""
    x, y, z = coordinates = points.T.contiguous().nan_to_num(0.0)
    reach = torch.maximum(torch.maximum(x.abs(), y.abs()), z.abs())
    level = reach.log2().ceil().clamp(0, levels - 1)
    x, y, z = ((coordinates / level.exp2() + 1) * (resolution / 2)).clamp(0, resolution - 1).long()
    cells = ((level.long() * resolution + x) * resolution + y) * resolution + z
    return cells, (showing.nan_to_num(0.0).clamp(0, 1) * 254 + 1).to(torch.uint8)


@ops.fusable
def surfaces_shown(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    samples: Samples,
    densities: Float[Tensor, " samples"],
    weights: Float[Tensor, " samples"],
) -> tuple[Float[Tensor, "samples 3"], Float[Tensor, " samples"]]:
    """Return each sample's position, and how much of a visible surface it was."""
    origins, directions = (field.index_select(0, samples.ray_indices) for field in (origins, directions))
    alphas = 1 - torch.exp(densities * (samples.t_starts - samples.t_ends))
    # Opacity counts in full until the ray is all but blocked, so that haze does not hide what lies behind it.
    return origins + directions * samples.midpoints()[:, None], torch.minimum(alphas, 10 * weights)
