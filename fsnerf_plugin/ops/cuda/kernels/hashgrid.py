"""The multiresolution hash encoding. A program takes one level, so that its table stays in the cache."""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import FEATURES_PER_LEVEL, HASH_PRIMES, check_tables
from fsnerf_plugin.ops.cuda.kernels.launch import differentiable, floats, kernel, launch

_POINTS = tl.constexpr(128)
_FEATURES = tl.constexpr(FEATURES_PER_LEVEL)
_PRIME_Y, _PRIME_Z = (tl.constexpr(prime) for prime in HASH_PRIMES[1:])


@triton.jit
def _along(at: tl.tensor, live: tl.tensor, resolution: tl.tensor) -> tuple:
    """Return the cell on one axis, the place in it and that place's slope. Clamps to [0, 1], NaN included."""
    value = tl.load(at, live, 0.0)
    scaled = tl.where(value > 0, tl.minimum(value, 1.0), 0.0) * resolution
    cell = tl.floor(scaled)
    return cell.to(tl.uint32), scaled - cell, tl.where((value >= 0) & (value <= 1), resolution, 0.0)


@triton.jit
def _entry(x: tl.tensor, y: tl.tensor, z: tl.tensor, entries: tl.tensor) -> tl.tensor:
    """Return the offsets of a corner's features in the tables."""
    slots = (x ^ (y * _PRIME_Y) ^ (z * _PRIME_Z)).to(tl.int32) & (entries - 1)
    return (tl.program_id(1) * entries + slots)[:, None] * _FEATURES + tl.arange(0, _FEATURES)[None, :]


@triton.jit
def _feature(rows: tl.tensor) -> tl.tensor:
    """Return the offsets of this level's features in the encoding."""
    return (rows * tl.num_programs(1) + tl.program_id(1))[:, None] * _FEATURES + tl.arange(0, _FEATURES)[None, :]


@kernel
def _encode(
    count: tl.int32,
    points: tl.tensor,
    tables: tl.tensor,
    resolutions: tl.tensor,
    features: tl.tensor,
    entries: tl.int32,
) -> None:
    rows = tl.program_id(0) * _POINTS + tl.arange(0, _POINTS)
    live, resolution = rows < count, tl.load(resolutions + tl.program_id(1))
    x, u, _ = _along(points + 3 * rows, live, resolution)
    y, v, _ = _along(points + 3 * rows + 1, live, resolution)
    z, w, _ = _along(points + 3 * rows + 2, live, resolution)
    blend = tl.full((_POINTS, _FEATURES), 0.0, tl.float32)
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            for i in tl.static_range(2):
                weight = (u if i else 1 - u) * (v if j else 1 - v) * (w if k else 1 - w)
                blend += weight[:, None] * tl.load(tables + _entry(x + i, y + j, z + k, entries))
    tl.store(features + _feature(rows), blend, live[:, None])


@kernel
def _tables_gradient(
    count: tl.int32,
    points: tl.tensor,
    resolutions: tl.tensor,
    g_features: tl.tensor,
    g_tables: tl.tensor,
    entries: tl.int32,
) -> None:
    rows = tl.program_id(0) * _POINTS + tl.arange(0, _POINTS)
    live, resolution = rows < count, tl.load(resolutions + tl.program_id(1))
    x, u, _ = _along(points + 3 * rows, live, resolution)
    y, v, _ = _along(points + 3 * rows + 1, live, resolution)
    z, w, _ = _along(points + 3 * rows + 2, live, resolution)
    incoming = tl.load(g_features + _feature(rows), live[:, None], 0.0)
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            for i in tl.static_range(2):
                weight = (u if i else 1 - u) * (v if j else 1 - v) * (w if k else 1 - w)
                at = g_tables + _entry(x + i, y + j, z + k, entries)
                tl.atomic_add(at, weight[:, None] * incoming, live[:, None], sem="relaxed")


@kernel
def _points_gradient(
    count: tl.int32,
    points: tl.tensor,
    tables: tl.tensor,
    resolutions: tl.tensor,
    g_features: tl.tensor,
    g_points: tl.tensor,
    entries: tl.int32,
) -> None:
    rows = tl.program_id(0) * _POINTS + tl.arange(0, _POINTS)
    live, resolution = rows < count, tl.load(resolutions + tl.program_id(1))
    x, u, slope_u = _along(points + 3 * rows, live, resolution)
    y, v, slope_v = _along(points + 3 * rows + 1, live, resolution)
    z, w, slope_w = _along(points + 3 * rows + 2, live, resolution)
    incoming = tl.load(g_features + _feature(rows), live[:, None], 0.0)
    g_u = tl.full((_POINTS,), 0.0, tl.float32)
    g_v, g_w = g_u, g_u
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            for i in tl.static_range(2):
                g_weight = tl.sum(incoming * tl.load(tables + _entry(x + i, y + j, z + k, entries)), 1)
                share_u, share_v, share_w = u if i else 1 - u, v if j else 1 - v, w if k else 1 - w
                g_u += g_weight * share_v * share_w * (2 * i - 1)
                g_v += g_weight * share_u * share_w * (2 * j - 1)
                g_w += g_weight * share_u * share_v * (2 * k - 1)
    tl.atomic_add(g_points + 3 * rows, g_u * slope_u, live, sem="relaxed")
    tl.atomic_add(g_points + 3 * rows + 1, g_v * slope_v, live, sem="relaxed")
    tl.atomic_add(g_points + 3 * rows + 2, g_w * slope_w, live, sem="relaxed")


def _over_levels(function: Any, points: Float[Tensor, "n 3"], shape: torch.Size, *tensors: Tensor) -> None:
    launch(function, len(points), points, *tensors, shape[1], across=shape[0], block=_POINTS.value)


class FusedHashEncode(torch.autograd.Function):
    """Hash-encodes points. Differentiable in the points and the tables."""

    @staticmethod
    def forward(
        ctx: Any,
        points: Float[Tensor, "n 3"],
        tables: Float[Tensor, "levels entries 4"],
        resolutions: Float[Tensor, " levels"],
    ) -> Float[Tensor, "n levels*4"]:
        points, tables, resolutions = map(floats, (points, tables, resolutions))
        features = points.new_empty(len(points), len(tables) * FEATURES_PER_LEVEL)
        _over_levels(_encode, points, tables.shape, tables, resolutions, features)
        ctx.save_for_backward(points, tables, resolutions)
        return features

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, g_features: Float[Tensor, "n levels*4"]) -> tuple[Tensor | None, ...]:
        points, tables, resolutions = ctx.saved_tensors
        g_features, g_points, g_tables = floats(g_features), None, None
        if ctx.needs_input_grad[0]:
            g_points = torch.zeros_like(points)
            _over_levels(_points_gradient, points, tables.shape, tables, resolutions, g_features, g_points)
        if ctx.needs_input_grad[1]:
            g_tables = torch.zeros_like(tables)
            _over_levels(_tables_gradient, points, tables.shape, resolutions, g_features, g_tables)
        return g_points, g_tables, None


@differentiable
def hash_encode(
    points: Float[Tensor, "n 3"], tables: Float[Tensor, "levels entries 4"], resolutions: Float[Tensor, " levels"]
) -> Float[Tensor, "n levels*4"]:
    check_tables(tables, resolutions)
    return FusedHashEncode.apply(points, tables, resolutions)
