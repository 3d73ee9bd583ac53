"""Finds what stays fixed in the frame while the scene moves: bars, strips, logos and stamps."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray
from scipy.ndimage import binary_fill_holes

Region = Bool[ndarray, "h w"]
Picture = UInt8[ndarray, "h w 3"]

# In levels of 255: what noise and JPEG change, and Sobel's response to the faintest edge.
_NOISE, _EDGE = 9, 20
# Of the pictures, the share in which a fixed pixel is as usual.
_MOSTLY = 0.8
# Of a bar's pixels, the share that is fixed, and by how much that falls within a few rows where the bar ends.
_BAR, _BAR_FALL, _FEW_ROWS = 0.6, 0.55, 4
_BLANK = 3
_GRID = 8
# Fixed corners in this share of the grid's cells are more than logos and stamps.
_BACKGROUND_CELLS = 0.2


class Stack:
    """Pictures of one size."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self._greys = np.stack([cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in pictures])

    @cached_property
    def still(self) -> Region:
        usual = _median(self._greys)
        return np.mean([cv2.absdiff(grey, usual) <= _NOISE for grey in self._greys], axis=0) >= _MOSTLY

    def inside_bars(self) -> tuple[float, float, float, float]:
        """Return the left, top, right and bottom of what is not a bar, as shares of the width and the height."""
        # Some apps fill the bars with a blurred copy of the picture.
        blank = np.mean([np.abs(cv2.Laplacian(grey, cv2.CV_16S)) <= _BLANK for grey in self._greys], axis=0) >= _MOSTLY
        (left, right), (top, bottom) = (_between_bars((self.still | blank).mean(axis=axis)) for axis in (0, 1))
        return left, top, right, bottom

    @cached_property
    def fixed_marks(self) -> tuple[Region, Region]:
        """Find the edges that stay put, and of those the corners. An edge alone can slide along itself."""
        slopes = np.stack([np.stack(cv2.spatialGradient(grey)) for grey in self._greys])
        usual = _median(slopes).astype(np.float32)
        strength = np.hypot(*usual)
        # Few pictures agree by chance, so they must agree more closely. That leaves out logos that are see-through.
        tolerance = min(0.05 * len(slopes), 0.5)
        kept = np.mean([np.hypot(*(own - usual)) < tolerance * strength for own in slopes], axis=0) >= _MOSTLY
        edges = kept & (strength > _EDGE)
        x, y = usual * edges / np.maximum(strength, 1)
        xx, xy, yy = (cv2.boxFilter(product, -1, (9, 9), normalize=False) for product in (x * x, x * y, y * y))
        return edges, edges & ((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy) > 5)

    @property
    def is_of_one_view(self) -> bool:
        """Whether the camera stood still, so that nothing tells a logo from the scene."""
        cells = cv2.resize(self.fixed_marks[1].astype(np.float32), (_GRID, _GRID), interpolation=cv2.INTER_AREA)
        return bool((cells > 0).mean() >= _BACKGROUND_CELLS and self.still.mean() > 0.3)

    def overlay(self) -> Region:
        """Outline logos and stamps. The wide margin takes in the digits that change."""
        edges, corners = self.fixed_marks
        side = max(max(edges.shape) // 50, 3)
        count, labels = cv2.connectedComponents(cv2.dilate(edges.astype(np.uint8), np.ones((side, 2 * side), np.uint8)))
        marked = np.bincount(labels[corners], minlength=count) >= 2 * side
        return binary_fill_holes(marked[labels] & (labels > 0))


def _median(values: ndarray) -> ndarray:
    return np.partition(values, len(values) // 2, axis=0)[len(values) // 2]


def _between_bars(shares: Float[ndarray, " rows"]) -> tuple[float, float]:
    """Find where a bar ends on each side. Sky and plain backdrops are still too, but they do not end in a line."""
    if shares.min() >= _BAR or len(shares) <= 2 * _FEW_ROWS:
        return 0.0, 1.0
    widths = []
    for side in (shares, shares[::-1]):
        # Lines of text may break a strip up, so it is judged by its mean so far.
        so_far = np.cumsum(side) / np.arange(1, len(side) + 1)
        falls = (side[:-_FEW_ROWS] - side[_FEW_ROWS:]) * (so_far[:-_FEW_ROWS] >= _BAR) * (side[:-_FEW_ROWS] > 0.9)
        ends = [
            end for end in np.flatnonzero(falls > _BAR_FALL) if side[end + _FEW_ROWS :][: len(side) // 10].max() < 0.9
        ]
        widths.append((ends[0] + int(np.argmax(side[ends[0] :] < 0.9)) + 1) / len(side) if ends else 0.0)
    return (widths[0], 1 - widths[1]) if sum(widths) < 0.85 else (0.0, 1.0)
