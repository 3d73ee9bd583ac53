"""Every CPU op, forward and backward, on enough work to be shared among threads."""

import hashlib

import torch

from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.contracts import Sampler, Splats
from tests.ops.parity import BACKGROUND
from tests.reference.splatting import random_splats, tilted_camera
from tests.reference.volume import random_field, random_rays


def run_every_op(seed: int = 0) -> list[torch.Tensor]:
    """Outputs and gradients."""
    generator = torch.Generator().manual_seed(seed)
    rays, occupied = random_rays(1100, seed), torch.rand(1, 8, 8, 8, generator=generator) < 0.3
    tables = torch.randn(4, 256, 4, generator=generator).requires_grad_()
    samples = cpu.march(*rays, occupied, 0.25, 0.0)
    points = cpu.locate(*rays[:2], samples).requires_grad_()
    features = cpu.hash_encode(points, tables, torch.tensor([2.0, 8.0, 32.0, 128.0]))
    field = random_field(1.0, seed)
    layers = [layer.requires_grad_() for layer in field[2:6]]
    volume = cpu.composite(*cpu.decode(features[:, 4:12], rays[1][samples.ray_indices], field), samples)
    sampler = Sampler(occupied, 0.05, 0.05, 0.02)
    traced = cpu.trace(*rays, sampler, field)
    picture = *cpu.draw(*rays, sampler, field), *traced.samples, traced.features.detach()

    splats, camera = Splats(*(field.requires_grad_() for field in random_splats(1100, seed))), tilted_camera(110, 90)
    camera.viewmat.requires_grad_()
    raster = cpu.rasterize(splats, camera, BACKGROUND, True, True)
    similarity = cpu.l1_and_ssim(raster.rgb, torch.rand(90, 110, 3, generator=generator))

    outputs = [*volume, *raster[:3], similarity]
    sum((output * output).sum() for output in outputs).backward()
    gradients = [leaf.grad for leaf in (points, tables, *layers, *splats, camera.viewmat)]
    return [*samples, *picture, *(output.detach() for output in outputs), *gradients, raster.means2d.absgrad]


def fingerprint(seed: int = 0) -> str:
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in run_every_op(seed))).hexdigest()
