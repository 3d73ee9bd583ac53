"""A run at a glance: held-out photos with their renders, and an orbit that leaves the photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.scoring import held_out_view
from fsnerf_plugin.training.pipeline import FsnerfPipeline

SIDE = 400
SWAY_DEGREES = (-30, -12, 12, 30)
TURN_DEGREES = range(15, 360, 30)
RAISED_DEGREES = 20


def _picture(image: Float[torch.Tensor, "h w 3"]) -> Image.Image:
    return Image.fromarray((image * 255).round().byte().cpu().numpy())


def scored_panel(pipeline: FsnerfPipeline, index: int) -> tuple[dict[str, float], Image.Image]:
    """A held-out view's scores, and its photo, render, depth and coverage one above the other."""
    scores, images = held_out_view(pipeline, index)
    panel = _picture(torch.cat([*images["img"].chunk(2, dim=1), images["depth"], images["coverage"]]))
    panel.thumbnail((SIDE, 4 * SIDE))
    return scores, panel


def write_contact_sheet(worst_first: Sequence[Image.Image], path: Path) -> None:
    """The two worst views, the median one and the best."""
    panels = [worst_first[index % len(worst_first)] for index in (0, 1, len(worst_first) // 2, -1)]
    Image.fromarray(np.hstack([panel.resize(panels[0].size) for panel in panels])).save(path)


def write_orbit(pipeline: FsnerfPipeline, full_turn: bool, path: Path) -> None:
    """The training camera of median height, moved around the subject: at that height, and then higher."""
    cameras = pipeline.datamanager.train_dataset.cameras
    middle = int(cameras.camera_to_worlds[:, 2, 3].argsort()[len(cameras) // 2])
    camera = cameras[middle : middle + 1].to(pipeline.device)
    camera.rescale_output_resolution(SIDE / max(int(camera.width), int(camera.height)))
    pose, frames = camera.camera_to_worlds, []
    level_axis = np.cross(pose[0, :, 3].cpu().numpy(), [0, 0, 1])
    for raised in (0, RAISED_DEGREES):
        lift = Rotation.from_rotvec(raised * level_axis / np.linalg.norm(level_axis), degrees=True)
        for degrees in TURN_DEGREES if full_turn else SWAY_DEGREES:
            turn = Rotation.from_euler("z", degrees, degrees=True) * lift
            camera.camera_to_worlds = torch.tensor(turn.as_matrix()).to(pose) @ pose
            frames.append(pipeline.model.get_outputs_for_camera(camera)["rgb"])
    _picture(torch.cat([torch.cat(frames[i : i + 4], dim=1) for i in range(0, len(frames), 4)])).save(path)
