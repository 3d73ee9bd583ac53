"""From a dataset of training photos to the geometry that a fresh run starts with."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.capture.features import detect, landmarks, neighbour_pairs
from fsnerf_plugin.capture.hints import CLOUD_CURE, fault_of_cloud
from fsnerf_plugin.console import warn
from fsnerf_plugin.geometry.estimate import Cloud, estimate_geometry
from fsnerf_plugin.geometry.planning import spread_views
from fsnerf_plugin.geometry.records import Geometry, View
from fsnerf_plugin.geometry.stereo import MAX_MAPS
from fsnerf_plugin.scene.cameras import to_viewmat

_MIN_PARALLAX_IN_PIXELS = 2.0


def starting_geometry(dataset: PhotoDataset, start: Literal["photos", "random"], auto_exposure: bool) -> Geometry:
    views = training_views(dataset)
    find_landmarks = cache(lambda: _landmarks(dataset, views))
    cloud = _shipped_cloud(dataset, find_landmarks) if start == "photos" else None
    return estimate_geometry(views, cloud, find_landmarks, start, auto_exposure)


def _shipped_cloud(dataset: PhotoDataset, find_landmarks: Callable[[], Float[ndarray, "n 3"]]) -> Cloud | None:
    positions, colors = map(dataset.starting_points().get, ("points3D_xyz", "points3D_rgb"))
    if positions is None:
        return None
    positions = np.asarray(positions, np.float64)
    # fsnerf-data has checked its points already, before it fitted the world to them.
    if not dataset.is_from_fsnerf_data:
        poses = dataset.cameras.camera_to_worlds.double().numpy()
        cameras = [(pose, source.ideal) for pose, source in zip(poses, dataset.sources)]
        if fault := fault_of_cloud(positions[np.isfinite(positions).all(axis=1)], cameras, find_landmarks()):
            warn(f"the capture's points {fault}; going on without them. {CLOUD_CURE}")
            return None
    colors = np.full(positions.shape, 0.5) if colors is None or len(colors) != len(positions) else colors / 255
    return positions, np.asarray(colors, np.float64)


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
    """Triangulate keypoints between neighbouring training photos."""
    poses = list(dataset.cameras.camera_to_worlds.double().numpy())
    pairs = sorted({pair for first in spread_views(views, MAX_MAPS) for pair in neighbour_pairs(poses, [first])})
    return landmarks(lambda i: detect(dataset.photo(i), dataset.sources[i]), poses, pairs, _MIN_PARALLAX_IN_PIXELS)
