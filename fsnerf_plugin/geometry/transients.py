"""Finds what moved: the parts of a photo where other photos agree with each other, and contradict it."""

from collections.abc import Callable, Sequence
from functools import cache, reduce

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from numpy import ndarray

from fsnerf_plugin.geometry.overlaps import Overlap, Overlaps

Picture = UInt8[ndarray, "h w 3"]

# Of a photo's nearest others, some must have found a surface right where it is contradicted.
WITNESSES, SURE_WITNESSES = 8, 3
# Where the usual photo has fewer others from about its side, most contradictions are stereo's own errors.
FEWEST_ALIKE = 6
# In levels of 255: a pixel this far from the other photos may have moved, and one this far is contradicted.
DOUBTFUL, CONTRADICTED = 9, 20
# It must also be this many times further from them than they are from each other.
BEYOND_SPREAD = 2.5
# That is 0.4% of most photos. Smaller patches are mostly glints, and thin things or gaps that stereo missed.
MIN_PIXELS = 64
# Of a patch, at least this share must be contradicted on a surface that stereo measured.
CERTAIN_SHARE = 0.18
# How far, in pixels, a patch spreads over what is only doubtful.
REACH = 6
# Vignetting and clouds change a surface's brightness by up to this share.
LIGHT_CHANGE = 0.2
# A patch that is only brighter is a highlight, up to this share of the photo. One that glares is so at any size.
MAX_HIGHLIGHT_AREA, GLARE = 0.018, 215
# One whose detail correlates this well with the scene's is only lit otherwise, unless it is as dark as a shadow.
SAME_PATTERN, SHADOW = 0.5, 0.7
# Between the shares that red, green and blue have of a colour, summed.
SAME_HUE = 0.12
# From the middle of the photo, whose corners are at 0.71.
CORNER = 0.55
# A patch stands still if two other photos show this share of it at some nearer depth.
STANDING_SHARE = 0.6
_SWEPT_PLANES = 32
_NEAREST_SHARE = 0.3
_MATCHING = 6
_SQUARE = np.ones((3, 3), np.uint8)
_UNSEEN = 255


def find_transients(overlaps: Overlaps) -> dict[int, Bool[ndarray, "h w"]]:
    """Return a small mask for each photo in which something moved."""
    if np.median([len(alike) for alike in overlaps.alike]) < FEWEST_ALIKE:
        return {}
    ranges = cache(lambda index: _with_range(overlaps.views[index].rgb))
    found = {index: _moved_in(overlaps, index, ranges) for index in range(len(overlaps.views))}
    return {index: moved for index, moved in found.items() if moved is not None}


def _moved_in(overlaps: Overlaps, index: int, ranges: Callable[[int], list[Picture]]) -> Bool[ndarray, "h w"] | None:
    view, others = overlaps.views[index], overlaps.nearest[index][:WITNESSES]
    if len(others) < SURE_WITNESSES:
        return None
    shared = [overlaps.between(index, other) for other in others]
    theirs = [[*map(overlap.warped, ranges(other))] for overlap, other in zip(shared, others)]
    seen = np.stack([overlap.seen for overlap in shared])
    unseen, counts = ~seen * np.uint8(_UNSEEN), seen.sum(axis=0)
    # One photo in four may show the same thing, as the next frames of a video do.
    gap = _ranked(np.stack([_gap(ranges(index), one) for one in theirs]) | unseen, counts // 4)
    gap = gap * (counts > 0) * view.solid()
    if _opened(gap > CONTRADICTED).sum() < MIN_PIXELS:
        return None
    usual = _ranked(np.stack([one[0] for one in theirs]) | unseen[..., None], (counts[..., None] - 1).clip(0) // 2)
    spread = _ranked(np.stack([_gap(_with_range(usual), _with_range(one[0])) for one in theirs]) | unseen, counts // 2)
    least = np.maximum(CONTRADICTED, LIGHT_CHANGE * reduce(cv2.max, cv2.split(usual)))
    contradicted = _opened((counts >= 2) & (gap > least) & (gap > BEYOND_SPREAD * spread))
    sure = sum(overlaps.on_same_surface(overlap, other) for overlap, other in zip(shared, others)) >= SURE_WITNESSES
    labels, moved = cv2.connectedComponents(_closed(contradicted, 5).astype(np.uint8))[1], np.zeros_like(contradicted)
    stands_apart = len(overlaps.alike[index]) < WITNESSES
    certain = contradicted & sure & overlaps.measured[index]
    for label in np.flatnonzero(np.bincount(labels[certain]) >= MIN_PIXELS):
        patch = labels == label
        if certain[patch].mean() < CERTAIN_SHARE:
            continue
        if not _is_light(view.rgb, usual, patch, stands_apart) and not _stands_still(overlaps, index, others, patch):
            moved |= patch
    return _completed(moved, _opened((gap > DOUBTFUL) | (counts == 0))) if moved.any() else None


def _with_range(picture: Picture) -> list[ndarray]:
    """Add the least and the most of each pixel's neighbours."""
    return [picture, cv2.erode(picture, _SQUARE), cv2.dilate(picture, _SQUARE)]


def _gap(first: Sequence[Picture], second: Sequence[Picture]) -> UInt8[ndarray, "h w"]:
    """Measure how far either picture lies outside the other's range, which forgives being a pixel out of place."""
    pairs = (first[0], second[2]), (first[1], second[0]), (second[0], first[2]), (second[1], first[0])
    beyond = [cv2.subtract(a, b) for a, b in pairs]
    return cv2.blur(reduce(cv2.max, cv2.split(reduce(cv2.max, beyond))), (3, 3))


def _ranked(values: UInt8[ndarray, "n h w ..."], ranks: ndarray) -> ndarray:
    """Pick the value of each pixel's rank. Swapping whole pictures is many times quicker than sorting each pixel."""
    layers = list(values)
    for end in range(1, len(layers)):
        for i in range(end, 0, -1):
            layers[i - 1 : i + 1] = np.minimum(layers[i - 1], layers[i]), np.maximum(layers[i - 1], layers[i])
    return np.take_along_axis(np.stack(layers), ranks[None], 0)[0]


def _is_light(photo: Picture, usual: Picture, patch: Bool[ndarray, "h w"], stands_apart: bool) -> bool:
    """Tell a highlight or a change of light from a thing or its shadow.

    If the photo stands apart from the others, or in a vignetted corner, only another hue tells.
    """
    hues = [(colors := picture[patch] + 20.0) / colors.sum(axis=1, keepdims=True) for picture in (photo, usual)]
    in_corner = np.linalg.norm(np.argwhere(patch) / patch.shape - 0.5, axis=1).mean() > CORNER
    if (stands_apart or in_corner) and np.median(np.abs(hues[0] - hues[1]).sum(axis=1)) < SAME_HUE:
        return True
    own, theirs = (picture.mean(axis=2, dtype=np.float32) for picture in (photo, usual))
    if (own > theirs)[patch].mean() > 0.9 and (patch.mean() < MAX_HIGHLIGHT_AREA or np.median(own[patch]) > GLARE):
        return True
    details = [(grey - cv2.blur(grey, (3, 3)))[patch] for grey in (own, theirs)]
    keeps_pattern = details[0] @ details[1] > SAME_PATTERN * np.prod(np.linalg.norm(details, axis=1))
    return bool(keeps_pattern and own[patch].mean() > SHADOW * theirs[patch].mean())


def _stands_still(overlaps: Overlaps, index: int, others: Sequence[int], patch: Bool[ndarray, "h w"]) -> bool:
    """Look for the patch in front of the scene, since stereo misses shiny, blank and very near things."""
    own, behind = _with_range(overlaps.views[index].rgb), np.median(overlaps.depths[index][patch])
    rows, columns = np.nonzero(patch)
    box = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
    own, matched = [picture[box] for picture in own], np.zeros_like(patch[box])
    pictures = {other: _with_range(overlaps.views[other].rgb) for other in others[:4]}
    for nearness in np.linspace(0.05, 1 / _NEAREST_SHARE, _SWEPT_PLANES):
        agreeing, depths = np.zeros(matched.shape, int), np.full(patch.shape, behind / nearness, np.float32)
        for other, theirs in pictures.items():
            whole = overlaps.between(index, other, depths)
            part = Overlap(*(field[box] for field in whole))
            agreeing += part.seen & (cv2.blur(_gap(own, list(map(part.warped, theirs))), (3, 3)) < _MATCHING)
        matched |= agreeing >= 2
    return bool(matched[patch[box]].mean() > STANDING_SHARE)


def _completed(moved: Bool[ndarray, "h w"], doubtful: Bool[ndarray, "h w"]) -> Bool[ndarray, "h w"]:
    """Spread over what is doubtful nearby, fill the holes, and add a rim."""
    grown = moved.astype(np.uint8)
    for _ in range(REACH):
        grown |= cv2.dilate(grown, _SQUARE) & doubtful
    outlines = cv2.findContours(_closed(grown > 0, 9).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    return cv2.dilate(cv2.drawContours(grown, outlines, -1, (1,), cv2.FILLED), _SQUARE) > 0


def _opened(mask: Bool[ndarray, "h w"]) -> Bool[ndarray, "h w"]:
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, _SQUARE) > 0


def _closed(mask: Bool[ndarray, "h w"], side: int) -> Bool[ndarray, "h w"]:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, disc) > 0
