"""How much brighter each photo is than the others, in each channel, where they show the same surface."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.linalg import null_space
from scipy.spatial.distance import pdist, squareform

from fsnerf_plugin.geometry.records import DepthMap, View

MAPS_PER_PHOTO = 3
POINTS_PER_MAP = 2000
MIN_SHARED_POINTS = 20
# Darker pixels are noise, and brighter ones may be clipped.
DARKEST, BRIGHTEST = 12, 248
# Towards no gain, as a share of one good pair's weight. It decides for photos that share nothing with the rest.
_RIDGE = 0.01
# Shine alone makes the gains of a locked exposure scatter by about this much.
NOISE = 0.02
# As a log likelihood ratio. Random gains reach it about one time in thirty.
MIN_EVIDENCE_OF_SMOOTHNESS = 2.0
# How far smooth light carries, in the usual gap between neighbouring photos.
LENGTHS_IN_GAPS = (2, 4, 8, 16, 32)
_VARIANCES = np.geomspace(0.003, 1, 30) ** 2


def log_gains(views: Sequence[View], maps: Mapping[int, DepthMap]) -> Float[ndarray, "photos 3"]:
    """Fit the log of each photo's gain over the scene. The mean is 0, so the scene has the photos' mean look."""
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


def abrupt_part(gains: Float[ndarray, "photos 3"], views: Sequence[View]) -> Float[ndarray, "photos 3"]:
    """Return the part of the gains that is neither noise nor light that changes smoothly with the viewpoint.

    Gains are modelled as a Gaussian process over the poses plus a jump for each photo. The likeliest such model splits
    them, unless jumps alone explain them nearly as well.
    """
    positions, headings = np.stack([view.position for view in views]), np.stack([view.viewmat[2, :3] for view in views])
    spread = np.sqrt(positions.var(axis=0).sum()) + 1e-30
    gaps = squareform(pdist(np.hstack([positions / spread * min(headings.std(axis=0).sum(), 1), headings])))
    usual_gap = np.median(np.sort(gaps, axis=1)[:, min(1, len(views) - 1)]) + 1e-9
    contrasts = null_space(np.ones((1, len(views))))
    jumps = _VARIANCES[:, None, None] + NOISE**2
    smooth = np.concatenate([[0.0], _VARIANCES])[None, :, None]
    fits = []
    for length in usual_gap * np.array(LENGTHS_IN_GAPS):
        scaled = np.sqrt(3) * gaps / length
        strengths, modes = np.linalg.eigh(contrasts.T @ ((1 + scaled) * np.exp(-scaled)) @ contrasts)
        modes, variances = contrasts @ modes, jumps + smooth * strengths
        amounts = modes.T @ gains
        likelihoods = -0.5 * (amounts.mean(axis=1) ** 2 / variances + np.log(variances)).sum(axis=2)
        likelihoods[:, 1:] -= MIN_EVIDENCE_OF_SMOOTHNESS
        best = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
        fits.append((likelihoods[best], modes @ (amounts * (_VARIANCES[best[0]] / variances[best])[:, None])))
    return max(fits, key=lambda fit: fit[0])[1]
