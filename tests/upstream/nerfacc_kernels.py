"""The calls into nerfacc 0.5.2's extension that our adapters reach. Traversal is its own kernel; the scan stands in."""

import ctypes
from types import SimpleNamespace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from tests.upstream.host_build import address, run_kernel
from tests.upstream.launch import compiled

_SEGMENT_FIELDS = "chunk_starts", "chunk_cnts", "ray_indices", "is_left", "is_right"


class _Segments(ctypes.Structure):
    """nerfacc's PackedRaySegmentsSpec. Traversal reads none of its sizes."""

    _fields_ = (
        ("vals", ctypes.c_void_p),
        ("is_batched", ctypes.c_bool),
        *((name, ctypes.c_void_p) for name in _SEGMENT_FIELDS),
        ("sizes", ctypes.c_int64 * 2),
    )


def _need_rays(count: int) -> None:
    if count == 0:
        raise ZeroDivisionError("nerfacc cannot size a launch for zero rays")


@compiled(launches=1)
def ray_aabb_intersect(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    boxes: Float[Tensor, "levels 6"],
    near: float,
    far: float,
    miss_value: float,
) -> tuple[Tensor, Tensor, Tensor]:
    _need_rays(len(origins))
    shape = len(origins), len(boxes)
    found = torch.empty(shape), torch.empty(shape), torch.empty(shape, dtype=torch.bool)
    rays = len(origins), origins, directions, float(near), float(far)
    run_kernel("ray_aabb_intersect", found[0].numel(), *rays, len(boxes), boxes, float(miss_value), *found)
    return found


@compiled(launches=13, syncs=2)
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
) -> list[SimpleNamespace]:
    """One pass counts each ray's edges and samples, and a second writes them."""
    count = len(origins)
    _need_rays(count)
    if grids.dtype != torch.bool:
        raise RuntimeError(f"expected scalar type Bool but found {grids.dtype}")
    walls = torch.cat([t_mins, t_maxs], dim=1)
    crossings = walls.sort(stable=True) if len(grids) > 1 else (walls, torch.arange(2).repeat(count, 1))
    grid = len(grids), (ctypes.c_int32 * 3)(*grids.shape[1:]), (ctypes.c_int64 * 2)(address(grids), grids.numel())
    given = count, origins, directions, *grid, boxes, hits, *crossings, nears, fars, float(step_size), float(cone_angle)
    found = [{"chunk_cnts": torch.empty(count, dtype=torch.long)} for _ in range(2)]

    def walk(counting: bool) -> None:
        segments = (_Segments(**{name: address(tensor) for name, tensor in fields.items()}) for fields in found)
        run_kernel("traverse_grids", count, *given, counting, *segments)

    walk(counting=True)
    kinds = {"vals": torch.float32, "ray_indices": torch.long, "is_left": torch.bool, "is_right": torch.bool}
    for fields in found:
        counts = fields["chunk_cnts"]
        fields |= {name: torch.zeros(int(counts.sum()), dtype=kind) for name, kind in kinds.items()}
        fields["chunk_starts"] = counts.cumsum(0) - counts
    walk(counting=False)
    return [SimpleNamespace(**fields) for fields in found]


@compiled(launches=1)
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
