"""From a capture and a run's choices to nerfstudio's outputs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from nerfstudio.data.scene_box import SceneBox

from fsnerf_plugin.capture.choices import Choices, check_stored, choose, finite_points, shots_named
from fsnerf_plugin.capture.flags import CaptureFlags
from fsnerf_plugin.capture.images import Header, read_header
from fsnerf_plugin.capture.layouts.detect import read_capture, read_capture_again
from fsnerf_plugin.capture.limits import MIN_SIDE
from fsnerf_plugin.capture.orientation import source_of
from fsnerf_plugin.capture.outputs import CaptureOutputs, to_cameras
from fsnerf_plugin.capture.photos import PhotoSource, Reading
from fsnerf_plugin.capture.records import Capture, ShippedCloud, Shot
from fsnerf_plugin.capture.world import World
from fsnerf_plugin.console import say
from fsnerf_plugin.errors import FsnerfError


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
        choices, points = choose(capture, config)
    else:
        check_stored(choices)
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
    return Reading(**choices["reading"])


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
    views, upright = shots_named(capture, names), set(choices["upright"])
    world = World(np.array(choices["rotation"]), np.array(choices["centre"]), choices["scale"])
    sources = [_source(view, read_header(view.path), view.name in upright, factor) for view in views]
    sources = [replace(source, reading=_reading(choices)) for source in sources]
    metadata: dict[str, Any] = _points_in(world, points)
    if choices["depth_bounds"] and all(view.depth_bounds for view in views):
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
        read_points=lambda: _points_in(
            world, finite_points(capture.read_points()) if choices["shipped_points"] else None
        ),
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
