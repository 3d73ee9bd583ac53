"""Features matched between photos, and what their poses make of them. Everything here is deterministic."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from fsnerf_plugin.capture.photos import Photo, PhotoSource, read_photo
from fsnerf_plugin.capture.records import FLIP_Y_AND_Z, Pose, first_least

LONG_SIDE = 480

MAX_FEATURES = 1000
MAX_PAIRS = 6
MIN_MATCHES = 12
_RATIO_TEST = 0.75
_TOLERANCE_IN_PIXELS = 4.0


@dataclass(frozen=True, eq=False)
class Features:
    rays: Float[ndarray, "features 3"]
    """Unit directions in the camera's OpenGL axes."""
    descriptors: Float[ndarray, "features 128"]
    pixel_angle: float

    def zoomed(self, factor: float) -> "Features":
        """Return them as a lens with `factor` times the focal length would have seen them."""
        rays = self.rays * [1, 1, factor]
        return Features(rays / np.linalg.norm(rays, axis=1, keepdims=True), self.descriptors, self.pixel_angle / factor)


@dataclass(frozen=True, eq=False)
class Matches:
    first: Float[ndarray, "matches 3"]
    second: Float[ndarray, "matches 3"]
    pixel_angle: float
    keypoints: Int[ndarray, "2 matches"]
    """Their rows in the two photos' `Features`."""

    def __len__(self) -> int:
        return len(self.first)


@dataclass(frozen=True, eq=False)
class Triangulation:
    points: Float[ndarray, "matches 3"]
    agrees: Bool[ndarray, "matches"]
    """Whether the two rays meet, in front of both cameras or at infinity."""
    parallax: Float[ndarray, "matches"]
    """The angle between the two rays, in pixels."""


def read_features(source: PhotoSource) -> Features:
    """Read a photo and detect its features at one size, whatever size the run trains at."""
    source = replace(source, lens=source.lens.shrunk(max(source.lens.size) / LONG_SIDE))
    return detect(read_photo(source), source)


def detect(photo: Photo, source: PhotoSource) -> Features:
    lens = source.ideal.shrunk(max(source.lens.size) / LONG_SIDE)
    grey = cv2.cvtColor(photo.rgb.numpy(), cv2.COLOR_RGB2GRAY)
    if photo.alpha is not None:
        grey = (grey * (photo.alpha.numpy() / 255)).astype(np.uint8)
    if photo.mask is not None:
        grey = grey * photo.mask.numpy()
    grey = cv2.resize(grey, lens.size, interpolation=cv2.INTER_AREA if lens.width < grey.shape[1] else cv2.INTER_CUBIC)
    sift = cv2.SIFT.create(contrastThreshold=0.02)
    keypoints, descriptors = sift.detectAndCompute(grey, None)  # type: ignore[call-overload]
    # OpenCV's own order depends on its threads.
    order = sorted(range(len(keypoints)), key=lambda i: (-keypoints[i].response, keypoints[i].pt, keypoints[i].angle))
    order = order[:MAX_FEATURES]
    u, v = np.array([keypoints[i].pt for i in order]).reshape(-1, 2).T + 0.5
    rays = lens.to_rays(u, v) * FLIP_Y_AND_Z
    descriptors = descriptors[order] if order else np.zeros((0, 128), np.float32)
    return Features(rays / np.linalg.norm(rays, axis=1, keepdims=True), descriptors, 1 / lens.fx)


def match(first: Features, second: Features) -> Matches:
    """Return the matches that are inliers of some essential matrix, whether or not it is that of the stated poses."""
    pixel_angle = max(first.pixel_angle, second.pixel_angle)
    nothing = Matches(np.zeros((0, 3)), np.zeros((0, 3)), pixel_angle, np.zeros((2, 0), int))
    if min(len(first.rays), len(second.rays)) < MIN_MATCHES:
        return nothing
    keypoints = _distinct_matches(first.descriptors, second.descriptors)
    if keypoints.shape[1] < MIN_MATCHES:
        return nothing
    rays = first.rays[keypoints[0]], second.rays[keypoints[1]]
    on_plane = [ray[:, :2] / ray[:, 2:] for ray in rays]
    _, inliers = cv2.findEssentialMat(on_plane[0], on_plane[1], np.eye(3), cv2.RANSAC, 0.99, 1.5 * pixel_angle, 200)
    if inliers is None or inliers.astype(bool).sum() < MIN_MATCHES:
        return nothing
    kept = inliers.ravel() > 0
    return Matches(rays[0][kept], rays[1][kept], pixel_angle, keypoints[:, kept])


def _distinct_matches(first: Float[ndarray, "m 128"], second: Float[ndarray, "n 128"]) -> Int[ndarray, "2 matches"]:
    """Apply Lowe's ratio test. A product of matrices is several times quicker than OpenCV's matcher."""
    gaps = first @ (-2 * second.T) + (second * second).sum(axis=1)
    rows, nearest, own = np.arange(len(first)), gaps.argmin(axis=1), (first * first).sum(axis=1)
    least = gaps[rows, nearest] + own
    gaps[rows, nearest] = np.inf
    passed = rows[least < _RATIO_TEST**2 * (gaps.min(axis=1) + own)]
    distinct = dict(zip(nearest[passed], passed))
    return np.array([list(distinct.values()), list(distinct)], int)


def triangulate(matches: Matches, first_pose: Pose, second_pose: Pose) -> Triangulation:
    first, second = matches.first @ first_pose[:, :3].T, matches.second @ second_pose[:, :3].T
    baseline = second_pose[:, 3] - first_pose[:, 3]
    cosine = (first * second).sum(axis=1)
    sine_squared = np.maximum(1 - cosine**2, 1e-18)
    along_first = (first @ baseline - cosine * (second @ baseline)) / sine_squared
    along_second = (cosine * (first @ baseline) - second @ baseline) / sine_squared
    on_first, on_second = along_first[:, None] * first, baseline + along_second[:, None] * second
    gap = np.linalg.norm(on_first - on_second, axis=1)
    meet = gap < _TOLERANCE_IN_PIXELS * matches.pixel_angle * np.minimum(along_first, along_second)
    parallax = np.arccos(np.clip(cosine, -1, 1)) / matches.pixel_angle
    return Triangulation(
        first_pose[:, 3] + (on_first + on_second) / 2, meet | (parallax < _TOLERANCE_IN_PIXELS), parallax
    )


def landmarks(
    features_of: Callable[[int], Features], poses: Sequence[Pose], pairs: Iterable[tuple[int, int]], min_parallax: float
) -> Float[ndarray, "points 3"]:
    """Triangulate the matches of these pairs that fit their poses and have over `min_parallax` pixels of parallax."""
    features, points = cache(features_of), [np.zeros((0, 3))]
    for i, j in pairs:
        found = triangulate(match(features(i), features(j)), poses[i], poses[j])
        points.append(found.points[found.agrees & (found.parallax > min_parallax)])
    return np.concatenate(points)


def neighbour_pairs(poses: Sequence[Pose], firsts: Sequence[int] | None = None) -> list[tuple[int, int]]:
    """Pair a few views, spread over `firsts` or over all, each with one that is near it but not on top of it."""
    positions, axes = np.stack(poses)[:, :, 3], np.stack(poses)[:, :, 2]
    radius = np.linalg.norm(positions - positions.mean(axis=0), axis=1).max() or 1.0
    firsts = range(len(poses)) if firsts is None else firsts
    pairs = set()
    for position in np.unique(np.linspace(0, len(firsts) - 1, MAX_PAIRS).round().astype(int)):
        first = firsts[position]
        apart = np.linalg.norm(positions - positions[first], axis=1) / radius
        cost = np.abs(apart - 0.3) + 2 * np.linalg.norm(axes - axes[first], axis=1) + 2 * (apart < 0.05)
        cost[first] = np.inf
        second = int(first_least(cost))
        pairs.add((min(first, second), max(first, second)))
    return sorted(pair for pair in pairs if pair[0] != pair[1])
