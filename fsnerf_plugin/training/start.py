"""From a dataset of training photos to the geometry that a fresh run starts with."""

from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.capture.features import detect, landmarks, neighbour_pairs
from fsnerf_plugin.geometry.estimate import estimate_geometry
from fsnerf_plugin.geometry.planning import spread_views
from fsnerf_plugin.geometry.records import Geometry, View
from fsnerf_plugin.geometry.stereo import MAX_MAPS
from fsnerf_plugin.scene.cameras import to_viewmat

_MIN_PARALLAX_IN_PIXELS = 2.0


def starting_geometry(dataset: PhotoDataset, start: Literal["photos", "random"], auto_exposure: bool) -> Geometry:
    views, metadata, cloud = training_views(dataset), dataset.metadata, None
    if start == "photos" and (positions := metadata.get("points3D_xyz")) is not None:
        colors = metadata.get("points3D_rgb")
        colors = np.full(positions.shape, 0.5) if colors is None or len(colors) != len(positions) else colors / 255
        cloud = np.asarray(positions, np.float64), np.asarray(colors, np.float64)
    return estimate_geometry(views, cloud, lambda: _landmarks(dataset, views), start, auto_exposure)


def training_views(dataset: PhotoDataset) -> list[View]:
    intrinsics, bounds = dataset.cameras.get_intrinsics_matrices().double(), dataset.metadata.get("depth_bounds")
    views = []
    for index, pose in enumerate(dataset.cameras.camera_to_worlds.double()):
        photo = dataset.photo(index)
        alpha, mask = (None if part is None else part.numpy() for part in (photo.alpha, photo.mask))
        rgb = photo.rgb.numpy()
        if mask is not None and mask.any():
            # Blurs reach across the edge of a mask, and must find nothing of what it hides.
            rgb = np.where(mask[..., None], rgb, rgb[mask].mean(axis=0).astype(np.uint8))
        near_far = None if bounds is None else (float(bounds[index][0]), float(bounds[index][1]))
        views.append(View(rgb, alpha, mask, intrinsics[index].numpy(), to_viewmat(pose).numpy(), near_far))
    return views


def _landmarks(dataset: PhotoDataset, views: list[View]) -> Float[ndarray, "n 3"]:
    """Features triangulated between neighbouring training photos."""
    poses = list(dataset.cameras.camera_to_worlds.double().numpy())
    pairs = sorted({pair for first in spread_views(views, MAX_MAPS) for pair in neighbour_pairs(poses, [first])})
    return landmarks(lambda i: detect(dataset.photo(i), dataset.sources[i]), poses, pairs, _MIN_PARALLAX_IN_PIXELS)
