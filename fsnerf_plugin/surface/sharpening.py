"""A model's depth is good enough to draw with, and too rough for a mesh. Matching the photos from there corrects it."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.console import progress
from fsnerf_plugin.geometry.patchmatch import Planes, improve_planes
from fsnerf_plugin.geometry.planning import choose_sources
from fsnerf_plugin.geometry.records import DepthMap, View
from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.observations import Observation, cross_checked, resampled

# Of all photos together. The time goes with it.
PIXELS = 2_000_000
_MOST_IN_ONE = 250_000
ROUNDS = 2
SOURCES, _WIDEST_DEGREES = 4, 90
# Of 1 - ZNCC.
MAX_MISMATCH = 0.3
# As a share of the depth. A match that is further from the model's surface is more likely chance.
MAX_CORRECTION = 0.1


def sharpened(observations: Sequence[Observation], outline: Mesh | None) -> list[DepthMap]:
    """Refine each photo's depth by PatchMatch, cropped to the `outline`. It is confirmed where two photos agree."""
    corners = None if outline is None else outline.vertices[:: len(outline.vertices) // 5000 + 1]
    pixels = min(PIXELS / len(observations), _MOST_IN_ONE)
    views = [_cropped(one.photo, corners).with_at_most(pixels) for one in observations]
    maps = []
    for index in progress(range(len(views)), "matching the photos on them"):
        view, drawn = views[index], observations[index].drawn
        start = resampled(drawn.depths, drawn.view, view)
        if outline is not None:
            is_sure, guess = resampled(drawn.confirmed, drawn.view, view), outline.depths(view)
            start = np.where(is_sure | np.isinf(guess), start, guess)
        shown = np.isfinite(start) & (start > 0) & view.solid()
        if not shown.any():
            maps.append(DepthMap(view, start, shown))
            continue
        near, far = np.percentile(start[shown], [0.1, 99])
        if corners is not None:
            far = max(min(far, 1.1 * view.project(corners).depths.max()), near)
        sources = [views[i] for i in choose_sources(index, views, (near, far), _WIDEST_DEGREES, SOURCES)]
        limits = (1 - MAX_CORRECTION) * near, (1 + MAX_CORRECTION) * far
        planes = _planes_of(np.where(shown, start, far).clip(near, far))
        planes, mismatch = improve_planes(view, sources, limits, planes, ROUNDS)
        depths = 1 / planes[..., 0]
        matched = shown & (mismatch < MAX_MISMATCH) & (np.abs(depths - start) < MAX_CORRECTION * depths)
        maps.append(DepthMap(view, depths, matched))
    return cross_checked(maps)


def _cropped(view: View, corners: Float[ndarray, "n 3"] | None) -> View:
    if corners is None or (seen := view.project(corners)).depths.min() <= 0:
        return view
    margin = 0.1 * np.ptp(seen.pixels, axis=0).max()
    left, top = np.floor(seen.pixels.min(axis=0) - margin).clip(0, view.size).astype(int)
    right, bottom = np.ceil(seen.pixels.max(axis=0) + margin).clip(0, view.size).astype(int)
    if min(right - left, bottom - top) < 16:
        return view
    window = np.s_[top:bottom, left:right]
    alpha, mask = (None if part is None else part[window].copy() for part in (view.alpha, view.mask))
    intrinsics = view.intrinsics - [[0, 0, left], [0, 0, top], [0, 0, 0]]
    return replace(view, rgb=view.rgb[window].copy(), alpha=alpha, mask=mask, intrinsics=intrinsics)


def _planes_of(depths: Float[ndarray, "h w"]) -> Planes:
    inverse = cv2.medianBlur((1 / depths).astype(np.float32), 5)
    by_y, by_x = np.gradient(cv2.GaussianBlur(inverse, (0, 0), 3))
    return np.dstack([inverse, by_x, by_y])
