"""Whole runs that start from the visual hull, scored from between the photos."""

import json

import numpy as np
import pytest
from PIL import Image

from fsnerf_plugin.cli.demo_scene import demo_depth, demo_focal_length, demo_photo
from tests.runs import held_out_psnr
from tests.walk_around import HALL, pose_at

SIDE, STEPS = 64, 150
TRAINING = [pose_at(45 * index, (15, 45)[index % 2], 3.6) for index in range(8)]
HELD_OUT = [pose_at(degrees, 30, 3.6) for degrees in (20, 155, 250)]
# From a random start, these runs reach 10 and 14 dB.
LEAST_PSNR = {"fsnerf": 20.5, "fsnerf-splat": 26.5}
LEAST_OVERLAP = {"fsnerf": 0.82, "fsnerf-splat": 0.92}


@pytest.fixture(scope="module")
def cut_outs(tmp_path_factory):
    """The demo's objects with nothing around them."""
    folder, frames = tmp_path_factory.mktemp("cut-outs"), []
    for index, pose in enumerate(TRAINING + HELD_OUT):
        solid = np.isfinite(demo_depth(pose, 2 * SIDE, 2 * SIDE, []))
        pixels = np.dstack([demo_photo(pose, 2 * SIDE, 2 * SIDE, HALL), solid * np.uint8(255)])
        Image.fromarray(pixels).reduce(2).save(folder / f"{index:02d}.png")
        frames.append({"file_path": f"{index:02d}.png", "transform_matrix": pose.tolist()})
    held_out = [frame["file_path"] for frame in frames[len(TRAINING) :]]
    contents = {"fl_x": demo_focal_length(SIDE), "frames": frames, "test_filenames": held_out}
    (folder / "transforms.json").write_text(json.dumps(contents))
    return folder


def test_a_start_from_the_hull_gives_the_objects_outline_and_depth_from_new_sides(cut_outs, start, method, capsys):
    trainer = start(method, "--max-num-iterations", STEPS, "fsnerf-data", data=cut_outs)
    assert "starting from the visual hull" in capsys.readouterr().out
    trainer.train()
    datamanager, psnr = trainer.pipeline.datamanager, held_out_psnr(trainer.pipeline)
    overlaps, errors = [], []
    for index, pose in enumerate(HELD_OUT):
        camera = datamanager.eval_dataset.cameras[index : index + 1]
        outputs = trainer.pipeline.model.get_outputs_for_camera(camera)
        depth = outputs["depth"][..., 0].numpy() / datamanager.train_dataparser_outputs.dataparser_scale
        if method == "fsnerf":
            depth = depth / camera.generate_rays(0).metadata["directions_norm"][..., 0].numpy()
        true = demo_depth(pose, SIDE, SIDE, [])
        solid, drawn = np.isfinite(true), outputs["accumulation"][..., 0].numpy() > 0.5
        overlaps.append((solid & drawn).sum() / (solid | drawn).sum())
        errors.append(np.median(np.abs(depth / true - 1)[solid & drawn]))
    assert psnr > LEAST_PSNR[method] and min(overlaps) > LEAST_OVERLAP[method] and max(errors) < 0.04
