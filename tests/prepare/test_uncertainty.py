import copy

import numpy as np
import pycolmap
import pytest

from fsnerf_plugin.prepare import uncertainty
from fsnerf_plugin.prepare.mapping import adjusted


def test_the_deviations_are_those_of_repeated_adjustments_under_noise(monkeypatch):
    for name in ("_HELD_DISTORTION", "_HELD_CENTRE"):
        monkeypatch.setattr(uncertainty, name, 0)
    pycolmap.set_random_seed(0)
    options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=4, num_points3D=40)
    options.camera_params = [1280, 512, 384, 0]
    truth, random = pycolmap.synthesize_dataset(options), np.random.default_rng(0)

    def turn(scene):
        return scene.image(4).cam_from_world().rotation * scene.image(1).cam_from_world().rotation.inverse()

    found, stated = [], []
    for _ in range(40):
        scene = copy.deepcopy(truth)
        for image in scene.images.values():
            for keypoint in image.points2D:
                keypoint.xy = keypoint.xy + random.normal(0, 0.2, 2)
        fit = adjusted(scene, {}, free_distortion=False)
        found.append((np.degrees(turn(fit.scene).angle_to(turn(truth))), fit.scene.camera(1).focal_length / 1280 - 1))
        deviations = uncertainty.measure_uncertainty(fit)
        stated.append((deviations.degrees[3], deviations.focal[3]))
    assert np.mean(stated, axis=0) == pytest.approx(np.sqrt(np.square(found).mean(axis=0)), rel=0.3)
