"""From samples along rays to points in the unit cube."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from fsnerf_plugin.ops import plain
from fsnerf_plugin.ops.contracts import Samples
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count

Point = tuple[float, float, float]


@inline
def _contracted(
    origins: Float[np.ndarray, "rays 3"], directions: Float[np.ndarray, "rays 3"], ray: int, t: float
) -> Point:
    half, one = np.float32(0.5), np.float32(1)
    x, y = origins[ray, 0] + directions[ray, 0] * t, origins[ray, 1] + directions[ray, 1] * t
    z = origins[ray, 2] + directions[ray, 2] * t
    nearness = one / max(abs(x), abs(y), abs(z), one)
    scale = (one - half * nearness) * nearness * half
    return x * scale + half, y * scale + half, z * scale + half


@kernel
def _locate(
    origins: Float[np.ndarray, "rays 3"],
    directions: Float[np.ndarray, "rays 3"],
    t_starts: Float[np.ndarray, " samples"],
    t_ends: Float[np.ndarray, " samples"],
    offsets: Int[np.ndarray, " rays_plus_1"],
    points: Float[np.ndarray, "samples 3"],
    part: int,
    parts: int,
) -> None:
    first, last = share(len(origins), part, parts)
    for ray in range(first, last):
        for i in range(np.uint64(offsets[ray]), np.uint64(offsets[ray + 1])):
            midpoint = (t_starts[i] + t_ends[i]) * np.float32(0.5)
            points[i, 0], points[i, 1], points[i, 2] = _contracted(origins, directions, ray, midpoint)


def locate(
    origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples
) -> Float[Tensor, "samples 3"]:
    if torch.is_grad_enabled() and (origins.requires_grad or directions.requires_grad):
        return plain.locate(origins, directions, samples)
    points = empty(len(samples.t_starts), 3)
    inputs = map(array, (origins, directions, samples.t_starts, samples.t_ends))
    run_parallel(_locate, thread_count(len(origins)), *inputs, array(samples.offsets, torch.int64), array(points))
    return points
