"""Blends splats as the rasteriser does, and keeps each Gaussian's weights and each pixel's first surface."""

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation
from torch import Tensor

from fsnerf_plugin.ops.contracts import Pinhole, Splats
from fsnerf_plugin.ops.cpu.binning import Bins, bin_gaussians
from fsnerf_plugin.ops.cpu.blending import blend
from fsnerf_plugin.ops.cpu.blocks import SCRATCH_SIZE, find_blocks
from fsnerf_plugin.ops.cpu.jit import array, kernel
from fsnerf_plugin.ops.cpu.simd import LANES, aligned_zeros, claim, full, load, store, total, where
from fsnerf_plugin.ops.cpu.splatting import project
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count
from fsnerf_plugin.ops.cpu.tiles import (
    DEPTH,
    RED,
    STATE_SIZE,
    TILE_SIZE,
    TRANSMITTANCE,
    Images,
    open_blocks,
    read_gradients,
    start_tile,
    write_pixels,
)
from fsnerf_plugin.ops.cpu.visits import list_visits, new_visits


def blend_weights(
    splats: Splats, camera: Pinhole, antialiased: bool, values: Float[Tensor, "h w"]
) -> Float[Tensor, " n"]:
    return torch.from_numpy(_probe(splats, camera, antialiased, array(values.cpu()), 0.0)[0]).to(splats.means)


def surface_depth(splats: Splats, camera: Pinhole, antialiased: bool, threshold: float) -> Float[Tensor, "h w"]:
    found = _probe(splats, camera, antialiased, np.zeros((camera.height, camera.width), np.float32), threshold)[1]
    (rows, columns), depths = np.nonzero(found >= 0), np.full(found.shape, np.inf, np.float32)
    if len(rows):
        used, owners = np.unique(found[rows, columns], return_inverse=True)
        means, quats, scales = (array(field.cpu())[used] for field in splats[:3])
        viewmat, intrinsics = (array(matrix.cpu()) for matrix in camera[:2])
        rays = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) @ np.linalg.inv(intrinsics).T
        whitening = (
            viewmat[:3, :3]
            @ Rotation.from_quat(np.roll(quats, -1, axis=1)).as_matrix()
            / scales[:, None].clip(min=1e-9)
        )
        centres = np.einsum("ni,nij->nj", means @ viewmat[:3, :3].T + viewmat[:3, 3], whitening)[owners]
        steps = np.einsum("ni,nij->nj", rays, whitening[owners])
        depths[rows, columns] = (centres * steps).sum(axis=1) / (steps * steps).sum(axis=1)
    return torch.from_numpy(depths).to(splats.means)


@torch.no_grad()
def _probe(
    splats: Splats, camera: Pinhole, antialiased: bool, values: Float[np.ndarray, "h w"], threshold: float
) -> tuple[Float[np.ndarray, " n"], Int[np.ndarray, "h w"]]:
    """Return each Gaussian's weighted sum of the values, and the one that takes each pixel past `threshold`."""
    splats = Splats(*(field.cpu() for field in splats))
    means2d, *screen = project(splats, camera._replace(viewmat=camera.viewmat.cpu()), antialiased)
    bins = bin_gaussians(*map(array, (means2d[0], *screen)), camera.width, camera.height)  # type: ignore[call-arg, arg-type]
    # The red channel carries the values in, and the depth channel carries the Gaussian's number out.
    images = Images(*(np.full((*values.shape, channels), -1, np.float32) for channels in (3, 1, 1)))
    images.rgb[..., 0], sums = values, np.zeros(len(bins.gaussians) + 1)
    run_parallel(_probe_tiles, thread_count(len(sums)), bins, images, 1 - threshold, sums[1:], np.zeros(1, np.int64))
    return np.diff(sums.cumsum()[bins.first_pairs]), images.depth[..., 0].astype(int)


@kernel
def _probe_tiles(
    bins: Bins,
    images: Images,
    transmittance: float,
    sums: Float[np.ndarray, " pairs"],
    next_tile: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> None:
    state, scratch, visits = aligned_zeros(TILE_SIZE), aligned_zeros(SCRATCH_SIZE), new_visits()
    black = np.zeros(3, np.float32)
    while True:
        tile = claim(next_tile)
        if tile >= len(bins.tile_starts) - 1:
            return
        left, top = start_tile(state, tile, images)
        read_gradients(state, left, top, images, images)
        start, end = bins.tile_starts[tile], bins.tile_starts[tile + 1]
        for pair in range(start, end):
            if (pair - start) % LANES == 0:
                find_blocks(bins, pair, min(pair + LANES, end), left, top, open_blocks(state, 0.0), scratch)
            weighted = full(0.0)
            for visit in range(list_visits(bins, pair, pair + 1, state, visits)[1]):
                block = np.int64(visits.blocks[visit])
                at, before = block * STATE_SIZE, load(state, block * STATE_SIZE + TRANSMITTANCE)
                weight = blend(state, block, load(visits.alphas, visit * LANES))
                weighted = weighted + weight * load(state, at + RED)
                passes = (before >= transmittance) & (before - weight < transmittance)
                store(state, at + DEPTH, where(passes, float(bins.gaussians[pair]), load(state, at + DEPTH)))
            sums[bins.numbers[pair]] = total(weighted)
        write_pixels(state, left, top, black, images)
