"""Scenes that are put together from Gaussians, so that their shapes are known and nothing is trained."""

import numpy as np
import torch

from fsnerf_plugin.export.viewpoints import Viewpoint
from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.coverage import Coverage
from fsnerf_plugin.splat.cloud import SplatCloud

SPACING = 0.04


def patch(corner, along, across):
    u, v = np.meshgrid(*(np.arange(0, 1, SPACING / np.linalg.norm(side)) for side in (along, across)))
    return corner + u.reshape(-1, 1) * along + v.reshape(-1, 1) * across


def ball(centre, radius):
    directions = np.random.default_rng(0).normal(size=(4000, 3))
    return centre + (radius - SPACING / 2) * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def cameras_on_ring(degrees, target, height=1.5):
    """0 degrees is at +y, and 90 at +x."""
    places = [(3 * np.sin(angle), 3 * np.cos(angle), height) for angle in np.radians(list(degrees))]
    views = [Viewpoint("", place, 0, 0, 0, 0, 140, 140, 64, 48, 128, 96) for place in places]
    return [view.looking_at(np.array(target, float)).camera() for view in views]


def scene_of(parts, cameras, kind):
    means = torch.from_numpy(np.concatenate(parts)).float()
    count, blank = len(means), np.zeros((96, 128, 3), np.uint8)
    shapes = torch.eye(4)[:1].repeat(count, 1), torch.full((count, 3), SPACING / 2), torch.full((count,), 0.9)
    cloud = SplatCloud(Splats(means, *shapes, (2 * means).sin(), torch.zeros(count, 0, 3)), False, 20.0)
    coverage = Coverage()
    coverage.start_from([View(blank, None, None, one.intrinsics.numpy(), one.viewmat.numpy()) for one in cameras])
    coverage.refresh(lambda camera: cloud.draw(camera, torch.zeros(3)).z[..., 0])
    names, gains = [f"{index}.jpg" for index in range(len(cameras))], torch.zeros(len(cameras), 3)
    return Scene("staged", cloud, names, cameras, torch.zeros(3), True, gains, None, coverage, -1.0, kind)
