"""The colour of any point of a mesh, blended from the photos that show it best."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import grid_sample

from fsnerf_plugin.geometry.exposure import log_gains
from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.observations import Observation, resampled

Colors = Float[ndarray, "n 3"]

# A photo's weight goes with its pixels on a piece of surface, to this power. Less would blur, and more show seams.
_SHARPNESS = 3
# It fades over this many pixels of its small depth map, towards an outline or the frame.
_FEATHER = 4
# In those pixels too: a surface this far behind the one that a photo shows is hidden from it.
_HIDDEN = 6
# Against 1 for a usual photo seen head on: the weight of the colours nearby, which is all that unseen parts have.
_GUESS_WEIGHT = 2e-3
_SAMPLES, _NEIGHBOURS = 8000, 24


class Source(NamedTuple):
    photo: View
    depths: Float[Tensor, "1 1 h w"]
    weights: Float[Tensor, "1 1 h w"]
    tolerance: float
    """As a share of the depth."""


class Painter:
    def __init__(self, mesh: Mesh, observations: Sequence[Observation]) -> None:
        distances = [
            np.median(np.linalg.norm(mesh.vertices[::16] - one.photo.position, axis=1)) for one in observations
        ]
        self.pixel = float(np.median([distance / one.photo.focal for distance, one in zip(distances, observations)]))
        """The width of a usual photo's pixel on the mesh."""
        self._sources = [_source(mesh, one, self.pixel) for one in observations]
        points = mesh.vertices[:: len(mesh.vertices) // _SAMPLES + 1]
        colors, weights = np.zeros((len(observations), len(points), 3)), np.zeros((len(observations), len(points), 1))
        for index, source in enumerate(self._sources):
            rows, colors[index, rows], weights[index, rows] = _shown(source, points)
        # The photos are already divided by any gains that the run learned, so this fits what is left.
        maps = [replace(one.drawn, depths=np.where(one.drawn.confirmed, one.drawn.depths, 0)) for one in observations]
        self._gains = np.exp(log_gains([one.photo for one in observations], dict(enumerate(maps))))[:, None]
        totals = weights.sum(axis=0)
        seen = totals[:, 0] >= min(10 * _GUESS_WEIGHT, np.percentile(totals, 90))
        self._seen = KDTree(points[seen])
        self._seen_colors = ((colors / self._gains * weights).sum(axis=0) / totals.clip(min=1e-30))[seen]

    def nearby_colors(self, points: Float[ndarray, "n 3"]) -> Colors:
        """Blur the colours that were seen near each point."""
        distances, rows = self._seen.query(points, np.arange(min(_NEIGHBOURS, self._seen.n)) + 1)
        weights = 1.001 - distances / distances[:, -1:].clip(min=1e-30)
        return np.einsum("nk,nkc->nc", weights / weights.sum(axis=1, keepdims=True), self._seen_colors[rows])

    def colors(self, points: Float[ndarray, "n 3"], nearby: Colors | None = None) -> Colors:
        """Blend colours from 0 to 1, in the photos' mean exposure. `nearby` saves the work of `nearby_colors`."""
        sums = _GUESS_WEIGHT * (self.nearby_colors(points) if nearby is None else nearby).astype(np.float32)
        totals, points = np.full((len(points), 1), _GUESS_WEIGHT, np.float32), points.astype(np.float32)
        for source, gains in zip(self._sources, self._gains.astype(np.float32)):
            rows, colors, weights = _shown(source, points)
            sums[rows] += colors / gains * weights
            totals[rows] += weights
        return (sums / totals).clip(0, 1)


def _source(mesh: Mesh, observation: Observation, usual_pixel: float) -> Source:
    view, photo = observation.drawn.view, observation.photo
    rays = view.unproject(view.pixel_centres(), np.ones(view.size[::-1])) - view.position
    hits = mesh.cast(view.position, rays)
    shown = np.isfinite(hits["t_hit"]) & view.solid()
    depths = np.where(shown, hits["t_hit"], 0)
    if observation.clear is not None:
        shown &= ~resampled(observation.clear, photo, view)
    normals = cv2.GaussianBlur(hits["primitive_normals"], (0, 0), 2)
    facing = (-(normals * rays).sum(axis=2) / np.linalg.norm(rays, axis=2)).clip(min=0)
    tolerance = _HIDDEN / view.focal
    is_edge = cv2.morphologyEx(depths, cv2.MORPH_GRADIENT, np.ones((2, 2))) > 2 * tolerance * depths
    inner = cv2.distanceTransform(np.pad(shown & ~is_edge, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    density = facing * (usual_pixel * photo.focal / np.where(shown, depths, np.inf)).clip(max=2)
    weights = density**_SHARPNESS * (inner / _FEATHER).clip(max=1) ** 2
    images = [torch.from_numpy(image).float()[None, None] for image in (depths, weights)]
    return Source(photo, images[0], images[1], tolerance)


def _shown(
    source: Source, points: Float[ndarray, "n 3"]
) -> tuple[Int[ndarray, " shown"], Colors, Float[ndarray, "shown 1"]]:
    """Return the rows of the points that a photo shows, their colours in it, and its weights for them."""
    photo = source.photo
    to_frame = np.array([[2 / photo.size[0], 0, -1], [0, 2 / photo.size[1], -1], [0, 0, 1]]) @ photo.projection[:3]
    matrix = torch.from_numpy(to_frame).float()
    scaled = torch.addmm(matrix[:, 3:], matrix[:, :3], torch.from_numpy(points).float().T)
    places = (scaled[:2] / scaled[2].clamp(min=1e-9)).T.contiguous()[None, None]
    depths = grid_sample(source.depths, places, "nearest", align_corners=False).view(-1)
    rows = ((scaled[2] - depths).abs() < source.tolerance * depths).nonzero()[:, 0]
    image, places = torch.from_numpy(photo.rgb).permute(2, 0, 1)[None] / 255, places[:, :, rows]
    colors, weights = (
        grid_sample(one, places, "bilinear", "border", False)[0, :, 0].T for one in (image, source.weights)
    )
    return rows.numpy(), colors.numpy(), weights.numpy()
