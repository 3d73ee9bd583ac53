"""Prints the megabytes that a forward and backward pass over two million samples add to this process's peak."""

import resource
import sys

import torch

from fsnerf_plugin.nerf.field import HashField
from fsnerf_plugin.nerf.rays import Rays
from fsnerf_plugin.nerf.renderer import march, shade

RAYS, SAMPLES_PER_RAY = 32_768, 64


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def step(field: HashField, count: int, rays_per_chunk: int | None) -> None:
    directions = torch.nn.functional.normalize(torch.randn(count, 3), dim=1)
    rays = Rays(torch.zeros(count, 3), directions, torch.zeros(count), torch.ones(count))
    samples = march(rays, torch.ones(1, 4, 4, 4, dtype=torch.bool), 1 / SAMPLES_PER_RAY, 0.0)
    shade(field, rays, samples, rays_per_chunk).rgb.sum().backward()


if __name__ == "__main__":
    field, rays_per_chunk = HashField(8, 16, 32), int(sys.argv[1]) or None
    step(field, 16, rays_per_chunk)
    before = peak_megabytes()
    step(field, RAYS, rays_per_chunk)
    print(peak_megabytes() - before)
