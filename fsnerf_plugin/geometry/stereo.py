"""Depth for a bounded number of photos, wherever another photo confirms it.

A first look at half size finds how the photos were exposed and how far things are. The sweep and PatchMatch then both
run on evened photos. The sweep keeps outlines sharp and crosses blank areas, so it goes first where both are confirmed.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.console import progress
from fsnerf_plugin.geometry.confirmation import confirmed_by, uncontradicted
from fsnerf_plugin.geometry.exposure import log_gains
from fsnerf_plugin.geometry.patchmatch import Planes, improve_planes, random_planes, resized_planes
from fsnerf_plugin.geometry.planning import DepthRange, choose_sources, depth_range, spread_views
from fsnerf_plugin.geometry.records import DepthMap, View
from fsnerf_plugin.geometry.sweep import sweep

Result = TypeVar("Result")

MAX_MAPS = 24
MAX_PIXELS_PER_MAP = 200_000
MAX_PIXELS = 1_300_000
# Smaller photos get their first look at full size.
MIN_PIXELS_AT_FIRST = 10_000
FIRST_ROUNDS, LAST_ROUNDS = 6, 2
# Of 1 - ZNCC.
MAX_MISMATCH = 0.4
# Slanted windows still match at this angle between two photos, and so they can use more sources.
WIDE_DEGREES, WIDE_SOURCES = 90, 6
# Each map in flight holds about 100 MB.
_MAX_THREADS = 4


class Stereo(NamedTuple):
    maps: dict[int, DepthMap]
    """By view index, with evened photos. Depth that is not confirmed means nothing."""
    log_gains: Float[ndarray, "photos 3"]


def stereo_depth(views: Sequence[View], landmarks: Float[ndarray, "n 3"], even_exposure: bool = True) -> Stereo:
    indices = spread_views(views, MAX_MAPS)
    pixels = min(MAX_PIXELS_PER_MAP, MAX_PIXELS / len(indices))
    first_pixels = max(min(pixels, *(math.prod(views[index].size) for index in indices)) / 4, MIN_PIXELS_AT_FIRST)

    def first_look(index: int) -> tuple[Planes, list[DepthMap]]:
        near, far = depths = depth_range(views[index], views, landmarks)
        sources = [
            views[i].with_at_most(first_pixels)
            for i in choose_sources(index, views, depths, WIDE_DEGREES, WIDE_SOURCES)
        ]
        view, wider = views[index].with_at_most(first_pixels), (0.7 * near, 2 * far)
        planes, found = _patch_matched(view, sources, wider, random_planes(view, wider), FIRST_ROUNDS)
        return planes, [found]

    first = for_each(first_look, indices, "finding depth by stereo")
    rough = _cross_checked({index: candidates for index, (_, candidates) in first.items()})
    gains = log_gains(views, rough) if even_exposure else np.zeros((len(views), 3))
    surface = np.concatenate([own.positions()[own.confirmed][::3] for own in rough.values()])

    def evened(index: int) -> View:
        return views[index].with_at_most(pixels).divided_by(np.exp(gains[index]))

    def closer_look(index: int) -> list[DepthMap]:
        own = rough[index]
        depths = depth_range(views[index], views, np.concatenate([landmarks, surface]), own.depths[own.confirmed])
        view, planes = evened(index), first[index][0]
        swept = DepthMap(view, *sweep(view, [evened(i) for i in choose_sources(index, views, depths)], depths))
        sources = [evened(i) for i in choose_sources(index, views, depths, WIDE_DEGREES, WIDE_SOURCES)]
        wider = depths[0], 2 * depths[1]
        return [swept, _patch_matched(view, sources, wider, resized_planes(planes, view.size), LAST_ROUNDS)[1]]

    return Stereo(_cross_checked(for_each(closer_look, indices, "refining the depth")), gains)


def for_each(
    work: Callable[[int], Result], indices: Sequence[int], description: str | None = None
) -> dict[int, Result]:
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_THREADS)) as pool:
        jobs = [pool.submit(work, index) for index in indices]
        try:
            shown = progress(jobs, description) if description else jobs
            return {index: job.result() for job, index in zip(shown, indices)}
        finally:
            # Or Ctrl-C would wait for every job that has not begun.
            pool.shutdown(cancel_futures=True)


def _patch_matched(
    view: View, sources: Sequence[View], depths: DepthRange, planes: Planes, rounds: int
) -> tuple[Planes, DepthMap]:
    planes, costs = improve_planes(view, sources, depths, planes, rounds)
    return planes, DepthMap(view, 1 / planes[..., 0], (costs < MAX_MISMATCH) & view.solid())


def _cross_checked(candidates: dict[int, list[DepthMap]]) -> dict[int, DepthMap]:
    def agreed(index: int) -> DepthMap:
        return confirmed_by(
            candidates[index], [found for i, theirs in candidates.items() if i != index for found in theirs]
        )

    maps = for_each(agreed, list(candidates))
    return for_each(lambda index: uncontradicted(maps[index], [maps[i] for i in maps if i != index]), list(maps))
