"""Keeps `ns-render spiral` upright."""

from typing import Any

import torch
from nerfstudio.cameras.camera_paths import get_spiral_path
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.utils.dataloaders import RandIndicesEvalDataloader

from fsnerf_plugin.ns.callers import running_command

# A camera that looks straight down would spin, so it is tilted by 3 degrees.
_STRAIGHT_DOWN = 0.9995
_TILT = torch.tensor([[1, 0, 0], [0, 0.99863, -0.05234], [0, 0.05234, 0.99863]])


class UprightSpiralLoader(RandIndicesEvalDataloader):
    """nerfstudio takes a world axis for the camera's up, which rolls the spiral by an angle that depends on where the
    camera looks. That command alone gets a camera which is rolled the other way."""

    def get_camera(self, image_idx: int = 0) -> tuple[Cameras, dict[str, Any]]:
        camera, batch = super().get_camera(image_idx)
        if type(running_command()).__name__ == "SpiralRender":
            camera.camera_to_worlds = camera.camera_to_worlds.clone()
            axes = camera.camera_to_worlds[0, :, :3]
            if axes[2, 2].abs() > _STRAIGHT_DOWN:
                axes[:] = axes @ _TILT.to(axes)
            rolled = get_spiral_path(camera, steps=1, radius=0.0).camera_to_worlds[0, :, :3]
            axes[:] = axes @ rolled.T @ axes
        return camera, batch
