"""What a run chooses about its capture, once: the split, the size, the rules of reading and the world."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from fsnerf_plugin.capture.features import landmarks, neighbour_pairs, read_features
from fsnerf_plugin.capture.flags import CaptureFlags
from fsnerf_plugin.capture.hints import CLOUD_CURE, fault_of_bounds, fault_of_cloud
from fsnerf_plugin.capture.images import read_header
from fsnerf_plugin.capture.layouts.finder import Finder
from fsnerf_plugin.capture.lens import Lens, same_shape
from fsnerf_plugin.capture.limits import check_training_pixels
from fsnerf_plugin.capture.orientation import posed_upright, source_of, up_in_camera
from fsnerf_plugin.capture.photos import PhotoSource, Reading
from fsnerf_plugin.capture.reading import choose_reading
from fsnerf_plugin.capture.records import Capture, ShippedCloud, Shot, some_of
from fsnerf_plugin.capture.split import choose_split
from fsnerf_plugin.capture.vertical import upright_rotation
from fsnerf_plugin.capture.world import Positions, fit_world
from fsnerf_plugin.console import say, warn
from fsnerf_plugin.errors import FsnerfError

Choices = dict[str, Any]

_MIN_PARALLAX_IN_PIXELS = 4.0
_MAX_PIXELS_WITHOUT_BUDGET = 200_000
_KINDS: dict[type, tuple[str, ...]] = {
    str: ("layout", "pose_file"),
    list: ("train", "held_out", "upright", "rotation", "centre"),
    Real: ("downscale_factor", "scale"),
    bool: ("shipped_points", "depth_bounds"),
    dict: ("reading",),
}


def choose(capture: Capture, config: CaptureFlags) -> tuple[Choices, ShippedCloud | None]:
    for warning in capture.warnings:
        warn(warning)
    train_names, held_out_names = choose_split(capture, config.num_views, config.train_on_all, config.train_photos)
    train, held_out = shots_named(capture, train_names), shots_named(capture, held_out_names)
    headers = {view.name: read_header(view.path) for view in train + held_out}
    upright = posed_upright(train, held_out, headers)
    sources = [source_of(view, headers[view.name], view.name in upright) for view in train]
    factor = config.downscale_factor or _factor_to_fit([source.lens for source in sources], config)
    check_training_pixels(sum(math.prod(source.lens.shrunk(factor).size) for source in sources), len(sources))
    _report_squeezed(train, sources)
    reading = _chosen_reading(sources, config)
    sources = [replace(source, reading=reading) for source in sources]
    ups = np.stack([up_in_camera(headers[view.name], view.name in upright) for view in train])
    # Shipped points have seen every photo, which would make a few-view result look better than it is.
    points = finite_points(capture.read_points()) if config.num_views is None and not config.train_photos else None
    find_landmarks = cache(lambda: _landmarks(train, sources))
    bounds, points = _checked_hints(capture, train, sources, points, find_landmarks)
    poses = np.stack([shot.pose for shot in train])
    rotation = upright_rotation(poses, ups, config.up, capture.orientation)
    world = fit_world(
        poses,
        [source.ideal for source in sources],
        rotation,
        bounds,
        None if points is None else points.xyz,
        find_landmarks,
    )
    choices = {
        "layout": capture.layout,
        "pose_file": Finder(capture.root).name_of(capture.pose_file),
        "train": list(train_names),
        "held_out": list(held_out_names),
        "upright": upright,
        "reading": asdict(reading),
        "downscale_factor": factor,
        "shipped_points": points is not None,
        "depth_bounds": bounds is not None,
        "rotation": world.rotation.tolist(),
        "centre": world.centre.tolist(),
        "scale": world.scale,
        "kind": capture.kind,
        "in_metres": capture.in_metres,
    }
    return choices, points


def check_stored(choices: Choices) -> None:
    for kind, names in _KINDS.items():
        if damaged := [name for name in names if not isinstance(choices.get(name), kind)]:
            raise FsnerfError(
                f"config.yml has a damaged choices.{damaged[0]}. The choices are not for editing: restore the file, "
                "or train a new run."
            )


def _chosen_reading(sources: list[PhotoSource], config: CaptureFlags) -> Reading:
    reading = choose_reading(sources) if config.reading is None else Reading(**config.reading)
    if config.transparency == "auto":
        return reading
    return replace(reading, transparent_is_unknown=config.transparency == "unknown")


def _report_squeezed(shots: list[Shot], sources: list[PhotoSource]) -> None:
    for shot, source in zip(shots, sources):
        if (posed := shot.calibration.size) and not same_shape(posed, source.lens.size):
            say(
                f"{shot.path} is {source.lens.width}x{source.lens.height} and was posed at {posed[0]:g}x{posed[1]:g}. "
                "Such photos are taken as squeezed; if they were cropped, use those that were posed."
            )
            return


def _landmarks(shots: list[Shot], sources: list[PhotoSource]) -> Positions:
    poses = [shot.pose for shot in shots]
    return landmarks(lambda i: read_features(sources[i]), poses, neighbour_pairs(poses), _MIN_PARALLAX_IN_PIXELS)


def _checked_hints(
    capture: Capture,
    shots: list[Shot],
    sources: list[PhotoSource],
    cloud: ShippedCloud | None,
    find_landmarks: Callable[[], Positions],
) -> tuple[list[tuple[float, float]] | None, ShippedCloud | None]:
    """Return the depth bounds and the points, where the photos bear them out."""
    cameras = [(shot.pose, source.ideal) for shot, source in zip(shots, sources)]
    bounds = [shot.depth_bounds for shot in shots if shot.depth_bounds] or None
    if bounds and (fault := fault_of_bounds(bounds, cameras, find_landmarks())):
        warn(f"the depth bounds in {capture.pose_file} {fault}; going on without them")
        bounds = None
    if cloud and (fault := fault_of_cloud(cloud.xyz, cameras, find_landmarks())):
        warn(f"the points in {cloud.path} {fault}; going on without them. {CLOUD_CURE}")
        cloud = None
    return bounds, cloud


def shots_named(capture: Capture, names: list[str]) -> list[Shot]:
    by_name = {view.name: view for view in capture.views}
    if gone := [name for name in names if name not in by_name]:
        raise FsnerfError(
            f"this run uses {some_of(gone)}, now gone from {capture.root} or from {capture.pose_file.name}. "
            "Restore the capture, or train a new run."
        )
    return [by_name[name] for name in names]


def finite_points(points: ShippedCloud | None) -> ShippedCloud | None:
    if points is None:
        return None
    finite = (np.abs(points.xyz) < 1e30).all(axis=1)
    if len(finite) == 0:
        warn(f"{points.path} holds no points; going on without them")
    elif not finite.all():
        warn(f"{points.path}: skipping {(~finite).sum():,} of {len(finite):,} points that are not finite")
    return ShippedCloud(points.xyz[finite], points.rgb[finite], points.path) if finite.any() else None


def _factor_to_fit(lenses: list[Lens], config: CaptureFlags) -> int:
    largest, factor = max(lenses, key=lambda lens: math.prod(lens.size)), 1
    most = min(config.max_pixels or _MAX_PIXELS_WITHOUT_BUDGET, (config.max_total_pixels or math.inf) / len(lenses))
    while math.prod(largest.shrunk(factor).size) > max(most, 1):
        factor += 1
    return factor
