"""Takes Gaussians to the screen in one pass, and their gradients back in another.

A pass activates, projects and shades runs of LANES Gaussians. It reads them where they lie, and writes them side by
side, so nothing after it meets a Gaussian that was culled.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import NEAR_PLANE
from fsnerf_plugin.ops.cpu.footprints import (
    Lens,
    axes_of,
    covariance,
    covariance_gradient,
    footprint,
    quaternion_gradient,
    rotate,
    unit_quaternion,
)
from fsnerf_plugin.ops.cpu.harmonics import new_scratch, shade, shade_backward
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    ceil,
    clear,
    exp,
    full,
    lane_bits,
    load,
    maximum,
    sqrt,
    store,
    total,
    where,
)
from fsnerf_plugin.ops.cpu.tables import column, columns2, columns3, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count
from fsnerf_plugin.ops.cpu.triples import Triple, add, dot, only, times

FAR_PLANE = 1e10
MAX_RADIUS = 1e9  # fits an int32


class Job(NamedTuple):
    """What a pass takes besides the Gaussians and the view matrix."""

    lens: Lens
    antialiased: bool
    rows: Int[np.ndarray, " rows"]
    """Those to draw, in whole runs."""
    factors: Float[np.ndarray, " period"]
    """On the opacities, in turn. There are none if scales and opacities are activated already."""


class _Fields(NamedTuple):
    means: Float[np.ndarray, "n 3"]
    quats: Float[np.ndarray, "n 4"]
    scales: Float[np.ndarray, "n 3"]
    opacities: Float[np.ndarray, " n"]
    base: Float[np.ndarray, "n 3"]
    rest: Float[np.ndarray, "n bases*3"]


class _Screen(NamedTuple):
    means2d: Float[np.ndarray, "rows 2"]
    conics: Float[np.ndarray, "rows 3"]
    opacities: Float[np.ndarray, " rows"]
    colors: Float[np.ndarray, "rows 3"]
    depths: Float[np.ndarray, "rows 1"]
    radii: Float[np.ndarray, " rows"]


@inline
def _activated(fields: _Fields, row: int, job: Job) -> tuple[Triple, Vec, Vec]:
    """Return the scales, the opacity, and the opacity's derivative in what is stored."""
    scale, opacity = columns3(fields.scales, row), column(fields.opacities, row)
    if len(job.factors) == 0:
        return scale, opacity, full(1.0)
    odds_against = exp(-opacity)
    sigmoid = 1.0 / (1.0 + odds_against)
    opacity = sigmoid * load(job.factors, row % len(job.factors))
    return (exp(scale[0]), exp(scale[1]), exp(scale[2])), opacity, opacity * (sigmoid * odds_against)


@inline
def _axes_in_pixels(scale: Triple, x: Vec, y: Vec, radius: Vec, lens: Lens) -> Triple:
    width, height = lens[4], lens[5]
    counts = (radius > 2.0) & (x > 0.0) & (x < width) & (y > 0.0) & (y < height)
    longest = maximum(maximum(scale[0], scale[1]), maximum(scale[2], 1e-30))
    return only(counts, times(scale, radius * (1 / (3 * height * width)) / longest))


@kernel
def _project(
    fields: _Fields,
    view: Float[np.ndarray, "4 4"],
    eye: Float[np.ndarray, " 3"],
    job: Job,
    screen: _Screen,
    part: int,
    parts: int,
) -> float:
    """Fill in `screen`, and return this part's share of the size prior."""
    fx, fy, cx, cy, width, height, blur = job.lens
    scratch, size = new_scratch(), full(0.0)
    first, last = share((len(job.rows) + LANES - 1) // LANES, part, parts)
    for at in range(first * LANES, last * LANES, LANES):
        row = job.rows[at]
        mean, (scale, opacity, _) = columns3(fields.means, row), _activated(fields, row, job)
        z, slopes, _, u, v, _ = footprint(mean, axes_of(unit_quaternion(fields.quats, row)[0]), scale, view, job.lens)
        a, b, c, determinant, shrinkage = covariance(u, v, blur)
        x, y = slopes[0] * fx + cx, slopes[1] * fy + cy
        half_trace = 0.5 * (a + c)
        radius = ceil(3.0 * sqrt(half_trace + sqrt(maximum(half_trace * half_trace - determinant, 0.01))))
        # Every comparison fails on NaN, so these also cull whatever is not finite.
        in_range = (z >= NEAR_PLANE) & (z <= FAR_PLANE) & (determinant > 0.0) & (radius < MAX_RADIUS)
        visible = in_range & (x + radius > 0.0) & (x - radius < width) & (y + radius > 0.0) & (y - radius < height)
        radius = where(visible, radius, 0.0)
        put(screen.means2d, at, (where(visible, x, 0.0), where(visible, y, 0.0)))
        put(screen.conics, at, only(visible, times((c, -b, a), 1.0 / determinant)))
        put(screen.opacities, at, where(visible, opacity * sqrt(shrinkage) if job.antialiased else opacity, 0.0))
        put(screen.depths, at, where(visible, z, 0.0))
        put(screen.radii, at, radius)
        color = radius, radius, radius
        if lane_bits(visible):
            color = only(visible, shade(mean, eye, fields.base, fields.rest, row, scratch))
        put(screen.colors, at, color)
        axes = _axes_in_pixels(scale, x, y, radius, job.lens)
        size += axes[0] + axes[1] + axes[2]
    return total(size)


@inline
def _add_outer(sums: Float[np.ndarray, "4 4 lanes"], mask: Vec, left: Triple, right: Triple, shift: float) -> None:
    for i in range(3):
        for j in range(4):
            slot = (4 * i + j) * LANES
            store(sums, slot, load(sums, slot) + where(mask, left[i] * right[j] if j < 3 else left[i] * shift, 0.0))


@kernel
def _project_backward(
    fields: _Fields,
    view: Float[np.ndarray, "4 4"],
    view_transposed: Float[np.ndarray, "4 4"],
    eye: Float[np.ndarray, " 3"],
    job: Job,
    screen: _Screen,
    g_screen: _Screen,
    g_size: float,
    g_fields: _Fields,
    g_views: Float[np.ndarray, "parts 3 4 lanes"],
    wants_view: bool,
    part: int,
    parts: int,
) -> None:
    lens, g_view, scratch = job.lens, g_views[part], new_scratch()
    fx, fy, blur = lens[0], lens[1], lens[6]
    first, last = share((len(job.rows) + LANES - 1) // LANES, part, parts)
    for at in range(first * LANES, last * LANES, LANES):
        row, radius, zero = job.rows[at], column(screen.radii, at), full(0.0)
        visible = radius > 0.0
        if not lane_bits(visible):
            for triples in (g_fields.means, g_fields.scales, g_fields.base):
                put(triples, at, (zero, zero, zero))
            put(g_fields.quats, at, (zero, zero, zero, zero))
            put(g_fields.opacities, at, zero)
            clear(g_fields.rest[at : at + LANES])
            continue
        mean, (scale, opacity, opacity_slope) = columns3(fields.means, row), _activated(fields, row, job)
        color, g_color = columns3(screen.colors, at), columns3(g_screen.colors, at)
        g_from_eye = shade_backward(
            mean, eye, fields.rest, row, color, g_color, g_fields.base, g_fields.rest, at, scratch
        )
        quaternion, inverse_length = unit_quaternion(fields.quats, row)
        axes = axes_of(quaternion)
        z, slopes, held, u, v, along_z = footprint(mean, axes, scale, view, lens)
        g_opacity, g_compensation = column(g_screen.opacities, at), zero
        if job.antialiased:
            g_opacity, g_compensation = g_opacity * sqrt(covariance(u, v, blur)[4]), g_opacity * opacity
        # An opacity that is not finite is not drawn, and must not turn its zero gradient into NaN.
        put(g_fields.opacities, at, where(visible & ~(g_opacity == 0.0), g_opacity * opacity_slope, 0.0))
        g_u, g_v = covariance_gradient(u, v, blur, columns3(g_screen.conics, at), g_compensation)

        # The gradients of the scaled axes in camera space, one component of all three at a time.
        g_mx, g_my = times(g_u, fx / z), times(g_v, fy / z)
        g_mz = add(times(g_mx, -held[0]), times(g_my, -held[1]))
        g_m0, g_m1, g_m2 = (g_mx[0], g_my[0], g_mz[0]), (g_mx[1], g_my[1], g_mz[1]), (g_mx[2], g_my[2], g_mz[2])
        g_x, g_y = columns2(g_screen.means2d, at)
        g_slope_x = g_x * fx - where(slopes[0] == held[0], dot(g_mx, along_z), 0.0)
        g_slope_y = g_y * fy - where(slopes[1] == held[1], dot(g_my, along_z), 0.0)
        g_inverse_z = dot(g_u, u) + dot(g_v, v) + g_slope_x * slopes[0] + g_slope_y * slopes[1]
        g_position = g_slope_x / z, g_slope_y / z, column(g_screen.depths, at) - g_inverse_z / z

        g0, g1, g2 = rotate(view_transposed, g_m0), rotate(view_transposed, g_m1), rotate(view_transposed, g_m2)
        g_w, g_xyz = quaternion_gradient(quaternion, times(g0, scale[0]), times(g1, scale[1]), times(g2, scale[2]))
        g_xyz, g_scale = (
            only(visible, times(g_xyz, inverse_length)),
            (dot(g0, axes[0]), dot(g1, axes[1]), dot(g2, axes[2])),
        )
        if len(job.factors):
            x, y = columns2(screen.means2d, at)
            g_scale = g_scale[0] * scale[0], g_scale[1] * scale[1], g_scale[2] * scale[2]
            g_scale = add(g_scale, times(_axes_in_pixels(scale, x, y, radius, lens), g_size))
        put(g_fields.means, at, only(visible, add(rotate(view_transposed, g_position), g_from_eye)))
        put(g_fields.scales, at, only(visible, g_scale))
        put(g_fields.quats, at, (where(visible, g_w * inverse_length, 0.0), g_xyz[0], g_xyz[1], g_xyz[2]))
        if wants_view:
            _add_outer(g_view, visible, g_position, mean, 1.0)
            for k, g_axis in enumerate((g_m0, g_m1, g_m2)):
                _add_outer(g_view, visible, g_axis, times(axes[k], scale[k]), 0.0)
            # The eye is minus the rotation's transpose times the translation.
            translation = full(view[0, 3]), full(view[1, 3]), full(view[2, 3])
            _add_outer(g_view, visible, translation, g_from_eye, 0.0)
            _add_outer(g_view, visible, rotate(view, g_from_eye), (zero, zero, zero), 1.0)


def _fields(tensors: list[Float[Tensor, "n ..."]]) -> _Fields:
    means, quats, scales, opacities, base, rest = map(array, tensors)
    return _Fields(means, quats, scales, opacities.reshape(-1), base, rest.reshape(len(rest), 3 * rest.shape[1]))


def _screen(tensors: list[Float[Tensor, "..."]]) -> _Screen:
    means2d, *others = map(array, tensors)
    return _Screen(means2d[0], *others)


def _eye(view: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, " 3"]:
    return -(view[:3, :3] * view[:3, 3:]).sum(axis=0)


def _scattered(
    values: Float[Tensor, "rows ..."], rows: Int[np.ndarray, " rows"], field: Float[Tensor, "n ..."]
) -> Float[Tensor, "n ..."]:
    """Return the field's gradient. It is sparse only for a leaf, since most ops cannot take a sparse one further."""
    # With a tensor of rows that is its own, autograd stores it without a copy.
    sparse = torch.sparse_coo_tensor(torch.from_numpy(rows[None]), values, field.shape, check_invariants=False)
    return sparse if field.is_leaf else sparse.to_dense()


class Project(torch.autograd.Function):
    """Gives means2d, conics, opacities, colours, depths and radii for the job's rows, and the size prior.

    Culled rows are 0. Differentiable in the view matrix and the six fields of `Splats` or of `Parameters`. The
    gradients of the latter are sparse if they are leaves.
    """

    @staticmethod
    def forward(
        ctx: Any, job: Job, viewmat: Float[Tensor, "4 4"], *fields: Float[Tensor, "n ..."]
    ) -> tuple[Tensor, ...]:
        count, view = len(job.rows), array(viewmat)
        screen = [empty(1, count, 2), empty(count, 3), empty(count), empty(count, 3), empty(count, 1), empty(count)]
        arguments = _fields(list(fields)), view, _eye(view), job, _screen(screen)
        size = sum(run_parallel(_project, thread_count(count), *arguments))
        ctx.save_for_backward(viewmat, *fields, *screen)
        ctx.job = job
        ctx.mark_non_differentiable(screen[-1])
        return *screen, empty().fill_(size)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *g_outputs: Float[Tensor, "..."]) -> tuple[Tensor | None, ...]:
        (viewmat, *saved), job, wants_view = ctx.saved_tensors, ctx.job, ctx.needs_input_grad[1]
        fields, view, parts = saved[:6], array(viewmat), thread_count(len(job.rows))
        gradients = [empty(len(job.rows), *field.shape[1:]) for field in fields]
        g_views = np.zeros((parts, 3, 4, LANES), np.float32)
        inputs = _fields(fields), view, view.T.copy(), _eye(view), job, _screen(saved[6:])
        incoming = _screen(list(g_outputs[:6])), float(g_outputs[6])
        run_parallel(_project_backward, parts, *inputs, *incoming, _fields(gradients), g_views, wants_view)
        g_view = torch.from_numpy(np.pad(g_views.sum(axis=(0, 3)), ((0, 1), (0, 0)))) if wants_view else None
        if len(job.factors):
            gradients = [_scattered(values, job.rows, field) for values, field in zip(gradients, fields)]
        return None, g_view, *gradients
