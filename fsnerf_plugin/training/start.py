"""From a dataset of training photos to the geometry that a fresh run starts with."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.capture.corrections import Corrections
from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.capture.features import Features, detect, landmarks, neighbour_pairs
from fsnerf_plugin.capture.hints import CLOUD_CURE, fault_of_cloud
from fsnerf_plugin.console import warn
from fsnerf_plugin.geometry.estimate import Cloud, estimate_geometry
from fsnerf_plugin.geometry.overlaps import Overlaps
from fsnerf_plugin.geometry.planning import spread_views
from fsnerf_plugin.geometry.records import Geometry, View
from fsnerf_plugin.geometry.shake import find_shake
from fsnerf_plugin.geometry.stereo import MAX_MAPS, Stereo
from fsnerf_plugin.geometry.transients import find_transients
from fsnerf_plugin.scene.cameras import to_viewmat
from fsnerf_plugin.training.poses import corrected_cameras

_MIN_PARALLAX_IN_PIXELS = 2.0


class Cures(NamedTuple):
    """Which faults of a capture to look for."""

    exposure: bool = True
    poses: bool = True
    moving: bool = True
    shake: bool = True


def starting_geometry(dataset: PhotoDataset, start: Literal["photos", "random"], cures: Cures) -> Geometry:
    """Find the geometry, and give the dataset the corrections that turn up on the way."""
    views = training_views(dataset)
    features_of = cache(lambda index: detect(dataset.photo(index), dataset.sources[index]))
    if cures.poses and (cameras := corrected_cameras(views, _poses(dataset), features_of)):
        dataset.correct(Corrections(torch.from_numpy(cameras.poses).float(), cameras.zoom, cameras.sweeps))
        views = training_views(dataset)
    find_landmarks = cache(lambda: _landmarks(dataset, views, features_of))
    cloud = _shipped_cloud(dataset, find_landmarks) if start == "photos" else None
    mend = partial(_mended, dataset, views, cures) if cures.moving or cures.shake else None
    return estimate_geometry(views, cloud, find_landmarks, start, cures.exposure, mend)


def _poses(dataset: PhotoDataset) -> Float[ndarray, "photos 3 4"]:
    return dataset.cameras.camera_to_worlds.double().numpy()


def _mended(dataset: PhotoDataset, views: list[View], cures: Cures, stereo: Stereo) -> dict[int, View]:
    """Compare the photos through stereo's depth, correct the dataset, and return the views that this changes."""
    overlaps = Overlaps(views, *stereo)
    moved = find_transients(overlaps) if cures.moving else {}
    shaken = find_shake(views, overlaps, moved) if cures.shake else {}
    dataset.correct(
        replace(
            dataset.corrections,
            moved={index: torch.from_numpy(mask) for index, mask in moved.items()},
            kernels={index: (torch.from_numpy(one.kernel), one.size) for index, one in shaken.items()},
            blur_left={index: one.blur_left for index, one in shaken.items()},
        )
    )
    return {index: view for index, view in enumerate(training_views(dataset)) if index in moved or index in shaken}


def _shipped_cloud(dataset: PhotoDataset, find_landmarks: Callable[[], Float[ndarray, "n 3"]]) -> Cloud | None:
    positions, colors = map(dataset.starting_points().get, ("points3D_xyz", "points3D_rgb"))
    if positions is None:
        return None
    positions = np.asarray(positions, np.float64)
    # fsnerf-data has checked its points already, before it fitted the world to them.
    if not dataset.is_from_fsnerf_data:
        cameras = list(zip(_poses(dataset), dataset.lenses))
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


def _landmarks(
    dataset: PhotoDataset, views: list[View], features_of: Callable[[int], Features]
) -> Float[ndarray, "n 3"]:
    """Triangulate keypoints between neighbouring training photos."""
    poses, zoom = list(_poses(dataset)), dataset.corrections.zoom
    pairs = sorted({pair for first in spread_views(views, MAX_MAPS) for pair in neighbour_pairs(poses, [first])})
    return landmarks(lambda index: features_of(index).zoomed(zoom), poses, pairs, _MIN_PARALLAX_IN_PIXELS)
