"""Warns of, or refuses, what ns-export and ns-render would spend hours on or end in a traceback over.

nerfstudio hands a pipeline none of a command's flags, so they are read where the command holds them.
"""

import shlex
import sys
from typing import Any

import torch
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.pipelines.base_pipeline import VanillaPipeline

from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ns.callers import flag_names, running_command
from fsnerf_plugin.ns.viewer import check_viewer

_RAYS_PER_PROBE, _MAX_PROBES, _ENOUGH_HITS = 8192, 32, 20
# Without a box, the default million points take about a million rays.
_MANY_RAYS = 50_000_000
_MOVE_THE_BOX = "Move or enlarge it, or leave out the --obb-* flags. The subject lies within -1 to 1 on each axis."


def check_running_command(pipeline: VanillaPipeline) -> None:
    if (command := running_command()) is None:
        return
    kind, is_nerf = type(command).__name__, not pipeline.model.has_splats
    mesh = f"fsnerf export {shlex.quote(str(command.load_config))} mesh.glb"
    if kind == "RunViewer":
        # Its default is the whole network, whatever the run stored.
        if command.viewer.websocket_host == "0.0.0.0" and "viewer.websocket_host" not in flag_names(sys.argv[1:]):
            command.viewer.websocket_host = "127.0.0.1"
        check_viewer(command.viewer)
    if kind == "ExportMarchingCubesMesh":
        raise FsnerfError(f"ns-export marching-cubes suits neither of fsnerf's methods. For a mesh, run: {mesh}")
    if kind == "ExportGaussianSplat" and is_nerf:
        raise FsnerfError(f"this run is a NeRF, which has no splats. Train fsnerf-splat; or for a mesh, run: {mesh}")
    if kind == "RenderInterpolated" and command.pose_source == "eval" and len(pipeline.datamanager.eval_dataset) < 2:
        raise FsnerfError("a path needs two photos, and this run holds out one. Give --pose-source train.")
    unwraps = getattr(command, "texture_method", None) == "nerf" and command.unwrap_method == "xatlas"
    if unwraps and is_nerf and pipeline.device.type == "cpu":
        warn(
            "on a CPU, this export's texturing can take hours. Add --unwrap-method custom; or for a quicker and "
            f"cleaner mesh, run: {mesh}"
        )
    if (box := _crop_box(command)) is None:
        return
    if kind == "ExportGaussianSplat":
        if not box.within(pipeline.model.means).any():
            raise FsnerfError(f"the crop box holds no splats. {_MOVE_THE_BOX}")
    elif is_nerf:
        _check_for_surface(pipeline, box, command.num_points)


def _crop_box(command: Any) -> OrientedBox | None:
    parts = {name: getattr(command, f"obb_{name}", None) for name in ("center", "rotation", "scale")}
    missing = [f"--obb-{name}" for name, part in parts.items() if part is None]
    if 0 < len(missing) < len(parts):
        warn(f"nerfstudio ignores a crop box without {' and '.join(missing)}, so everything is exported")
    return None if missing else OrientedBox.from_params(*parts.values())


@torch.no_grad()
def _check_for_surface(pipeline: VanillaPipeline, box: OrientedBox, wanted: int) -> None:
    """The exporter draws rays from the training photos until enough end in the box, if need be for ever."""
    rays = hits = 0
    while hits < _ENOUGH_HITS and rays < _MAX_PROBES * _RAYS_PER_PROBE:
        bundle, _ = pipeline.datamanager.next_train(0, _RAYS_PER_PROBE)
        outputs = pipeline.model.get_outputs_for_camera_ray_bundle(bundle.reshape((1, -1)))
        inside = box.within(bundle.origins + bundle.directions * outputs["depth"][0])
        rays, hits = rays + len(bundle), hits + int((inside & (outputs["accumulation"][0, :, 0] > 0.5)).sum())
    if hits == 0:
        raise FsnerfError(f"the crop box holds no surface that the photos show. {_MOVE_THE_BOX}")
    if wanted * rays / hits > _MANY_RAYS:
        warn(
            f"only one ray in {rays // hits:,} ends in the crop box, so finding {wanted:,} points will be slow. "
            "Give a smaller --num-points."
        )
