"""Stand-ins for the calls into nerfacc 0.5.2's extension that our adapters reach. Where it would hang, they raise."""

from types import SimpleNamespace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from nerfacc.grid import _ray_aabb_intersect
from torch import Tensor

from tests.upstream.launch import compiled


def _need_rays(count: int) -> None:
    if count == 0:
        raise ZeroDivisionError("nerfacc cannot size a launch for zero rays")


@compiled
def ray_aabb_intersect(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    boxes: Float[Tensor, "levels 6"],
    near: float,
    far: float,
    miss_value: float,
) -> tuple[Tensor, Tensor, Tensor]:
    _need_rays(len(origins))
    return _ray_aabb_intersect(origins, directions, boxes, near, far, miss_value)


def _cells_crossed(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    grids: Bool[Tensor, "levels res res res"],
    boxes: Float[Tensor, "levels 6"],
    nears: Float[Tensor, "rays 1"],
    fars: Float[Tensor, "rays 1"],
) -> tuple[Float[Tensor, "rays cells"], Bool[Tensor, "rays cells"]]:
    """Where each ray leaves each cell, in order and padded with -inf, and whether that cell is occupied."""
    resolution, lows, highs = grids.shape[1], boxes[:, :3], boxes[:, 3:]
    planes = torch.lerp(lows[..., None], highs[..., None], torch.linspace(0, 1, resolution + 1, dtype=boxes.dtype))
    walls = (planes - origins[:, None, :, None]) / directions[:, None, :, None]  # rays, levels, axes, planes
    sides = walls[..., [0, -1]].nan_to_num(0.0)
    enters, leaves = sides.amin(-1).amax(-1), sides.amax(-1).amin(-1)
    walls, enter, leave = walls.flatten(2), enters[..., None], leaves[..., None]
    counts = (walls >= enter) & (walls <= leave)
    counts[:, 1:] &= (walls[:, 1:] < enter[:, :-1]) | (walls[:, 1:] > leave[:, :-1])  # the finer level decides
    ends = torch.where(counts & (walls > nears[..., None]), walls, torch.inf).flatten(1).sort().values
    ends = ends[:, : max(1, int(ends.isfinite().sum(1).max()))]
    starts = torch.cat([nears, ends[:, :-1]], dim=1)
    real = ends.isfinite() & (starts < fars) & (ends > starts + 1e-9)
    ends = ends.minimum(fars)
    middles = torch.where(real, (starts + ends) / 2, 0.0)
    inside = (middles[..., None] > enters[:, None]) & (middles[..., None] < leaves[:, None])
    level = inside.int().argmax(-1)
    points = origins[:, None] + directions[:, None] * middles[..., None]
    cells = ((points - lows[level]) / (highs - lows)[level] * resolution).clamp(0, resolution - 1).long()
    return torch.where(real, ends, -torch.inf), grids[(level, *cells.unbind(-1))] & inside.any(-1)


def _step_through(
    ends: Float[np.ndarray, "rays cells"],
    occupied: Bool[np.ndarray, "rays cells"],
    t: Float[np.ndarray, " rays"],
    step_size: float,
    cone_angle: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """All rays at once, a cell at a time. The step is taken afresh for each sample, but once for an empty cell."""
    found = [(np.zeros(0, np.int64), t[:0], t[:0])]
    for end, full in zip(ends.T, occupied.T):
        step = np.maximum(step_size, t * cone_angle)
        t = np.where(full, t, t + np.maximum(np.ceil((end - t) / step - 0.5), 0) * step)
        while len(rays := np.flatnonzero(full & (t + step / 2 < end))):
            found.append((rays, t[rays], t[rays] + step[rays]))
            t[rays] += step[rays]
            step = np.maximum(step_size, t * cone_angle)
    rays, lefts, rights = (torch.tensor(np.concatenate(column)) for column in zip(*found))
    order = rays.argsort(stable=True)
    return rays[order], lefts[order].float(), rights[order].float()


def _packed(rays: Int[Tensor, " n"], num_rays: int, **fields: Tensor) -> SimpleNamespace:
    counts = rays.bincount(minlength=num_rays)
    return SimpleNamespace(ray_indices=rays, chunk_cnts=counts, chunk_starts=counts.cumsum(0) - counts, **fields)


@compiled
def traverse_grids(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    grids: Bool[Tensor, "levels res res res"],
    boxes: Float[Tensor, "levels 6"],
    t_mins: Float[Tensor, "rays levels"],
    t_maxs: Float[Tensor, "rays levels"],
    hits: Bool[Tensor, "rays levels"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    step_size: float,
    cone_angle: float,
    compute_intervals: bool,
    compute_samples: bool,
) -> tuple[SimpleNamespace, SimpleNamespace]:
    _need_rays(len(origins))
    if grids.dtype != torch.bool:
        raise RuntimeError(f"expected scalar type Bool but found {grids.dtype}")
    if not (torch.cat([origins, directions, nears[:, None]], 1).isfinite().all() and directions.any(1).all()):
        raise RuntimeError("nerfacc would never return: a ray is not finite or has no direction")
    nears, fars = nears.double()[:, None], fars.double()[:, None]
    ends, occupied = _cells_crossed(origins.double(), directions.double(), grids, boxes.double(), nears, fars)
    walked = torch.where(ends.isfinite(), ends.abs().maximum(nears.abs()), 0.0).float()
    if (walked + step_size == walked).any():
        raise RuntimeError("nerfacc would never return: a step is lost in the rounding of t")
    rays, lefts, rights = _step_through(ends.numpy(), occupied.numpy(), nears[:, 0].numpy(), step_size, cone_angle)

    # Intervals that touch share one edge.
    joined = torch.zeros(len(rays) + 1, dtype=torch.bool)
    joined[1:-1] = (rays[1:] == rays[:-1]) & (lefts[1:] == rights[:-1])
    always = torch.ones(len(rays), dtype=torch.bool)
    stored = torch.stack([~joined[:-1], always], dim=1)
    edges = _packed(
        rays[:, None].expand(-1, 2)[stored],
        len(origins),
        vals=torch.stack([lefts, rights], dim=1)[stored],
        is_left=torch.stack([always, joined[1:]], dim=1)[stored],
        is_right=torch.stack([~always, always], dim=1)[stored],
    )
    return edges, _packed(rays, len(origins), vals=(lefts + rights) / 2)


@compiled
def exclusive_sum(
    starts: Int[Tensor, " rays"],
    counts: Int[Tensor, " rays"],
    values: Float[Tensor, " samples"],
    normalize: bool,
    backward: bool,
) -> Float[Tensor, " samples"]:
    _need_rays(len(counts))
    if normalize or starts.dtype != torch.int64 or counts.dtype != torch.int64:
        raise RuntimeError("expected int64 starts and counts, and no normalising")
    places = torch.arange(int(counts.max()))
    owned = places < counts[:, None]
    rows = (starts[:, None] + (counts[:, None] - 1 - places if backward else places))[owned]
    padded = values.new_zeros(len(counts), len(places) + 1)
    padded[:, 1:][owned] = values[rows]
    sums = torch.full_like(values, torch.nan)  # a row that no ray owns is never written
    sums[rows] = padded.cumsum(1)[:, :-1][owned]
    return sums
