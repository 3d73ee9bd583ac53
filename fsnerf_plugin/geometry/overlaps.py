"""Where each photo's pixels lie in its neighbours, by the depth that stereo confirmed."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Shaped
from numpy import ndarray
from scipy.ndimage import distance_transform_edt

from fsnerf_plugin.geometry.planning import nearest_views
from fsnerf_plugin.geometry.records import DepthMap, View

PIXELS = 16_000
MAPS_PER_PHOTO = 4
NEIGHBOURS, WIDEST_ANGLE = 16, np.radians(40)
# A point is hidden if it is this many times as far as the surface that the photo shows there.
_HIDDEN = 1.08
_SAME_SURFACE = 0.04


class Overlap(NamedTuple):
    places: Float[ndarray, "h w 2"]
    """In the other photo, as shares of its width and height."""
    seen: Bool[ndarray, "h w"]
    """Where nothing is in the way."""
    depths: Float[ndarray, "h w"]
    """From the other camera."""

    def warped(self, image: Shaped[ndarray, "rows columns ..."], size: tuple[int, int] | None = None) -> ndarray:
        """Return a picture from the other photo's camera as this one would see it, optionally at another size."""
        places = self.places if size is None else cv2.resize(self.places, size)
        pixels = cv2.transform(places, np.array([[image.shape[1], 0, -0.5], [0, image.shape[0], -0.5]]))
        interpolation = cv2.INTER_LINEAR if size is None else cv2.INTER_CUBIC
        return cv2.remap(image, pixels, None, interpolation, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


class Overlaps:
    """Works on small photos with evened exposure. Each gets its depth from the nearest maps."""

    def __init__(
        self, views: Sequence[View], maps: Mapping[int, DepthMap], log_gains: Float[ndarray, "photos 3"]
    ) -> None:
        self.views = [view.with_at_most(PIXELS).divided_by(np.exp(gains)) for view, gains in zip(views, log_gains)]
        self.nearest = nearest = nearest_views(views)
        clouds = {index: _confirmed_points(own) for index, own in maps.items()}
        self.depths, self.measured = zip(
            *(
                _depth(view, [clouds[i] for i in [index, *nearest[index]] if i in clouds][:MAPS_PER_PHOTO])
                for index, view in enumerate(self.views)
            )
        )
        self.alike = [self._alike(index, others[:NEIGHBOURS]) for index, others in enumerate(nearest)]
        self._limits = [
            _HIDDEN * cv2.dilate(depths, np.ones((3, 3), np.uint8)) * view.solid()
            for depths, view in zip(self.depths, self.views)
        ]

    def _alike(self, index: int, others: list[int]) -> list[int]:
        """Keep the photos that see this one's middle from about the same side. From farther round, light differs."""
        view = self.views[index]
        middle = view.unproject(np.array(view.size) / 2, np.array(np.median(self.depths[index]) + 1e-9))
        rays = np.array([self.views[i].position - middle for i in (index, *others)])
        cosines = rays[1:] @ rays[0] / (np.linalg.norm(rays[1:], axis=1) * np.linalg.norm(rays[0]) + 1e-30)
        return [other for other, cosine in zip(others, cosines) if cosine > np.cos(WIDEST_ANGLE)]

    def between(self, index: int, other: int, depths: Float[ndarray, "h w"] | None = None) -> Overlap:
        """Find one photo's pixels in another, at the scene's depth unless others are given."""
        view, source = self.views[index], self.views[other]
        matrix = (source.projection @ np.linalg.inv(view.projection))[:3] / np.array([*source.size, 1])[:, None]
        depths = self.depths[index] if depths is None else depths
        x, y, z = cv2.split(cv2.transform(cv2.merge([*(_centres(view.size) * depths), depths]), matrix))
        nearness = 1 / np.maximum(z, 1e-9)
        overlap = Overlap(cv2.merge([(x * nearness).clip(-1, 2), (y * nearness).clip(-1, 2)]), z > 0, z)
        inside = cv2.inRange(overlap.places, (0, 0), (1, 1)) > 0  # type: ignore[call-overload]
        return overlap._replace(seen=overlap.seen & inside & (z < overlap.warped(self._limits[other])))

    def on_same_surface(self, overlap: Overlap, other: int) -> Bool[ndarray, "h w"]:
        """Tell where stereo measured for the other photo the very surface that this one is taken to show."""
        surface = overlap.warped(self.depths[other] * self.measured[other])
        return overlap.seen & (np.abs(surface - overlap.depths) < _SAME_SURFACE * surface)


@lru_cache(maxsize=8)
def _centres(size: tuple[int, int]) -> Float[ndarray, "2 h w"]:
    return np.stack(np.meshgrid(*(np.arange(side, dtype=np.float32) + 0.5 for side in size)))


def _confirmed_points(own: DepthMap) -> Float[ndarray, "n 3"]:
    stride = max(int(np.sqrt(own.depths.size / PIXELS / 1.5)), 1)
    return own.positions()[::stride, ::stride][own.confirmed[::stride, ::stride]].astype(np.float32)


def _depth(view: View, clouds: Sequence[Float[ndarray, "n 3"]]) -> tuple[Float[ndarray, "h w"], Bool[ndarray, "h w"]]:
    """Draw each cloud's depth and take the median, the nearer of two. Also tell where there is one.

    A gap gets the depth that is next to it.
    """
    (width, height), matrix = view.size, view.projection[:3].astype(np.float32)
    layers = np.full((len(clouds), height * width), np.inf, np.float32)
    for layer, cloud in zip(layers, clouds):
        x, y, z = matrix[:, :3] @ cloud.T + matrix[:, 3:]
        inside = (x >= 0) & (x < width * z) & (y >= 0) & (y < height * z)
        x, y, z = x[inside], y[inside], z[inside]
        rows, columns = np.minimum((y / z).astype(int), height - 1), np.minimum((x / z).astype(int), width - 1)
        np.minimum.at(layer, rows * width + columns, z)
    layers.sort(axis=0)
    depths = np.take_along_axis(layers, (np.isfinite(layers).sum(axis=0, keepdims=True) - 1) // 2, 0)
    depths = depths.reshape(height, width)
    if not np.isfinite(depths).any():
        return np.zeros_like(depths), np.isfinite(depths)
    nearest = distance_transform_edt(np.isinf(depths), return_distances=False, return_indices=True)
    return cv2.medianBlur(depths[tuple(nearest)], 3), cv2.medianBlur(np.isfinite(depths).astype(np.uint8), 3) > 0
