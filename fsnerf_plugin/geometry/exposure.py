"""How much brighter each photo is than the others, in each channel, where they show the same surface."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.geometry.records import DepthMap, View

MAPS_PER_PHOTO = 3
POINTS_PER_MAP = 2000
MIN_SHARED_POINTS = 20
# Darker pixels are noise, and brighter ones may be clipped.
DARKEST, BRIGHTEST = 12, 248
# Towards no gain, as a share of one good pair's weight. It decides for photos that share nothing with the rest.
_RIDGE = 0.01


def log_gains(views: Sequence[View], maps: Mapping[int, DepthMap]) -> Float[ndarray, "photos 3"]:
    """A photo shows the scene times e to this power. The mean is 0, so the scene has the photos' mean look."""
    samples = {}
    for index, own in maps.items():
        stride = int(own.confirmed.sum()) // POINTS_PER_MAP + 1
        samples[index] = (
            own.positions()[own.confirmed][::stride],
            cv2.blur(own.view.rgb, (3, 3))[own.confirmed][::stride],
        )
    pixels = max((own.depths.size for own in maps.values()), default=1)
    normal, sums = _RIDGE * np.eye(len(views)), np.zeros((len(views), 3))
    for index, view in enumerate(views):
        small = view.with_at_most(pixels)
        colors = cv2.blur(small.rgb, (3, 3)) * small.solid()[..., None]
        others = sorted(maps.keys() - {index}, key=lambda other: np.linalg.norm(views[other].position - view.position))
        for other in others[:MAPS_PER_PHOTO]:
            there = small.project(samples[other][0])
            pairs = np.stack([there.look_up(colors), samples[other][1]])[:, there.inside]
            pairs = pairs[:, ((pairs > DARKEST) & (pairs < BRIGHTEST)).all(axis=(0, 2))].astype(float)
            if pairs.shape[1] >= MIN_SHARED_POINTS:
                # The median passes over what is hidden or shiny, and the scatter tells how much of that there is.
                ratios = np.log(pairs[0] / pairs[1])
                ratio = np.median(ratios, axis=0)
                scatter = np.median(np.abs(ratios - ratio))
                weight = min(pairs.shape[1] / 300, 1) * min(0.05 / max(scatter, 1e-9), 1) ** 2
                normal[np.ix_([index, other], [index, other])] += weight * np.array([[1, -1], [-1, 1]])
                sums[[index, other]] += weight * np.stack([ratio, -ratio])
    return np.linalg.solve(normal, sums)
