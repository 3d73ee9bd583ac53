"""Depth maps for a bounded number of photos: swept, checked against each other, and filled in."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
from jaxtyping import Bool, Float
from numpy import ndarray

from fsnerf_plugin.console import progress
from fsnerf_plugin.geometry.planning import choose_sources, depth_range, spread_views
from fsnerf_plugin.geometry.records import DepthMap, View
from fsnerf_plugin.geometry.sweep import sweep

MAX_MAPS = 24
MAX_PIXELS_PER_MAP = 200_000
MAX_PIXELS = 1_300_000
MIN_CONFIRMED_SHARE = 0.03
MAX_ROUND_TRIP_IN_PIXELS = 2.0
MAX_RELATIVE_DEPTH_ERROR = 0.05
MIN_PATCH_SHARE = 2e-4
# Each map in flight holds about 100 MB.
_MAX_THREADS = 4


def stereo_depth(views: Sequence[View], landmarks: Float[ndarray, "n 3"]) -> dict[int, DepthMap]:
    """By view index. A view whose depth hardly any other confirms gets no map."""
    indices = spread_views(views, MAX_MAPS)
    pixels = min(MAX_PIXELS_PER_MAP, MAX_PIXELS / len(indices))

    def small(index: int) -> View:
        return views[index].shrunk(np.sqrt(np.prod(views[index].size) / pixels))

    def swept(index: int) -> DepthMap:
        depths = depth_range(views[index], views, landmarks)
        view, sources = small(index), choose_sources(index, views, depths)
        return DepthMap(view, *sweep(view, [small(source) for source in sources], depths))

    with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_THREADS)) as pool:
        jobs = [pool.submit(swept, index) for index in indices]
        raw = [job.result() for job in progress(jobs, "finding depth by stereo")]
        maps = pool.map(lambda own: _checked(own, [other for other in raw if other is not own]), raw)
        return {index: found for index, found in zip(indices, maps) if found is not None}


def _checked(own: DepthMap, others: Sequence[DepthMap]) -> DepthMap | None:
    confirmed = np.zeros_like(own.confirmed)
    positions, pixels = own.positions(), own.view.pixel_centres()
    for other in others:
        open_question = own.confirmed & ~confirmed
        there = other.view.project(positions[open_question])
        depths_there = there.look_up(other.depths)
        back = own.view.project(other.view.unproject(there.pixels, depths_there))
        confirmed[open_question] = (
            there.inside
            & there.look_up(other.confirmed)
            & (np.linalg.norm(back.pixels - pixels[open_question], axis=1) < MAX_ROUND_TRIP_IN_PIXELS)
            & (np.abs(depths_there - there.depths) < MAX_RELATIVE_DEPTH_ERROR * there.depths)
        )
    confirmed = _without_specks(confirmed)
    if confirmed.sum() <= MIN_CONFIRMED_SHARE * own.view.solid().sum():
        return None
    return DepthMap(own.view, 1 / _filled(1 / own.depths, confirmed, own.view), confirmed)


def _without_specks(confirmed: Bool[ndarray, "h w"]) -> Bool[ndarray, "h w"]:
    """Small islands of agreement are mostly chance."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(confirmed.astype(np.uint8), connectivity=4)
    return confirmed & (statistics[labels, cv2.CC_STAT_AREA] >= MIN_PATCH_SHARE * confirmed.size)


def _filled(values: Float[ndarray, "h w"], known: Bool[ndarray, "h w"], view: View) -> Float[ndarray, "h w"]:
    """Each unknown value becomes the mean of its neighbours of like colour. In inverse depth, planes stay flat."""
    if known.all():
        return values
    pixels = np.arange(values.size).reshape(values.shape)
    first = np.concatenate([pixels[:, :-1].ravel(), pixels[:-1].ravel()])
    second = np.concatenate([pixels[:, 1:].ravel(), pixels[1:].ravel()])
    colors = view.rgb.reshape(-1, 3) / 255
    likeness = np.exp(-np.linalg.norm(colors[first] - colors[second], axis=1) / 0.03) + 1e-3
    links = scipy.sparse.csr_matrix((likeness, (first, second)), shape=(values.size, values.size))
    links = links + links.T
    unknown = ~known.ravel()
    laplacian = (scipy.sparse.diags(np.ravel(links.sum(axis=1))) - links).tocsr()[unknown]
    result = values.ravel().astype(np.float64)
    pull = -laplacian[:, ~unknown] @ result[~unknown]
    result[unknown] = scipy.sparse.linalg.spsolve(laplacian[:, unknown].tocsc(), pull, permc_spec="MMD_AT_PLUS_A")
    return result.reshape(values.shape).astype(np.float32)
