"""How far the view has moved by each frame of a video, and how sharp the frame is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import av
import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

_SHARPNESS_SIDE = 640
_MIN_SECONDS_APART = 1 / 40
# Movement is measured from an anchor frame until it is this large, so that a trembling hand adds up to nothing.
_STRIDE = 0.04
# Circling a subject hardly shifts the picture but changes it quickly, and turning the camera does the opposite.
_PARALLAX_WEIGHT = 4
_MIN_CORNERS = 8
# A blurred or blocked frame loses the corners too, but they come back.
_SECONDS_LOST_IN_A_CUT = 0.55
# One that is this sharp, beside the last, lost them by a jump instead, as in a video of few frames a second.
_STILL_SHARP = 0.7
CUT_TRAVEL = 0.2
# In pixels. Before a fixed camera, only the corners that move tell of the subject.
_STILL = 0.5

Grey = UInt8[ndarray, "height width"]
Corners = Float[ndarray, "corners 2"]


@dataclass(frozen=True)
class Moment:
    index: int
    seconds: float
    travel: float
    """Since the start, in long sides of the picture."""
    sharpness: float
    follows_cut: bool


def follow(frames: Iterable[tuple[float, av.VideoFrame]]) -> Iterator[Moment]:
    """Track the camera through the frames, leaving out those in which nothing can be tracked."""
    tracker, size, last_seconds, last = None, None, -np.inf, None
    for index, (seconds, frame) in enumerate(frames):
        if 0 < seconds - last_seconds < _MIN_SECONDS_APART:
            continue
        last_seconds = seconds
        scale = min(_SHARPNESS_SIDE / max(frame.width, frame.height), 1)
        size = size or (max(round(scale * frame.width), 2), max(round(scale * frame.height), 2))
        grey = np.asarray(frame.reformat(*size, "gray", interpolation="AREA").to_ndarray(), np.uint8)
        small = cv2.pyrDown(grey) if max(size) > _SHARPNESS_SIDE // 2 else grey

        is_cut, sharpness = False, float(np.square(cv2.Laplacian(grey, cv2.CV_32F)).mean())
        if tracker is None or not tracker.advance(small):
            if last and seconds - last.seconds < _SECONDS_LOST_IN_A_CUT and sharpness < _STILL_SHARP * last.sharpness:
                continue
            fresh = _Tracker(small, tracker.travel + CUT_TRAVEL if tracker else 0)
            if not fresh.has_corners:
                continue
            is_cut, tracker = tracker is not None, fresh
        yield (last := Moment(index, seconds, tracker.travel, sharpness, is_cut))


class _Tracker:
    _grey: Grey
    _corners: Corners
    _origins: Corners
    """Where those corners were in the anchor frame."""
    _anchor_travel: float
    _anchor_count: int

    def __init__(self, grey: Grey, travel: float) -> None:
        self.travel = travel
        self._anchor(grey)

    @property
    def has_corners(self) -> bool:
        return len(self._corners) >= _MIN_CORNERS

    def advance(self, grey: Grey) -> bool:
        """Track the corners into this frame. Return False, with nothing changed, if it does not follow the last."""
        moved, found = _flow(self._grey, grey, self._corners)
        back, found_back = _flow(grey, self._grey, moved)
        kept = found & found_back & (np.linalg.norm(back - self._corners, axis=1) < 1)
        if kept.sum() < max(_MIN_CORNERS, 0.25 * len(kept)):
            return False
        self._grey, self._corners, self._origins = grey, moved[kept], self._origins[kept]
        shift, change = np.array(_movement(self._origins, self._corners)) / max(grey.shape)
        self.travel = max(self.travel, self._anchor_travel + shift + _PARALLAX_WEIGHT * change)
        if shift + _PARALLAX_WEIGHT * change > _STRIDE or len(self._corners) < self._anchor_count / 2:
            self._anchor(grey)
        return True

    def _anchor(self, grey: Grey) -> None:
        corners = cv2.goodFeaturesToTrack(grey, 150, 0.005, max(grey.shape) / 30)
        self._grey, self._anchor_travel = grey, self.travel
        self._origins = self._corners = np.zeros((0, 2), np.float32) if corners is None else corners[:, 0]
        self._anchor_count = len(self._corners)


def _flow(first: Grey, second: Grey, corners: Corners) -> tuple[Corners, ndarray]:
    if not len(corners):
        return corners, np.zeros(0, bool)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, corners.copy(), winSize=(15, 15), maxLevel=3)
    return moved, found[:, 0] > 0


def _movement(before: Corners, after: Corners) -> tuple[float, float]:
    """Return the corners' median motion, and the parallax that a similarity transform leaves, in pixels."""
    start, end = (corners[:, 0] + 1j * corners[:, 1] for corners in (before, after))
    moves = np.abs(end - start) > _STILL
    if max(_MIN_CORNERS, 0.15 * len(moves)) <= moves.sum() < len(moves) / 2:
        start, end = start[moves], end[moves]
    design = np.stack([start, np.ones_like(start)], axis=1)
    unexplained = end - design @ np.linalg.lstsq(design, end, rcond=None)[0]
    return float(np.median(np.abs(end - start))), float(np.median(np.abs(unexplained)))
