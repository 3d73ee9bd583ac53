"""Where a 3D Gaussian falls on the screen, by the rules of gsplat 1.4.0, and the gradients of that.

With p the mean and m_k the three scaled axes in camera space, and J the Jacobian of the projection at p, axis k
lands on the screen at (u_k, v_k) = J m_k. The 2D covariance is then [[u.u, u.v], [u.v, v.v]], plus a blur.
"""

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.ops.cpu.jit import inline
from fsnerf_plugin.ops.cpu.simd import Vec, maximum, minimum, sqrt, where
from fsnerf_plugin.ops.cpu.tables import columns4
from fsnerf_plugin.ops.cpu.triples import Triple, add, dot, times

# Further outside the image than this share of its size, the Jacobian would smear a Gaussian across it.
JACOBIAN_MARGIN = 0.15
Quaternion = tuple[Vec, Vec, Vec, Vec]
Lens = tuple[float, float, float, float, float, float, float]  # fx, fy, cx, cy, width, height, blur


@inline
def unit_quaternion(quats: Float[np.ndarray, "n 4"], row: int) -> tuple[Quaternion, Vec]:
    w, x, y, z = columns4(quats, row)
    inverse_length = 1.0 / sqrt(w * w + dot((x, y, z), (x, y, z)))
    x, y, z = times((x, y, z), inverse_length)
    return (w * inverse_length, x, y, z), inverse_length


@inline
def axes_of(quaternion: Quaternion) -> tuple[Triple, Triple, Triple]:
    """Return the columns of the rotation matrix."""
    w, x, y, z = quaternion
    return (
        (1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y)),
        (2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x)),
        (2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)),
    )


@inline
def quaternion_gradient(quaternion: Quaternion, g0: Triple, g1: Triple, g2: Triple) -> tuple[Vec, Triple]:
    """Backpropagate through `axes_of`, keeping only the part that is tangent to the unit sphere."""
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
def rotate(view: Float[np.ndarray, "4 4"], a: Triple) -> Triple:
    return (
        a[0] * view[0, 0] + a[1] * view[0, 1] + a[2] * view[0, 2],
        a[0] * view[1, 0] + a[1] * view[1, 1] + a[2] * view[1, 2],
        a[0] * view[2, 0] + a[1] * view[2, 1] + a[2] * view[2, 2],
    )


@inline
def footprint(
    mean: Triple, axes: tuple[Triple, Triple, Triple], scale: Triple, view: Float[np.ndarray, "4 4"], lens: Lens
) -> tuple[Vec, tuple[Vec, Vec], tuple[Vec, Vec], Triple, Triple, Triple]:
    """Return depth, the slopes x/z and y/z free and clamped, u, v, and the z components of the scaled axes."""
    fx, fy, cx, cy, width, height, _ = lens
    x, y, z = rotate(view, mean)
    z += view[2, 3]
    slope_x, slope_y = (x + view[0, 3]) / z, (y + view[1, 3]) / z
    held_x = minimum(maximum(slope_x, (-JACOBIAN_MARGIN * width - cx) / fx), ((1 + JACOBIAN_MARGIN) * width - cx) / fx)
    held_y = minimum(
        maximum(slope_y, (-JACOBIAN_MARGIN * height - cy) / fy), ((1 + JACOBIAN_MARGIN) * height - cy) / fy
    )
    m0 = rotate(view, times(axes[0], scale[0]))
    m1 = rotate(view, times(axes[1], scale[1]))
    m2 = rotate(view, times(axes[2], scale[2]))
    along_z = m0[2], m1[2], m2[2]
    u = times(add((m0[0], m1[0], m2[0]), times(along_z, -held_x)), fx / z)
    v = times(add((m0[1], m1[1], m2[1]), times(along_z, -held_y)), fy / z)
    return z, (slope_x, slope_y), (held_x, held_y), u, v, along_z


@inline
def covariance(u: Triple, v: Triple, blur: float) -> tuple[Vec, Vec, Vec, Vec, Vec]:
    """Return the blurred entries a, b, c, their determinant, and the unblurred determinant divided by it."""
    a, b, c = dot(u, u), dot(u, v), dot(v, v)
    determinant = (a + blur) * (c + blur) - b * b
    return a + blur, b, c + blur, determinant, maximum((a * c - b * b) / determinant, 0.0)


@inline
def covariance_gradient(
    u: Triple, v: Triple, blur: float, g_conic: Triple, g_compensation: Vec
) -> tuple[Triple, Triple]:
    """Return the gradients of u and v."""
    a, b, c, determinant, shrinkage = covariance(u, v, blur)
    inverse = 1.0 / determinant
    p, q, r = times((c, -b, a), inverse)
    # An opacity that is not finite is not drawn, but still turns its compensation's zero gradient into NaN.
    usable = (shrinkage > 0.0) & (abs(g_compensation) < np.inf)
    g_shrinkage = where(usable, 0.5 * g_compensation / (sqrt(shrinkage) + 1e-6) * inverse, 0.0)
    g_a = g_shrinkage * (c - blur - shrinkage * c) - dot(g_conic, (p * p, p * q, q * q))
    g_b = g_shrinkage * 2.0 * b * (shrinkage - 1.0) - dot(g_conic, (2.0 * p * q, p * r + q * q, 2.0 * q * r))
    g_c = g_shrinkage * (a - blur - shrinkage * a) - dot(g_conic, (q * q, q * r, r * r))
    return add(times(u, 2.0 * g_a), times(v, g_b)), add(times(v, 2.0 * g_c), times(u, g_b))
