"""A run at a glance: held-out photos, their renders, depth and coverage, and an orbit that leaves the photos."""

from pathlib import Path

import numpy as np
import torch
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image
from scipy.spatial.transform import Rotation

COLUMNS = 4
ORBIT_DEGREES = (-30, -12, 12, 30)


def write_contact_sheet(config: Path, path: Path) -> None:
    pipeline = eval_setup(config)[1]
    model, loader, columns = pipeline.model, pipeline.datamanager.eval_dataloader, []
    for index, degrees in zip(np.linspace(0, len(loader.cameras) - 1, COLUMNS).round().astype(int), ORBIT_DEGREES):
        camera, batch = loader.get_camera(int(index))
        images = model.get_image_metrics_and_images(model.get_outputs_for_camera(camera), batch)[1]
        turn = torch.tensor(Rotation.from_euler("z", degrees, degrees=True).as_matrix())
        camera.camera_to_worlds = turn.to(camera.camera_to_worlds) @ camera.camera_to_worlds
        orbit = model.get_outputs_for_camera(camera)["rgb"]
        columns.append(torch.cat([*images["img"].chunk(2, dim=1), images["depth"], images["coverage"], orbit]))
    panels = [Image.fromarray((column * 255).round().byte().cpu().numpy()) for column in columns]
    Image.fromarray(np.hstack([panel.resize(panels[0].size) for panel in panels])).save(path)
