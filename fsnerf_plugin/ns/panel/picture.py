"""Has the viewer draw an edited scene in place of its model."""

import copy
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from fsnerf_plugin.nerf.normals import image_normals
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.cameras import is_pinhole, pixel_rays, resized, to_pinhole
from fsnerf_plugin.scene.drawable import Drawable
from fsnerf_plugin.scene.model import SceneModel


def pipeline_showing(scene: Scene, model: SceneModel) -> SimpleNamespace:
    """Make what the viewer takes for a pipeline. Its model is a copy, since the viewer goes by the model's class."""

    @lru_cache(maxsize=1)
    def cropped(numbers: tuple[float, ...]) -> Drawable:
        *axes, centre, sides = np.reshape(numbers, (5, 3))
        return scene.drawable.trimmed(Box(scene.turn @ centre, sides, scene.turn @ axes))

    def draw(camera: Cameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        if not is_pinhole(camera):
            return model.get_outputs_for_camera(camera, obb_box)
        given, drawable, background = to_pinhole(camera, torch.device("cpu")), scene.drawable, scene.background
        if obb_box is not None:
            numbers = [*obb_box.R.flatten().tolist(), *obb_box.T.tolist(), *obb_box.S.tolist()]
            drawable, background = cropped(tuple(numbers)), model.background().cpu()
        rgb, z, accumulation = drawable.draw(scene.placed(given), background)
        coverage = scene.coverage.in_view(scene.placed(given), z, accumulation)
        outputs = {"rgb": rgb, "depth": z, "accumulation": accumulation, "coverage": coverage}
        if not model.has_splats:
            steps = pixel_rays(given)[1]
            lengths = steps.norm(dim=-1, keepdim=True)
            outputs |= {"depth": z * lengths, "normals": image_normals(steps / lengths, z * lengths, accumulation)}
        return {name: image.to(model.device) for name, image in outputs.items()}

    # The viewer can interrupt a frame at any line, which a compile would not survive.
    scene.render(resized(scene.cameras[0], 16, 16))
    stand_in = copy.copy(model)
    stand_in.get_outputs_for_camera = draw  # type: ignore[method-assign]
    return SimpleNamespace(model=stand_in, datamanager=None)
