"""Compares the libraries' kernels, on the host, with our CPU kernels on a real scene. It takes minutes.

Usage: python -m tests.upstream.garden FILE    gsplat's assets/test_garden.npz, or another file with its arrays
"""

import sys

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from fsnerf_plugin.ops import cpu, cuda
from fsnerf_plugin.ops.contracts import Pinhole, Splats
from fsnerf_plugin.ops.cuda.examples import Dice
from tests.ops.parity import BACKGROUND, backpropagated
from tests.upstream.route import cuda_route


def splats_at(points, colors):
    """Gaussians of random shape and opacity, about as wide as the gaps between the points."""
    dice, count = Dice(), len(points)
    gaps = torch.tensor(KDTree(points).query(points, 4)[0][:, 1:].mean(1)).float().clamp(1e-3, 0.1)
    shapes = points, dice.normal(count, 4), gaps[:, None] * (0.3 + dice.uniform(count, 3))
    return Splats(*shapes, dice.uniform(count), (colors / 255 - 0.5) / 0.282, 0.05 * dice.normal(count, 15, 3))


def drawn(backend, splats, camera):
    splats = Splats(*(field.clone().requires_grad_() for field in splats))
    camera = camera._replace(viewmat=camera.viewmat.clone().requires_grad_())
    raster = backend.rasterize(splats, camera, BACKGROUND, False, True)
    backpropagated(raster[:3])
    gradients = {name: field.grad for name, field in (*splats._asdict().items(), ("pose", camera.viewmat))}
    return dict(zip(raster._fields[:3], raster)) | gradients | {"absgrad": raster.means2d.absgrad}


def marched(backend, points, camera):
    """Render fog in the cells that hold a point, through every fourth row and column."""
    occupied = torch.zeros(3, 64, 64, 64, dtype=torch.bool)
    for level, grid in enumerate(occupied):
        grid[(32 * (points[points.abs().amax(1) < 2**level] / 2**level + 1)).long().clamp(max=63).unbind(1)] = True
    pixels = torch.cartesian_prod(
        torch.arange(0, camera.width, 4), torch.arange(0, camera.height, 4), torch.ones(1).long()
    )
    to_world = camera.viewmat.inverse()
    directions = torch.nn.functional.normalize(pixels.float() @ camera.intrinsics.inverse().T @ to_world[:3, :3].T)
    origins, nears = to_world[:3, 3].repeat(len(pixels), 1), torch.full((len(pixels),), 0.05)
    samples = backend.march(origins, directions, nears, nears + 20, occupied, 0.005, 0.004)
    rays = samples.ray_indices
    values = (5 * (origins.requires_grad_()[rays] + directions[rays] * samples.midpoints()[:, None])).sin()
    found = backend.composite(8 + 4 * values[:, 0], 0.5 + 0.5 * values, samples)
    backpropagated(found[:3])
    return dict(zip(found._fields[:3], found)) | {"origins": origins.grad, "samples": samples.offsets.diff().float()}


def main(path):
    arrays = {name: torch.tensor(values) for name, values in np.load(path).items()}
    points, size = arrays["means3d"], (int(arrays["width"]), int(arrays["height"]))
    cuda_route(pytest.MonkeyPatch())
    for render, scene in ((drawn, splats_at(points, arrays["colors"])), (marched, points)):
        for viewmat, intrinsics in zip(arrays["viewmats"], arrays["Ks"]):
            found, expected = (render(backend, scene, Pinhole(viewmat, intrinsics, *size)) for backend in (cuda, cpu))
            psnr = -10 * (found["rgb"] - expected["rgb"]).square().mean().log10()
            errors = (f"{name} {(found[name] - value).norm() / value.norm():.1e}" for name, value in expected.items())
            print(f"{render.__name__}: {psnr:.1f} dB. Errors, of the norm: {', '.join(errors)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
