"""Where photos show that the subject is not: outside their masks or alpha, or on a plain backdrop."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from jaxtyping import Bool, Float, Shaped
from numpy import ndarray

from fsnerf_plugin.geometry.hull import has_outlines
from fsnerf_plugin.surface.observations import Observation, resampled

# In levels of 255, in any channel.
_BACKDROP_TOLERANCE = 12
# A backdrop has at least this share of the border of the median photo.
_LEAST_OF_BORDER = 0.4
_LEAST_PATCH = 2e-4


def are_cut_out(observations: Sequence[Observation]) -> bool:
    return has_outlines([one.photo for one in observations])


def with_outlines(observations: Sequence[Observation]) -> list[Observation]:
    """Fill in `clear` if the photos have outlines or a plain backdrop. No depth is confirmed there."""
    if are_cut_out(observations):
        return [_cleared(one, ~one.photo.solid()) for one in observations]
    colors, shares = zip(*(_commonest(_border(one.drawn.view.rgb)) for one in observations))
    if np.median(shares) < _LEAST_OF_BORDER:
        return list(observations)
    usual = np.median(colors, axis=0)
    # Exposure differs between photos, but one whose border shows something else altogether is overruled.
    colors = tuple(color if np.abs(color - usual).max() < 3 * _BACKDROP_TOLERANCE else usual for color in colors)
    return [_cleared(one, _backdrop(one, color)) for one, color in zip(observations, colors)]


def _cleared(observation: Observation, clear: Bool[ndarray, "h w"]) -> Observation:
    drawn = observation.drawn
    confirmed = drawn.confirmed & ~resampled(clear, observation.photo, drawn.view)
    return replace(observation, clear=clear, drawn=replace(drawn, confirmed=confirmed))


def _border(image: Shaped[ndarray, "h w *channels"]) -> Shaped[ndarray, "n *channels"]:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _commonest(colors: Shaped[ndarray, "n 3"]) -> tuple[Float[ndarray, "3"], float]:
    """Return the colour that most others are like, and their share."""
    colors = colors[:: len(colors) // 256 + 1].astype(int)
    alike = np.abs(colors[:, None] - colors).max(axis=2) <= _BACKDROP_TOLERANCE / 2
    best = alike[alike.sum(axis=1).argmax()]
    return colors[best].mean(axis=0), float(best.mean())


def _backdrop(observation: Observation, color: Float[ndarray, "3"]) -> Bool[ndarray, "h w"]:
    """Find patches of that colour, but not those on a surface which the photos agree on and the border lacks."""
    photo, drawn = observation.photo, observation.drawn
    plain = (np.abs(cv2.blur(photo.rgb, (3, 3)) - color.astype(np.float32)) <= _BACKDROP_TOLERANCE).all(axis=2)
    count, labels = cv2.connectedComponents((plain & photo.solid()).astype(np.uint8), connectivity=4)
    areas = np.bincount(labels.ravel(), minlength=count)
    confirmed = np.bincount(labels.ravel(), resampled(drawn.confirmed, drawn.view, photo).ravel(), count)
    is_backdrop = (confirmed < 0.7 * areas) | np.isin(np.arange(count), _border(labels))
    is_backdrop &= areas > _LEAST_PATCH * labels.size
    is_backdrop[0] = False
    return is_backdrop[labels]
