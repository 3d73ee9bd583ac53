"""Projects 3D Gaussians to the screen, by the rules of gsplat 1.4.0.

With p the mean and m_k the three scaled axes in camera space, and J the Jacobian of the projection at p, axis k
lands on the screen at (u_k, v_k) = J m_k. The 2D covariance is then [[u.u, u.v], [u.v, v.v]], plus a blur.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from fsnerf_plugin.ops.contracts import NEAR_PLANE
from fsnerf_plugin.ops.cpu.jit import array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.simd import (
    LANES,
    Vec,
    ceil,
    full,
    lane_bits,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from fsnerf_plugin.ops.cpu.tables import column, columns2, columns3, columns4, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count
from fsnerf_plugin.ops.cpu.triples import Triple, add, dot, only, times

FAR_PLANE = 1e10
MAX_RADIUS = 1e9  # fits an int32
Quaternion = tuple[Vec, Vec, Vec, Vec]
Lens = tuple[float, float, float, float, float, float, float]  # fx, fy, cx, cy, width, height, blur


@inline
def _unit_quaternion(quats: Float[np.ndarray, "n 4"], row: int) -> tuple[Quaternion, Vec]:
    w, x, y, z = columns4(quats, row)
    inverse_length = 1.0 / sqrt(w * w + dot((x, y, z), (x, y, z)))
    x, y, z = times((x, y, z), inverse_length)
    return (w * inverse_length, x, y, z), inverse_length


@inline
def _axes(quaternion: Quaternion) -> tuple[Triple, Triple, Triple]:
    """Return the columns of the rotation matrix."""
    w, x, y, z = quaternion
    return (
        (1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y)),
        (2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x)),
        (2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)),
    )


@inline
def _quaternion_gradient(quaternion: Quaternion, g0: Triple, g1: Triple, g2: Triple) -> tuple[Vec, Triple]:
    """Backpropagate through `_axes`, keeping only the part that is tangent to the unit sphere."""
    w, x, y, z = quaternion
    skew = g1[2] - g2[1], g2[0] - g0[2], g0[1] - g1[0]
    xy, xz, yz = g0[1] + g1[0], g0[2] + g2[0], g1[2] + g2[1]
    g_w = 2.0 * dot((x, y, z), skew)
    g_xyz = (
        2.0 * (w * skew[0] + y * xy + z * xz - 2.0 * x * (g1[1] + g2[2])),
        2.0 * (w * skew[1] + x * xy + z * yz - 2.0 * y * (g0[0] + g2[2])),
        2.0 * (w * skew[2] + x * xz + y * yz - 2.0 * z * (g0[0] + g1[1])),
    )
    radial = g_w * w + dot(g_xyz, (x, y, z))
    return g_w - radial * w, add(g_xyz, times((x, y, z), -radial))


@inline
def _rotate(view: Float[np.ndarray, "4 4"], a: Triple) -> Triple:
    return (
        a[0] * view[0, 0] + a[1] * view[0, 1] + a[2] * view[0, 2],
        a[0] * view[1, 0] + a[1] * view[1, 1] + a[2] * view[1, 2],
        a[0] * view[2, 0] + a[1] * view[2, 1] + a[2] * view[2, 2],
    )


@inline
def _footprint(
    mean: Triple, axes: tuple[Triple, Triple, Triple], scale: Triple, view: Float[np.ndarray, "4 4"], lens: Lens
) -> tuple[Vec, tuple[Vec, Vec], tuple[Vec, Vec], Triple, Triple, Triple]:
    """Return depth, the slopes x/z and y/z free and clamped, u, v, and the z components of the scaled axes."""
    fx, fy, cx, cy, width, height, _ = lens
    x, y, z = _rotate(view, mean)
    z += view[2, 3]
    slope_x, slope_y = (x + view[0, 3]) / z, (y + view[1, 3]) / z
    # Far outside the image the Jacobian would smear a Gaussian across it.
    held_x = minimum(maximum(slope_x, (-0.15 * width - cx) / fx), (1.15 * width - cx) / fx)
    held_y = minimum(maximum(slope_y, (-0.15 * height - cy) / fy), (1.15 * height - cy) / fy)
    m0 = _rotate(view, times(axes[0], scale[0]))
    m1 = _rotate(view, times(axes[1], scale[1]))
    m2 = _rotate(view, times(axes[2], scale[2]))
    along_z = m0[2], m1[2], m2[2]
    u = times(add((m0[0], m1[0], m2[0]), times(along_z, -held_x)), fx / z)
    v = times(add((m0[1], m1[1], m2[1]), times(along_z, -held_y)), fy / z)
    return z, (slope_x, slope_y), (held_x, held_y), u, v, along_z


@inline
def _covariance(u: Triple, v: Triple, blur: float) -> tuple[Vec, Vec, Vec, Vec, Vec]:
    """Return the blurred entries a, b, c, their determinant, and the unblurred determinant divided by it."""
    a, b, c = dot(u, u), dot(u, v), dot(v, v)
    determinant = (a + blur) * (c + blur) - b * b
    return a + blur, b, c + blur, determinant, maximum((a * c - b * b) / determinant, 0.0)


@kernel
def _project(
    means: Float[np.ndarray, "n 3"],
    quats: Float[np.ndarray, "n 4"],
    scales: Float[np.ndarray, "n 3"],
    view: Float[np.ndarray, "4 4"],
    lens: Lens,
    means2d: Float[np.ndarray, "n 2"],
    depths: Float[np.ndarray, "n 1"],
    conics: Float[np.ndarray, "n 3"],
    compensations: Float[np.ndarray, "n 1"],
    radii: Float[np.ndarray, "n 1"],
    part: int,
    parts: int,
) -> None:
    fx, fy, cx, cy, width, height, blur = lens
    first, last = share((len(means) + LANES - 1) // LANES, part, parts)
    for row in range(first * LANES, last * LANES, LANES):
        axes = _axes(_unit_quaternion(quats, row)[0])
        z, slopes, _, u, v, _ = _footprint(columns3(means, row), axes, columns3(scales, row), view, lens)
        a, b, c, determinant, shrinkage = _covariance(u, v, blur)
        x, y = slopes[0] * fx + cx, slopes[1] * fy + cy
        half_trace = 0.5 * (a + c)
        radius = ceil(3.0 * sqrt(half_trace + sqrt(maximum(half_trace * half_trace - determinant, 0.01))))
        # Every comparison fails on NaN, so these also cull whatever is not finite.
        in_range = (z >= NEAR_PLANE) & (z <= FAR_PLANE) & (determinant > 0.0) & (radius < MAX_RADIUS)
        visible = in_range & (x + radius > 0.0) & (x - radius < width) & (y + radius > 0.0) & (y - radius < height)
        put(means2d, row, (where(visible, x, 0.0), where(visible, y, 0.0)))
        put(depths, row, where(visible, z, 0.0))
        put(conics, row, only(visible, times((c, -b, a), 1.0 / determinant)))
        put(compensations, row, where(visible, sqrt(shrinkage), 0.0))
        put(radii, row, where(visible, radius, 0.0))


@inline
def _covariance_gradient(
    u: Triple, v: Triple, blur: float, g_conic: Triple, g_compensation: Vec
) -> tuple[Triple, Triple]:
    """Return the gradients of u and v."""
    a, b, c, determinant, shrinkage = _covariance(u, v, blur)
    inverse = 1.0 / determinant
    p, q, r = times((c, -b, a), inverse)
    # An opacity that is not finite is not drawn, but still turns its compensation's zero gradient into NaN.
    usable = (shrinkage > 0.0) & (abs(g_compensation) < np.inf)
    g_shrinkage = where(usable, 0.5 * g_compensation / (sqrt(shrinkage) + 1e-6) * inverse, 0.0)
    g_a = g_shrinkage * (c - blur - shrinkage * c) - dot(g_conic, (p * p, p * q, q * q))
    g_b = g_shrinkage * 2.0 * b * (shrinkage - 1.0) - dot(g_conic, (2.0 * p * q, p * r + q * q, 2.0 * q * r))
    g_c = g_shrinkage * (a - blur - shrinkage * a) - dot(g_conic, (q * q, q * r, r * r))
    return add(times(u, 2.0 * g_a), times(v, g_b)), add(times(v, 2.0 * g_c), times(u, g_b))


@inline
def _add_outer(sums: Float[np.ndarray, "3 4 lanes"], mask: Vec, left: Triple, right: Triple, shift: float) -> None:
    for i in range(3):
        for j in range(4):
            slot = (4 * i + j) * LANES
            store(sums, slot, load(sums, slot) + where(mask, left[i] * right[j] if j < 3 else left[i] * shift, 0.0))


@kernel
def _project_backward(
    means: Float[np.ndarray, "n 3"],
    quats: Float[np.ndarray, "n 4"],
    scales: Float[np.ndarray, "n 3"],
    view: Float[np.ndarray, "4 4"],
    view_transposed: Float[np.ndarray, "4 4"],
    lens: Lens,
    radii: Float[np.ndarray, "n 1"],
    g_means2d: Float[np.ndarray, "n 2"],
    g_depths: Float[np.ndarray, "n 1"],
    g_conics: Float[np.ndarray, "n 3"],
    g_compensations: Float[np.ndarray, "n 1"],
    g_means: Float[np.ndarray, "n 3"],
    g_quats: Float[np.ndarray, "n 4"],
    g_scales: Float[np.ndarray, "n 3"],
    g_views: Float[np.ndarray, "parts 3 4 lanes"],
    wants_view: bool,
    part: int,
    parts: int,
) -> None:
    fx, fy = lens[0], lens[1]
    g_view = g_views[part]
    first, last = share((len(means) + LANES - 1) // LANES, part, parts)
    for row in range(first * LANES, last * LANES, LANES):
        visible, zero = column(radii, row) > 0.0, full(0.0)
        if not lane_bits(visible):
            put(g_means, row, (zero, zero, zero))
            put(g_scales, row, (zero, zero, zero))
            put(g_quats, row, (zero, zero, zero, zero))
            continue
        mean, scale = columns3(means, row), columns3(scales, row)
        quaternion, inverse_length = _unit_quaternion(quats, row)
        axes = _axes(quaternion)
        z, slopes, held, u, v, along_z = _footprint(mean, axes, scale, view, lens)
        g_u, g_v = _covariance_gradient(u, v, lens[6], columns3(g_conics, row), column(g_compensations, row))

        # The gradients of the scaled axes in camera space, one component of all three at a time.
        g_mx, g_my = times(g_u, fx / z), times(g_v, fy / z)
        g_mz = add(times(g_mx, -held[0]), times(g_my, -held[1]))
        g_m0, g_m1, g_m2 = (g_mx[0], g_my[0], g_mz[0]), (g_mx[1], g_my[1], g_mz[1]), (g_mx[2], g_my[2], g_mz[2])
        g_x, g_y = columns2(g_means2d, row)
        g_slope_x = g_x * fx - where(slopes[0] == held[0], dot(g_mx, along_z), 0.0)
        g_slope_y = g_y * fy - where(slopes[1] == held[1], dot(g_my, along_z), 0.0)
        g_inverse_z = dot(g_u, u) + dot(g_v, v) + g_slope_x * slopes[0] + g_slope_y * slopes[1]
        g_position = g_slope_x / z, g_slope_y / z, column(g_depths, row) - g_inverse_z / z

        g0, g1, g2 = _rotate(view_transposed, g_m0), _rotate(view_transposed, g_m1), _rotate(view_transposed, g_m2)
        g_w, g_xyz = _quaternion_gradient(quaternion, times(g0, scale[0]), times(g1, scale[1]), times(g2, scale[2]))
        put(g_means, row, only(visible, _rotate(view_transposed, g_position)))
        put(g_scales, row, only(visible, (dot(g0, axes[0]), dot(g1, axes[1]), dot(g2, axes[2]))))
        g_xyz = only(visible, times(g_xyz, inverse_length))
        put(g_quats, row, (where(visible, g_w * inverse_length, 0.0), g_xyz[0], g_xyz[1], g_xyz[2]))
        if wants_view:
            _add_outer(g_view, visible, g_position, mean, 1.0)
            for k, g_axis in enumerate((g_m0, g_m1, g_m2)):
                _add_outer(g_view, visible, g_axis, times(axes[k], scale[k]), 0.0)


class Project(torch.autograd.Function):
    """Gives means2d [1, n, 2], depths [n, 1], conics [n, 3], compensations [n, 1] and radii [n, 1]; culled rows are 0.

    Differentiable in the means, quaternions, scales and view matrix.
    """

    @staticmethod
    def forward(
        ctx: Any,
        means: Float[Tensor, "n 3"],
        quats: Float[Tensor, "n 4"],
        scales: Float[Tensor, "n 3"],
        viewmat: Float[Tensor, "4 4"],
        lens: Lens,
    ) -> tuple[Tensor, ...]:
        count = len(means)
        means2d, (depths, conics, compensations, radii) = empty(1, count, 2), (empty(count, k) for k in (1, 3, 1, 1))
        inputs = map(array, (means, quats, scales, viewmat))
        outputs = map(array, (means2d[0], depths, conics, compensations, radii))
        run_parallel(_project, thread_count(count), *inputs, lens, *outputs)
        ctx.save_for_backward(means, quats, scales, viewmat, radii)
        ctx.lens = lens
        ctx.mark_non_differentiable(radii)
        return means2d, depths, conics, compensations, radii

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any,
        g_means2d: Float[Tensor, "1 n 2"],
        g_depths: Float[Tensor, "n 1"],
        g_conics: Float[Tensor, "n 3"],
        g_compensations: Float[Tensor, "n 1"],
        _: Float[Tensor, "n 1"],
    ) -> tuple[Tensor | None, ...]:
        means, quats, scales, viewmat, radii = ctx.saved_tensors
        parts, wants_view = thread_count(len(means)), ctx.needs_input_grad[3]
        gradients = empty(*means.shape), empty(*quats.shape), empty(*scales.shape)
        g_views = empty(parts, 3, 4, LANES).zero_()
        inputs = map(array, (means, quats, scales, viewmat, viewmat.T))
        rest = map(array, (radii, g_means2d[0], g_depths, g_conics, g_compensations, *gradients, g_views))
        run_parallel(_project_backward, parts, *inputs, ctx.lens, *rest, wants_view)
        g_view = torch.nn.functional.pad(g_views.sum(dim=(0, 3)), (0, 0, 0, 1)) if wants_view else None
        return *gradients, g_view, None
