"""Choose a run's split, size and world once; then turn the capture and those choices into nerfstudio's outputs."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from nerfstudio.data.scene_box import SceneBox

from fsnerf_plugin.capture.features import landmarks, neighbour_pairs, read_features
from fsnerf_plugin.capture.flags import CaptureFlags
from fsnerf_plugin.capture.hints import CLOUD_CURE, fault_of_bounds, fault_of_cloud
from fsnerf_plugin.capture.images import Header, read_header
from fsnerf_plugin.capture.layouts.detect import read_capture, read_capture_again
from fsnerf_plugin.capture.layouts.finder import Finder
from fsnerf_plugin.capture.lens import Lens, same_shape
from fsnerf_plugin.capture.limits import MIN_SIDE, check_training_pixels
from fsnerf_plugin.capture.orientation import posed_upright, source_of, up_in_camera
from fsnerf_plugin.capture.outputs import CaptureOutputs, to_cameras
from fsnerf_plugin.capture.photos import PhotoSource, Reading
from fsnerf_plugin.capture.reading import choose_reading
from fsnerf_plugin.capture.records import Capture, ShippedCloud, Shot, some_of
from fsnerf_plugin.capture.split import choose_split
from fsnerf_plugin.capture.vertical import upright_rotation
from fsnerf_plugin.capture.world import Positions, World, fit_world
from fsnerf_plugin.console import say, warn
from fsnerf_plugin.errors import FsnerfError

Choices = dict[str, Any]

_MIN_PARALLAX_IN_PIXELS = 4.0
_MAX_PIXELS_WITHOUT_BUDGET = 200_000


@dataclass(frozen=True)
class Parsed:
    choices: Choices
    train: CaptureOutputs
    held_out: CaptureOutputs


def parse(config: CaptureFlags) -> Parsed:
    if config.downscale_factor is not None and not 1 <= config.downscale_factor < math.inf:
        raise FsnerfError(f"--downscale-factor is {config.downscale_factor:g}. Give 1 or more: 2 halves each side.")
    choices, data, points = config.choices, config.data.expanduser(), None
    if choices is None:
        more_mask_names = config.reading is None or Reading(**config.reading).more_mask_names
        capture = read_capture(data, config.num_views is not None, more_mask_names)
        choices, points = _choose(capture, config)
    else:
        capture = read_capture_again(data, choices["layout"], choices["pose_file"], _reading(choices).more_mask_names)
    factor = config.downscale_factor or choices["downscale_factor"]
    train = _outputs(capture, choices, choices["train"], factor, points)
    held_out = _outputs(capture, choices, choices["held_out"] or choices["train"], factor, points)
    if config.for_any_method:
        _require_plain(train.sources + held_out.sources)
    if config.choices is None:
        _announce(capture, choices, train)
    return Parsed(choices, train, held_out)


def _reading(choices: Choices) -> Reading:
    return Reading(**choices.get("reading", {}))


def _choose(capture: Capture, config: CaptureFlags) -> tuple[Choices, ShippedCloud | None]:
    for warning in capture.warnings:
        warn(warning)
    train_names, held_out_names = choose_split(capture, config.num_views, config.train_on_all, config.train_photos)
    train, held_out = _views(capture, train_names), _views(capture, held_out_names)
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
    points = _finite(capture.read_points()) if config.num_views is None and not config.train_photos else None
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
    }
    return choices, points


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
    """The depth bounds and the points, where the photos bear them out."""
    cameras = [(shot.pose, source.ideal) for shot, source in zip(shots, sources)]
    bounds = [shot.depth_bounds for shot in shots if shot.depth_bounds] or None
    if bounds and (fault := fault_of_bounds(bounds, cameras, find_landmarks())):
        warn(f"the depth bounds in {capture.pose_file} {fault}; going on without them")
        bounds = None
    if cloud and (fault := fault_of_cloud(cloud.xyz, cameras, find_landmarks())):
        warn(f"the points in {cloud.path} {fault}; going on without them. {CLOUD_CURE}")
        cloud = None
    return bounds, cloud


def _require_plain(sources: list[PhotoSource]) -> None:
    for source in sources:
        header = read_header(source.path)
        if (
            source.mask is not None
            or header.stored_size != source.lens.size
            or (source.upright and header.orientation != 1)
        ):
            raise FsnerfError(
                f"{source.path} has to be scaled, turned or masked, which only fsnerf's methods do. Give "
                "--downscale-factor 1 if it is only large, or use one of nerfstudio's dataparsers."
            )


def _views(capture: Capture, names: list[str]) -> list[Shot]:
    by_name = {view.name: view for view in capture.views}
    if gone := [name for name in names if name not in by_name]:
        raise FsnerfError(
            f"this run uses {some_of(gone)}, now gone from {capture.root} or from {capture.pose_file.name}. "
            "Restore the capture, or train a new run."
        )
    return [by_name[name] for name in names]


def _finite(points: ShippedCloud | None) -> ShippedCloud | None:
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


def _source(view: Shot, header: Header, upright: bool, factor: float) -> PhotoSource:
    source = source_of(view, header, upright)
    lens = source.lens.shrunk(factor)
    if min(lens.size) < MIN_SIDE:
        raise FsnerfError(
            f"{view.path} would be {lens.width}x{lens.height} at a downscale factor of {factor:g}, and the least is "
            f"{MIN_SIDE} pixels a side. Give a smaller --downscale-factor, or use larger photos."
        )
    # LLFF's published scores are against its own small copies.
    for copy in view.smaller_copies if factor > 1 else ():
        if read_header(copy) == Header(lens.size, 1):
            return replace(source, path=copy, lens=lens)
    return replace(source, lens=lens)


def _outputs(
    capture: Capture, choices: Choices, names: list[str], factor: float, points: ShippedCloud | None
) -> CaptureOutputs:
    views, upright = _views(capture, names), set(choices["upright"])
    world = World(np.array(choices["rotation"]), np.array(choices["centre"]), choices["scale"])
    sources = [_source(view, read_header(view.path), view.name in upright, factor) for view in views]
    sources = [replace(source, reading=_reading(choices)) for source in sources]
    metadata: dict[str, Any] = _points_in(world, points)
    if choices.get("depth_bounds", True) and all(view.depth_bounds for view in views):
        metadata["depth_bounds"] = torch.from_numpy(np.array([v.depth_bounds for v in views]) * world.scale).float()
    poses = torch.from_numpy(np.stack([world.pose(view.pose) for view in views]))
    # nerfstudio wants `scale * (transform @ x)`, from the world as it was before the pose file's own transform.
    from_original = world.rotation @ capture.applied_transform
    from_original[:, 3] -= world.rotation @ world.centre / capture.applied_scale
    return CaptureOutputs(
        image_filenames=[source.path for source in sources],
        cameras=to_cameras(poses, [source.lens for source in sources]),
        scene_box=SceneBox(torch.tensor([[-1.0, -1.0, -1.0], [1.0, 1.0, 1.0]])),
        metadata=metadata,
        dataparser_transform=torch.from_numpy(from_original).float(),
        dataparser_scale=world.scale * capture.applied_scale,
        sources=sources,
        read_points=lambda: _points_in(world, _finite(capture.read_points()) if choices["shipped_points"] else None),
    )


def _points_in(world: World, points: ShippedCloud | None) -> dict[str, torch.Tensor]:
    if points is None:
        return {}
    positions = torch.from_numpy(world.positions(points.xyz)).float()
    return {"points3D_xyz": positions, "points3D_rgb": torch.from_numpy(points.rgb)}


def _announce(capture: Capture, choices: Choices, train: CaptureOutputs) -> None:
    sizes = sorted({source.lens.size for source in train.sources}, key=math.prod)
    size = f"{'up to ' if len(sizes) > 1 else ''}{sizes[-1][0]}x{sizes[-1][1]}"
    masks = sum(source.mask is not None for source in train.sources)
    facts = [
        f"training on {len(train.sources)} of {len(capture.views)} photos at {size}"
        + (f" (downscale factor {choices['downscale_factor']:g})" if choices["downscale_factor"] != 1 else ""),
        f"{masks} with masks" if masks else "",
        f"{len(train.metadata['points3D_xyz']):,} shipped points" if choices["shipped_points"] else "",
        f"{len(choices['held_out'])} held out"
        if choices["held_out"]
        else "none held out, so scores are on these photos",
    ]
    say(f"{capture.layout} capture {capture.pose_file}: {', '.join(filter(None, facts))}")
