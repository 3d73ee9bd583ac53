"""Outlines that follow each photo's edges, by GrabCut (Rother et al. 2004), from a rough solid and matched depth."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from numpy import ndarray
from scipy import ndimage
from scipy.spatial import KDTree

from fsnerf_plugin.console import progress
from fsnerf_plugin.geometry.records import DepthMap
from fsnerf_plugin.surface.ground import heights_above
from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.observations import Observation, resampled
from fsnerf_plugin.surface.region import Region
from fsnerf_plugin.surface.segmentation import disc

# As shares of the subject's size in the photo: how far the outline may move, and how far matching fattens things.
_PLAY, _FATTENING = 0.14, 0.03
_ROUNDS = 2
_FEWEST_PIXELS = 100


def with_snapped_outlines(
    observations: Sequence[Observation], matched: Sequence[DepthMap], region: Region, rough: Mesh
) -> tuple[list[Observation], list[DepthMap]]:
    """Clear what lies outside the subject's outlines, and distrust a match that sees through the subject."""
    surface, pairs = KDTree(region.points), progress(list(zip(observations, matched)), "finding the outlines")
    cleared, trusted = zip(*(_snapped(one, own, region, surface, rough) for one, own in pairs))
    return list(cleared), list(trusted)


def _snapped(
    one: Observation, own: DepthMap, region: Region, surface: KDTree, rough: Mesh
) -> tuple[Observation, DepthMap]:
    view, guess = own.view, rough.depths(own.view)
    covered = np.isfinite(guess)
    drawn = resampled(np.where(one.drawn.confirmed, one.drawn.depths, np.nan), one.drawn.view, view)
    depths = np.where(own.confirmed, own.depths, drawn)
    points, on_subject = view.unproject(view.pixel_centres(), np.nan_to_num(depths)), np.isfinite(depths)
    on_subject[on_subject] = np.isfinite(surface.query(points[on_subject], distance_upper_bound=region.clearance)[0])
    beyond = ~on_subject & (depths > np.where(covered, guess, 0))
    if region.ground is not None:
        # This takes in what a glossy top mirrors, which seems to lie below it.
        beyond |= np.isfinite(depths) & (heights_above(region.ground, points) < region.clearance / 2)
    on_subject &= ~beyond
    likely = (covered & ~beyond) | on_subject
    if one.clear is not None:
        likely &= ~resampled(one.clear, one.photo, view)
    if min(likely.sum(), (~likely).sum()) < _FEWEST_PIXELS:
        return one, own
    inside = _grab_cut(view.rgb, likely, likely & on_subject & own.confirmed)
    # What stands in front of the subject says nothing about it, and neither does the photo beyond this window.
    may_hide = depths < np.where(covered, guess, guess.min()) - 2 * region.clearance
    clear = ~inside & ~may_hide & view.solid()
    clear[[0, -1]] = clear[:, [0, -1]] = False
    clear, wrong = resampled(clear, view, one.photo), inside & beyond
    trusted = replace(one.drawn, confirmed=one.drawn.confirmed & ~resampled(wrong, view, one.drawn.view))
    return (
        Observation(one.photo, trusted, clear if one.clear is None else clear | one.clear),
        replace(own, confirmed=own.confirmed & ~wrong),
    )


def _grab_cut(
    rgb: UInt8[ndarray, "h w 3"], likely: Bool[ndarray, "h w"], matched: Bool[ndarray, "h w"]
) -> Bool[ndarray, "h w"]:
    """Move the outline of `likely` onto edges. What was matched, or lies deep inside, stays."""
    size = float(np.ptp(np.argwhere(likely), axis=0).max())
    labels = np.where(likely, cv2.GC_PR_FGD, cv2.GC_PR_BGD).astype(np.uint8)
    labels[_eroded(~likely, _PLAY * size) & ~ndimage.binary_fill_holes(likely)] = cv2.GC_BGD
    labels[_eroded(matched, _FATTENING * size) | _eroded(likely, 2 * _PLAY * size)] = cv2.GC_FGD
    # It clusters the colours from a random start.
    cv2.setRNGSeed(0)
    cv2.grabCut(rgb, labels, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), _ROUNDS, cv2.GC_INIT_WITH_MASK)
    return (labels == cv2.GC_FGD) | (labels == cv2.GC_PR_FGD)


def _eroded(mask: Bool[ndarray, "h w"], diameter: float) -> Bool[ndarray, "h w"]:
    return cv2.erode(mask.astype(np.uint8), disc(diameter)) > 0
