"""The scene record: what it holds, and that exports need nothing else."""

import json
import re
import shutil
import subprocess
import sys
from html import unescape

import numpy as np
import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox

from fsnerf_plugin import api
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export import files
from fsnerf_plugin.export.report import write_report
from fsnerf_plugin.export.viewpoints import Viewpoint
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.cameras import to_pinhole, to_pose
from tests.export.readers import psnr
from tests.runs import checkpoints_of, load_checkpoint, ns_train, open_run

EXPORT_ALL = """
import sys
from fsnerf_plugin.cli.main import main
splats, nerf = sys.argv[1:]
for run, file in [(splats, "a.spz"), (splats, "a.ply"), (splats, "a.html"), (splats, "a.mp4"), (nerf, "b.mp4")]:
    main(["export", run, file, *["--seconds", "1"] * file.endswith("mp4")])
print([name for name in sys.modules if name.partition(".")[0] == "nerfstudio"])
"""


def test_runs_of_an_older_format_are_shared_without_their_capture_or_nerfstudio(stored, tmp_path):
    shutil.rmtree(stored / "capture")
    runs = [stored / "runs" / method / "stored" for method in ("fsnerf-splat", "fsnerf")]
    said = subprocess.check_output([sys.executable, "-c", EXPORT_ALL, *runs], cwd=tmp_path, text=True)
    assert said.count("fsnerf: wrote") == 5 and said.splitlines()[-1] == "[]"
    with pytest.raises(FsnerfError, match="needs the photos of the run"):
        files.export(OpenedRun(runs[0]), tmp_path / "a.glb")


def test_a_scene_draws_what_its_model_draws_whole_and_in_a_box(trained, method):
    scene, pipeline = OpenedRun(trained(method)).scene, open_run(trained(method))
    camera, box = pipeline.datamanager.eval_dataset.cameras[:1], [0.1, -0.2, -0.1, 0.9, 0.8, 0.6, 0.3, -0.5, 1.0]
    pinhole, crop = to_pinhole(camera, torch.device("cpu")), OrientedBox.from_params(box[:3], box[6:], box[3:6])
    outputs, render = pipeline.model.get_outputs_for_camera(camera), scene.render(pinhole)
    assert psnr(render.rgb, outputs["rgb"]) > 70
    assert psnr(scene.coverage.in_view(pinhole, render.z, render.accumulation), outputs["coverage"]) > 30
    cropped = scene.drawable.within(Box.from_viewer(box)).draw(pinhole, scene.background).rgb
    assert (
        psnr(cropped, pipeline.model.get_outputs_for_camera(camera, crop)["rgb"]) > 45 > 30 > psnr(cropped, render.rgb)
    )


@pytest.mark.parametrize("mode", ["SO3xR3", "SE3"])
def test_the_page_video_and_report_use_the_poses_that_training_refined(capture, tmp_path, monkeypatch, mode):
    run = ns_train(
        "fsnerf-splat", capture, tmp_path, "--max-num-iterations", "1", "--pipeline.model.camera-optimizer.mode", mode
    )
    checkpoint, before = load_checkpoint(run), OpenedRun(run)
    checkpoint["pipeline"]["_model.camera_optimizer.pose_adjustment"][:] = torch.tensor(
        [0.1, -0.2, 0.4, 0.05, 0.1, -0.08]
    )
    torch.save(checkpoint, checkpoints_of(run)[-1])
    pipeline, opened, expected = open_run(run), OpenedRun(run), []
    for index in range(4):
        camera = pipeline.datamanager.train_dataset.cameras[index : index + 1]
        camera.metadata = {"cam_idx": index}
        expected.append(pipeline.model.camera_optimizer.apply_to_camera(camera)[0].detach())
    expected = torch.stack(expected)

    page = files.export(opened, tmp_path / "a.html").file.read_text()
    views = json.loads(unescape(re.search('data-settings="([^"]*)"', page)[1]))["viewpoints"]
    torch.testing.assert_close(
        torch.stack([to_pose(Viewpoint(**view).camera().viewmat) for view in views]), expected, atol=1e-4, rtol=0
    )
    given = torch.cat([camera.camera_to_worlds for camera in api.open_run(run).cameras.values()])
    torch.testing.assert_close(given, expected, atol=1e-4, rtol=0)

    drawn, draw = [], type(opened.scene).render
    monkeypatch.setattr(
        type(opened.scene), "render", lambda self, camera: drawn.append(to_pose(camera.viewmat)) or draw(self, camera)
    )
    heights = []
    for one in (before, opened):
        files.export(one, tmp_path / "a.mp4", files.ExportOptions(seconds=1))
        heights.append(np.mean([pose[2, 3] for pose in drawn[-30:]]))
    assert heights[1] - heights[0] == pytest.approx(0.4, abs=0.1)
    drawn.clear()
    write_report(opened, tmp_path / "report.html")
    assert all(any(torch.allclose(pose, other, atol=1e-4) for other in drawn) for pose in expected)
