"""Steps LANES rays through nested occupancy grids, crossing empty space in leaps.

A ray's intervals lie on a ladder whose rungs are max(step_size, t * cone_angle) apart. Its place is kept as a number of
rungs, so a leap lands where single steps would have, whatever the grid holds.
"""

import functools
import math

import numpy as np
import torch
from jaxtyping import Bool, UInt8
from torch import Tensor

from fsnerf_plugin.ops.cpu.jit import inline
from fsnerf_plugin.ops.cpu.marching import cross_cube
from fsnerf_plugin.ops.cpu.simd import (
    Vec,
    ceil,
    entries_at,
    exp2,
    floor,
    full,
    log2,
    maximum,
    minimum,
    two_to_the,
    where,
)
from fsnerf_plugin.ops.cpu.triples import Triple

# A leap crosses up to 2 to this power cells.
_DOUBLINGS = 4
# Beyond this many rungs, float32 can no longer tell one from the next.
_LAST_RUNG = 2.0**22
Ladder = tuple[float, float, float]
"""The step size, the rung from which steps lengthen, and log2 of their growth."""


def ladder_of(step_size: float, cone_angle: float) -> Ladder:
    if not (step_size > 0 and cone_angle >= 0):
        raise ValueError(f"marching needs step_size > 0 and cone_angle >= 0; got {step_size} and {cone_angle}")
    return (step_size, 1 / cone_angle, math.log2(1 + cone_angle)) if cone_angle else (step_size, 1e30, 1.0)


def clearances(occupied: Bool[Tensor, "levels res res res"]) -> UInt8[np.ndarray, "levels*res*res res"]:
    """Give each cell 0 if it is occupied, and else 1 more than the radius of an empty cube around it, in cells."""
    return _clearances(occupied, occupied._version)


@functools.lru_cache(maxsize=2)
def _clearances(occupied: Bool[Tensor, "levels res res res"], version: int) -> UInt8[np.ndarray, "rows res"]:
    near, resolution = occupied.contiguous().clone(), occupied.shape[1]
    # No leap may cross into a finer level.
    inner = slice(resolution // 4, resolution - resolution // 4)
    near[1:, inner, inner, inner] = True
    found = (~occupied).to(torch.uint8).contiguous()
    for shift in (2**doubling for doubling in range(_DOUBLINGS) if 2**doubling < resolution):
        for axis in (1, 2, 3):
            before, length = near.clone(), resolution - shift
            near.narrow(axis, shift, length).bitwise_or_(before.narrow(axis, 0, length))
            near.narrow(axis, 0, length).bitwise_or_(before.narrow(axis, shift, length))
        found.add_((~near).view(torch.uint8), alpha=shift)
    return found.flatten(0, 2).numpy()


@inline
def distance_at(rung: Vec, ladder: Ladder) -> Vec:
    step_size, bend, growth = ladder
    return minimum(rung, bend) * step_size * exp2(minimum(maximum(rung - bend, 0.0) * growth, 100.0))


@inline
def _rung_at(distance: Vec, ladder: Ladder) -> Vec:
    step_size, bend, growth = ladder
    return minimum(distance / step_size, bend) + log2(maximum(distance / (step_size * bend), 1.0)) / growth


@inline
def _leap(rung: Vec, target: Vec, least: float, ladder: Ladder) -> Vec:
    """Climb by whole rungs, until the next interval's midpoint is at or past the target."""
    return rung + maximum(ceil(_rung_at(target, ladder) - rung - 0.5), least)


@inline
def first_and_last(
    origin: Triple, direction: Triple, near: Vec, far: Vec, levels: int, ladder: Ladder
) -> tuple[Vec, Vec]:
    """Return the first rung within the grid, and the first beyond it. An unsound ray has none between them."""
    enter, leave = cross_cube(origin, direction, float(1 << levels - 1))
    length = abs(direction[0]) + abs(direction[1]) + abs(direction[2])
    is_sound = (abs(origin[0] + origin[1] + origin[2] + length + near) < np.inf) & (length > 0.0)
    first = _leap(_rung_at(near, ladder), enter, 0.0, ladder)
    is_sound = is_sound & (far > near) & (enter < np.inf) & (first > -_LAST_RUNG)
    last = minimum(_rung_at(minimum(far, leave), ladder) - 0.5, _LAST_RUNG)
    return where(is_sound, first, 0.0), where(is_sound, last, 0.0)


@inline
def _cell(coordinate: Vec, cells_per_unit: Vec, resolution: int) -> Vec:
    return floor(minimum(maximum(coordinate * cells_per_unit + 0.5 * resolution, 0.0), resolution - 1.0))


@inline
def _way_out(coordinate: Vec, direction: Vec, cell: Vec, clearance: Vec, cell_size: Vec, resolution: int) -> Vec:
    """Return how far a ray goes before it leaves the empty cube, or its level, along one axis."""
    wall = where(direction > 0.0, minimum(cell + clearance, resolution), maximum(cell + 1.0 - clearance, 0.0))
    return where(direction == 0.0, np.inf, ((wall - 0.5 * resolution) * cell_size - coordinate) / direction)


@inline
def probe(
    origin: Triple, direction: Triple, rung: Vec, grid: UInt8[np.ndarray, "levels*res*res res"], ladder: Ladder
) -> tuple[Vec, Vec, Vec, Vec]:
    """Return the interval at each ray's rung, whether its midpoint's cell is occupied, and the next rung to try."""
    start, end, resolution = distance_at(rung, ladder), distance_at(rung + 1.0, ladder), grid.shape[1]
    t = (start + end) * 0.5
    x, y, z = origin[0] + direction[0] * t, origin[1] + direction[1] * t, origin[2] + direction[2] * t
    reach = maximum(maximum(maximum(abs(x), abs(y)), abs(z)), 1.0)
    level = minimum(ceil(log2(reach)), full(len(grid) // resolution**2 - 1))
    cell_size = two_to_the(level) * (2.0 / resolution)
    per_unit = 1.0 / cell_size
    i, j, k = _cell(x, per_unit, resolution), _cell(y, per_unit, resolution), _cell(z, per_unit, resolution)
    clearance = entries_at(grid, (level * resolution + i) * resolution + j, k)
    way = minimum(
        _way_out(x, direction[0], i, clearance, cell_size, resolution),
        minimum(
            _way_out(y, direction[1], j, clearance, cell_size, resolution),
            _way_out(z, direction[2], k, clearance, cell_size, resolution),
        ),
    )
    return start, end, clearance == 0.0, where(clearance == 0.0, rung + 1.0, _leap(rung, t + way, 1.0, ladder))
