"""Finds photos in which the subject turns before a background that stays put, and cuts the subject out of them.

The camera may be held by hand, or the photos cropped to follow the subject, so they are aligned by the background.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from scipy.ndimage import binary_fill_holes

from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.prepare.epipolar import find_inliers
from fsnerf_plugin.prepare.fixed import Picture, Region

Warp = Float[ndarray, "3 3"]

_FEATURES, _MIN_MATCHES, _PIXELS = 1200, 20, 2.0
# Matches in this share of a grid's cells are more than a logo or a stamp.
_GRID, _BACKGROUND_CELLS = 8, 0.15
# A wall that the camera walks past is squeezed by more than this. A background that it only turns before is not.
_MOST_SQUEEZE = 0.04
_FEWEST = 4
# Unless the camera is fixed, the subject must have turned out of sight: this share of its matches is left at most.
_TURNED_AWAY = 0.2
# In levels of 255.
_CHANGE = 10
# A hand's parallax puts the background out of place by a few pixels.
_SLACK = np.ones((5, 5), np.uint8)
_COMPARED = 12


class Frame(NamedTuple):
    photo: int
    to_first: Warp
    moved: int
    """How many of its matches with the run's first photo are not on the background."""


def find_turns(pictures: Iterable[Picture]) -> Iterator[list[Frame]]:
    """Yield each run of photos before one background. The camera is often moved between the rings of a turntable."""
    sift = cv2.SIFT.create(_FEATURES, contrastThreshold=0.01)
    first: tuple[ndarray, ndarray] | None = None
    last = first
    run: list[Frame] = []
    for index, picture in enumerate(pictures):
        keypoints, descriptors = sift.detectAndCompute(picture, None)  # type: ignore[call-overload]
        own = np.array([keypoint.pt for keypoint in keypoints]), descriptors
        if first and (found := _background(own, first, picture.shape[1::-1])):
            run.append(Frame(index, *found))
        elif last and _is_turn(run) and (found := _background(own, last, picture.shape[1::-1])):
            run.append(Frame(index, run[-1].to_first @ found[0], 0))
        else:
            yield from [run] * _is_turn(run)
            run, first = [Frame(index, np.eye(3), 0)], own
        last = own
    yield from [run] * _is_turn(run)


def _background(
    own: tuple[ndarray, ndarray], first: tuple[ndarray, ndarray], size: tuple[int, ...]
) -> tuple[Warp, int] | None:
    if min(len(own[0]), len(first[0])) < _MIN_MATCHES:
        return None
    nearest = cv2.BFMatcher().knnMatch(own[1], first[1], k=2)
    pairs = np.array([(a.queryIdx, a.trainIdx) for a, b in nearest if a.distance < 0.75 * b.distance]).reshape(-1, 2)
    if len(pairs) < _MIN_MATCHES:
        return None
    here, there = own[0][pairs[:, 0]], first[0][pairs[:, 1]]
    # Each cell has one vote, or a finely patterned subject would outvote a plain room.
    cells = (here / size * _GRID).astype(int) @ [1, _GRID]
    voters = np.unique((here / size * 3 * _GRID).astype(int) @ [1, 3 * _GRID], return_index=True)[1]
    rim = voters[(np.abs(here[voters] / size - 0.5) > 0.25).any(axis=1)]
    warp = cv2.findHomography(here[rim], there[rim], cv2.RANSAC, _PIXELS, maxIters=300)[0] if len(rim) >= 8 else None
    if warp is None:
        return None
    misses = np.linalg.norm(cv2.perspectiveTransform(here[None], warp)[0] - there, axis=1)
    corners = cv2.perspectiveTransform(np.array([[[0.0, 0], [1, 0], [1, 1], [0, 1]]]) * size, warp)[0]
    sides = np.linalg.norm(corners - np.roll(corners, 1, axis=0), axis=1) / np.tile(size[::-1], 2)
    is_wide = len(set(cells[misses < _PIXELS])) >= _BACKGROUND_CELLS * _GRID**2
    if not is_wide or np.ptp(np.log(sides)) > _MOST_SQUEEZE:
        return None
    places = np.stack([here, there])[:, misses > _PIXELS]
    return warp, int(find_inliers(places, np.zeros(places.shape[1], bool)).sum())


def _is_turn(run: Sequence[Frame]) -> bool:
    if len(run) < _FEWEST or (moved := [frame.moved for frame in run[1:]])[0] < _MIN_MATCHES / 2:
        return False
    is_fixed = all(np.abs(frame.to_first[:2, 2]).max() < _PIXELS for frame in run)
    return is_fixed or (len(run) >= 2 * _FEWEST and min(moved) < _TURNED_AWAY * max(moved))


def cut_out(run: Sequence[Frame], pictures: Sequence[Picture]) -> Iterator[Region]:
    """Outline the subject in each photo. Colours decide within what changes, and are learned from several photos."""
    labels = [_labels(run, pictures, place) for place in range(len(run))]
    sample, models = evenly_spread(len(run), _COMPARED), (np.zeros((1, 65)), np.zeros((1, 65)))
    pooled, pooled_labels = (np.vstack([images[place][::3, ::3] for place in sample]) for images in (pictures, labels))
    if min((pooled_labels % 2 == side).sum() for side in (0, 1)) < 100:
        yield from (own % 2 == 1 for own in labels)
        return
    cv2.setRNGSeed(0)
    cv2.grabCut(pooled, pooled_labels, (0, 0, 0, 0), *models, 3, cv2.GC_INIT_WITH_MASK)
    for picture, own in zip(pictures, labels):
        cv2.grabCut(picture, own, (0, 0, 0, 0), *models, 1, cv2.GC_EVAL_FREEZE_MODEL)
        side = max(own.shape) // 60
        subject = _largest(_morphed(own % 2 == 1, cv2.MORPH_OPEN, side))
        # A small hole is a highlight, and a large one the gap in a handle.
        yield subject | (binary_fill_holes(subject) & ~_morphed(~subject, cv2.MORPH_OPEN, 3 * side))


def swept_cylinder(cameras: Float[ndarray, "photos 3"], points: Float[ndarray, "n 3"]) -> Float[ndarray, "rim 3"]:
    """Return the two rims of a cylinder that holds the points, about the axis of the cameras' ring."""
    middle = cameras.mean(axis=0)
    axes = np.linalg.svd(cameras - middle, full_matrices=False)[2]
    flat, local = (cameras - middle) @ axes[:2].T, (points - middle) @ axes.T
    centre = np.linalg.lstsq(np.insert(2 * flat, 2, 1, axis=1), np.square(flat).sum(axis=1), rcond=None)[0][:2]
    radius = 1.03 * np.percentile(np.linalg.norm(local[:, :2] - centre, axis=1), 99.5)
    low, high = np.percentile(local[:, 2], (0.5, 99.5))
    # The end near the cameras is the top, where a dark or shiny subject may have no points.
    margins = (high - low) * np.where(abs(low) < abs(high), (0.5, 0.03), (0.03, 0.5))
    angles = np.linspace(0, 2 * np.pi, 48)
    ring = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.vstack([np.insert(ring, 2, end, axis=1) for end in (low - margins[0], high + margins[1])]) @ axes + middle


def _labels(run: Sequence[Frame], pictures: Sequence[Picture], place: int) -> UInt8[ndarray, "h w"]:
    """Label one photo for GrabCut. The middle of the subject may never change, so what changes is filled in."""
    picture, size = pictures[place], pictures[place].shape[1::-1]
    own, (changes, covers) = cv2.GaussianBlur(picture, (0, 0), 1.5), np.zeros((2, *size[::-1]), int)
    for other in evenly_spread(len(run), _COMPARED):
        warp = np.linalg.solve(run[place].to_first, run[other].to_first)
        covered = cv2.warpPerspective(np.ones(size[::-1], np.uint8), warp, size, flags=cv2.INTER_NEAREST) > 0
        theirs = cv2.warpPerspective(pictures[other], warp, size, borderMode=cv2.BORDER_REPLICATE)
        theirs = cv2.GaussianBlur(theirs, (0, 0), 1.5)
        # The light flickers from photo to photo.
        gains = np.median((own[::8, ::8] + 10.0) / (theirs[::8, ::8] + 10.0), axis=(0, 1))
        theirs = cv2.transform(theirs, np.diag(gains))
        low, high = cv2.erode(theirs, _SLACK), cv2.dilate(theirs, _SLACK)
        differences = reduce(cv2.max, cv2.split(cv2.max(cv2.subtract(low, own), cv2.subtract(own, high))))
        changes, covers = changes + (covered & (differences > _CHANGE)), covers + covered
    side = max(size) // 60
    changing = _morphed(changes > np.maximum(0.3 * covers, 1), cv2.MORPH_OPEN, side // 2)
    swept = binary_fill_holes(_largest(_morphed(changing, cv2.MORPH_CLOSE, 3 * side)))
    if not swept.any():
        return np.full(swept.shape, cv2.GC_PR_BGD, np.uint8)
    hull = cv2.fillConvexPoly(
        np.zeros(swept.shape, np.uint8), cv2.convexHull(cv2.findNonZero(swept * np.uint8(1))), (1,)
    )
    labels = np.where(_morphed(hull > 0, cv2.MORPH_DILATE, 6 * side), cv2.GC_PR_BGD, cv2.GC_BGD).astype(np.uint8)
    labels[swept] = cv2.GC_PR_FGD
    return labels


def _morphed(region: Region, operation: int, side: int) -> Region:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side | 1, side | 1))
    return cv2.morphologyEx(region.astype(np.uint8), operation, disc) > 0


def _largest(region: Region) -> Region:
    labels = cv2.connectedComponents(region.astype(np.uint8))[1]
    return region & (labels == np.bincount(labels[region], minlength=1).argmax())
