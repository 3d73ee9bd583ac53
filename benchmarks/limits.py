"""How near the compositing and encoding kernels come to what the processor can do."""

import numba
import numpy as np
import torch
from jaxtyping import Float, UInt32

from benchmarks.timing import Bench, seconds
from fsnerf_plugin.nerf.rays import rays_in
from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.cpu import binning, blending
from fsnerf_plugin.ops.cpu.jit import array
from fsnerf_plugin.ops.cpu.simd import load4, load16, total
from fsnerf_plugin.ops.cpu.splatting import project
from fsnerf_plugin.ops.cpu.threads import run_parallel
from fsnerf_plugin.ops.cpu.tiles import Images
from fsnerf_plugin.scene.cameras import to_pinhole
from fsnerf_plugin.splat.gaussians import activated

# For one Gaussian on one pixel: 11 for the exponent, 12 for alpha, 2 for the light, 8 for colour and depth.
FLOPS_PER_BLEND = 33
# For one sample on one level: seven mixes of four features.
FLOPS_PER_LEVEL = 7 * 4 * 3
# Read: an interval, a density and a colour. Written: a weight and a slope.
BYTES_PER_COMPOSITED_SAMPLE = 32
_ROUNDS = 2_000_000


@numba.njit(nogil=True)
def _multiply_and_add(x: Float[np.ndarray, " 32"], part: int, parts: int) -> float:
    a, b, c, d, e, m = load16(x, 0), load16(x, 1), load16(x, 2), load16(x, 3), load16(x, 4), load16(x, 5)
    for _ in range(_ROUNDS):
        a, b, c, d, e = a * m + m, b * m + m, c * m + m, d * m + m, e * m + m
    return total(a + b + c + d + e)


@numba.njit(nogil=True)
def _read_at(table: Float[np.ndarray, "..."], places: UInt32[np.ndarray, " n"], part: int, parts: int) -> float:
    even = odd = load4(table, 0)
    for i in range(part * len(places) // parts, (part + 1) * len(places) // parts - 1, 2):
        even, odd = even + load4(table, places[i]), odd + load4(table, places[i + 1])
    return total(even + odd)


def _peak_gigaflops(threads: int) -> float:
    x = np.full(32, 0.5, np.float32)
    return threads * _ROUNDS * 5 * 16 * 2 / seconds(lambda: run_parallel(_multiply_and_add, threads, x), 15) / 1e9


def processor(bench: Bench) -> dict[str, float]:
    """Two threads that share one core's arithmetic units gain nothing on the first of these."""
    source, target = torch.ones(2**26), torch.ones(2**26)
    return bench.medians(
        peak_gigaflops=lambda: _peak_gigaflops(torch.get_num_threads()),
        peak_gigaflops_one_thread=lambda: _peak_gigaflops(1),
        copy_gigabytes_per_second=lambda: 2 * source.nbytes / seconds(lambda: target.copy_(source), 3) / 1e9,
    )


@torch.no_grad()
def splat_kernels(bench: Bench) -> dict[str, float]:
    """Only the pixels inside a Gaussian's cut-off count as work, though the kernel takes them in blocks."""
    pipeline = bench.trained("fsnerf-splat")[0].pipeline
    splats = activated(pipeline.model.gauss_params)
    camera = to_pinhole(pipeline.datamanager.eval_dataset.cameras[:1], pipeline.device)
    (means2d, *screen), width, height = project(splats, camera, False), camera.width, camera.height
    bins = binning.bin_gaussians(*map(array, (means2d[0], *screen)), width, height)  # type: ignore[call-arg, arg-type]
    drawn = bins.records[np.diff(bins.first_pairs) > 0].T
    boxes = (drawn[binning.RIGHT] - drawn[binning.LEFT] + 1) * (drawn[binning.BOTTOM] - drawn[binning.TOP] + 1)
    blends = float(np.minimum(np.pi * drawn[binning.WAIST] * drawn[binning.REACH_Y], np.pi / 4 * boxes).sum())
    images = np.ones(3, np.float32), Images(*(np.empty((height, width, k), np.float32) for k in (3, 1, 1)))
    threads = torch.get_num_threads()
    taken = seconds(lambda: run_parallel(blending.draw, threads, bins, *images, 0.0, np.zeros(1, np.int64)), 15)
    return {
        "blends_per_pixel": blends / (width * height),
        "blend_gigaflops": FLOPS_PER_BLEND * blends / taken / 1e9,
        "blend_gigabytes_per_second": (len(bins.gaussians) * 76 + 20 * width * height) / taken / 1e9,
    }


@torch.no_grad()
def nerf_kernels(bench: Bench) -> dict[str, float]:
    """On a training batch, beside a loop that only reads a table of the same size at random."""
    pipeline = bench.trained("fsnerf")[0].pipeline
    model, tables = pipeline.model, pipeline.model.field.tables
    bundle = pipeline.datamanager.next_train(0)[0]
    rays = rays_in(model.frame, bundle.origins, bundle.directions)
    samples, features = cpu.trace(*rays, model.volume().sampler(), model.field.weights())
    points = cpu.locate(rays.origins, rays.directions, samples)
    densities, colors = (values.contiguous() for values in model.field(features, points))
    places = 4 * np.random.default_rng(0).integers(tables.numel() // 4, size=8 * len(tables) * len(points))
    reading = _read_at, torch.get_num_threads(), array(tables), places.astype(np.uint32)
    taken = bench.medians(
        encode=lambda: seconds(lambda: cpu.hash_encode(points, tables, model.field.resolutions), 15),
        read=lambda: seconds(lambda: run_parallel(*reading), 15),
        composite=lambda: seconds(lambda: cpu.composite(densities, colors, samples), 15),
    )
    return {
        "encode_gigaflops": FLOPS_PER_LEVEL * len(tables) * len(points) / taken["encode"] / 1e9,
        "encode_billion_reads_per_second": len(places) / taken["encode"] / 1e9,
        "random_billion_reads_per_second": len(places) / taken["read"] / 1e9,
        "composite_gigabytes_per_second": BYTES_PER_COMPOSITED_SAMPLE * len(points) / taken["composite"] / 1e9,
    }
