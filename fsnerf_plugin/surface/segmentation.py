"""Outlines for photos that have none, from the colours of the subject and of its surroundings in each.

Where only one or two photos show a part, a model may paint it on the table behind it. Outlines still give its shape.
"""

from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy import ndimage
from scipy.spatial import KDTree

from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.surface.ground import heights_above
from fsnerf_plugin.surface.observations import Observation, resampled
from fsnerf_plugin.surface.region import Region

# Of L, a and b. Shade changes the first much more than the others.
_BIN_WIDTHS, _BIN_BLUR = (16, 3, 3), (2, 1, 1)
_ALIKE, _UNLIKE = 0.6, 0.15
# As shares of the subject's size in the photo.
_HULL_MARGIN, _CRACKS = 0.05, 0.03


def with_guessed_outlines(observations: list[Observation], region: Region) -> list[Observation]:
    surface, extent = KDTree(region.points), region.extent()
    return [_outlined(one, region, surface, extent) for one in observations]


def _outlined(observation: Observation, region: Region, surface: KDTree, extent: Float[ndarray, "n 3"]) -> Observation:
    drawn, view, seen = observation.drawn, observation.drawn.view, observation.drawn.view.project(extent)
    if seen.depths.min() <= 0:
        return observation
    size = min(float(np.ptp(seen.pixels, axis=0).max()), max(view.size))
    hull = np.zeros(drawn.depths.shape, np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(seen.pixels.clip(-1e5, 1e5).astype(np.int32)), (1,))
    around = cv2.dilate(hull, disc(_HULL_MARGIN * size)) == 0
    points = view.unproject(view.pixel_centres(), np.where(drawn.confirmed, drawn.depths, 0))
    on_subject = drawn.confirmed & ~around
    on_subject[on_subject] = np.isfinite(
        surface.query(points[on_subject], distance_upper_bound=region.clearance / 2)[0]
    )
    if region.ground is not None:
        on_subject &= heights_above(region.ground, points) > region.clearance
    if min(on_subject.sum(), around.sum()) < 100:
        return observation

    # Each round learns the colours of the creases between what the last one found.
    alike = on_subject
    for _ in range(3):
        similarity = _similarity(view, on_subject | (alike & ~around), around)
        alike = cv2.morphologyEx((similarity > _ALIKE).astype(np.uint8), cv2.MORPH_CLOSE, disc(_CRACKS * size)) > 0
    # What stands in front of the subject says nothing about it.
    may_hide = drawn.confirmed & (drawn.depths < seen.depths.min())
    unlike = cv2.morphologyEx((similarity < _UNLIKE).astype(np.uint8), cv2.MORPH_OPEN, disc(_CRACKS * size)) > 0
    unlike &= ~alike & ~may_hide & view.solid()
    unlike &= ~(ndimage.binary_erosion(on_subject, iterations=2))
    # A patch amid the subject is a mark on it, unless the model finds a gap there too.
    patches, count = ndimage.label(unlike)
    is_gap = np.bincount(patches[drawn.confirmed & ~on_subject], minlength=count + 1) > 0.3 * np.bincount(
        patches.ravel()
    )
    is_gap[patches[around]] = True
    clear = resampled(unlike & is_gap[patches], view, observation.photo)
    return Observation(
        observation.photo,
        replace(drawn, confirmed=drawn.confirmed & (on_subject | ~alike)),
        clear if observation.clear is None else clear | observation.clear,
    )


def _similarity(view: View, subject: Bool[ndarray, "h w"], around: Bool[ndarray, "h w"]) -> Float[ndarray, "h w"]:
    """Score colours: 1 if only the subject has one, 0 if only its surroundings do, and a half if neither does."""
    shape = tuple(255 // width + 1 for width in _BIN_WIDTHS)
    lab = cv2.cvtColor(cv2.blur(view.rgb, (3, 3)), cv2.COLOR_RGB2Lab)
    bins = np.ravel_multi_index(tuple(np.moveaxis(lab // _BIN_WIDTHS, -1, 0)), shape)
    counts = (
        np.bincount(bins[part], minlength=np.prod(shape)).reshape(shape) / part.sum() for part in (subject, around)
    )
    own, other = (ndimage.gaussian_filter(count, _BIN_BLUR).ravel()[bins] + 1e-5 for count in counts)
    return cv2.GaussianBlur(own / (own + other), (0, 0), 1)


def disc(diameter: float) -> ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(diameter) | 1,) * 2)
