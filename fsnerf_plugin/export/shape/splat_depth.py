"""Where splats first stop a good part of a pixel's light. Their mean depth lies between surfaces, or behind them."""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.spatial.transform import Rotation

from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.ops.contracts import BLUR, Splats
from fsnerf_plugin.ops.cpu.jit import array, kernel
from fsnerf_plugin.ops.cpu.projection import Project

# Not a half: with few photos a surface stays partly transparent, and the median falls through it in patches.
STOPPED = 0.25
_LEAST_ALPHA = 1 / 255


def splat_depth(splats: Splats, view: View, antialiased: bool) -> Float[ndarray, "h w"]:
    """Camera z, or infinity where less light than that is stopped. The splats are on the CPU."""
    (fx, _, cx), (_, fy, cy), _ = view.intrinsics.tolist()
    lens = fx, fy, cx, cy, *map(float, view.size), BLUR
    viewmat = torch.from_numpy(view.viewmat).float()
    means2d, depths, conics, compensations, radii = Project.apply(*splats[:3], viewmat, lens)
    opacities = splats.opacities * compensations[:, 0] if antialiased else splats.opacities
    drawn = np.flatnonzero(array(radii[:, 0]) > 0)
    order = drawn[array(depths[:, 0])[drawn].argsort()]
    light, stoppers = np.ones(view.size[::-1], np.float32), np.full(view.size[::-1], -1)
    _find_stoppers(order, array(means2d[0]), array(conics), array(opacities), light, stoppers)
    hit = stoppers >= 0
    result = np.full(hit.shape, np.inf, np.float32)
    rays = view.unproject(view.pixel_centres()[hit], np.ones(hit.sum())) - view.position
    result[hit] = _densest_along(splats, stoppers[hit], view.position, rays)
    return result


def _densest_along(
    splats: Splats, rows: Int[ndarray, " n"], origin: Float[ndarray, "3"], rays: Float[ndarray, "n 3"]
) -> Float[ndarray, " n"]:
    """The t at which origin + t ray is deepest inside each Gaussian, so that a slanted one gives a slanted surface."""
    used, rows = np.unique(rows, return_inverse=True)
    axes = Rotation.from_quat(np.roll(array(splats.quats)[used], -1, axis=1)).as_matrix()
    whitening = axes / array(splats.scales)[used, None].clip(min=1e-9)
    centres = np.einsum("ni,nij->nj", array(splats.means)[used] - origin, whitening)[rows]
    steps = np.einsum("ni,nij->nj", rays, whitening[rows])
    return (centres * steps).sum(axis=1) / (steps * steps).sum(axis=1)


@kernel
def _find_stoppers(
    order: Int[ndarray, " drawn"],
    means2d: Float[ndarray, "n 2"],
    conics: Float[ndarray, "n 3"],
    opacities: Float[ndarray, " n"],
    light: Float[ndarray, "h w"],
    stoppers: Int[ndarray, "h w"],
) -> None:
    """For each pixel, the Gaussian that brings the light that is stopped up to `STOPPED`."""
    height, width = light.shape
    for i in order:
        a, b, c = conics[i, 0], conics[i, 1], conics[i, 2]
        level, determinant = 2 * math.log(opacities[i] / _LEAST_ALPHA), np.float64(a) * c - np.float64(b) * b
        if not (level > 0 and determinant > 0 and a > 0):
            continue
        reach = math.sqrt(level * a / determinant)
        for row in range(int(max(means2d[i, 1] - reach, 0)), int(min(means2d[i, 1] + reach + 1, height))):
            dy = row + 0.5 - means2d[i, 1]
            middle, half = means2d[i, 0] - b * dy / a, math.sqrt(max(level * a - determinant * dy * dy, 0)) / a
            for column in range(int(max(middle - half, 0)), int(min(middle + half + 1, width))):
                if stoppers[row, column] < 0:
                    dx = column + 0.5 - means2d[i, 0]
                    light[row, column] *= 1 - opacities[i] * math.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)
                    if light[row, column] < 1 - STOPPED:
                        stoppers[row, column] = i
