"""What people do with a run, on a GPU. The same run on the CPU is the reference."""

from unittest import mock

import numpy as np
import pytest
import torch
from plyfile import PlyData

from fsnerf_plugin import api
from tests.runs import held_out_psnr, ns_eval, ns_train, open_run, run_steps
from tests.training.test_health import spoil

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no NVIDIA GPU"),
    pytest.mark.usefixtures("device"),
]

BOX = (0, 0, 0, 1.5, 1.5, 1.5)


def without_gpu():
    return mock.patch("torch.cuda.is_available", return_value=False)


def test_ns_eval_gives_the_same_scores_on_both_devices(trained, method, device, tmp_path):
    assert open_run(trained(method)).model.device.type == device
    scores = ns_eval(trained(method), tmp_path, tmp_path / "renders")
    with without_gpu():
        expected = ns_eval(trained(method), tmp_path)
    assert scores["psnr"] == pytest.approx(expected["psnr"], abs=0.05) and scores["psnr"] > 18
    assert scores["ssim"] == pytest.approx(expected["ssim"], abs=0.005)


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_device(capture, method, first, second, tmp_path):
    flags = "--pipeline.model.camera-optimizer.mode", "SO3xR3", "--machine.device-type"
    begun = ns_train(method, capture, tmp_path / "a", "--max-num-iterations", 30, *flags, first)
    ended = ns_train(method, capture, tmp_path / "b", "--max-num-iterations", 120, "--load-dir", begun, *flags, second)
    assert held_out_psnr(open_run(ended)) > held_out_psnr(open_run(begun)) + 0.5


@pytest.mark.parametrize("fault", ["empty", "loss"])
def test_a_bad_step_is_skipped_and_training_goes_on(start, method, device, fault, monkeypatch):
    trainer = start(method, "--max-num-iterations", "60")
    assert trainer.pipeline.model.device.type == device
    run_steps(trainer, 0, 3)
    before = [parameter.clone() for parameter in trainer.pipeline.model.parameters()]
    with monkeypatch.context() as patch:
        spoil(trainer, patch, fault, from_step=3)
        run_steps(trainer, 3, 5)
    assert all(map(torch.equal, before, trainer.pipeline.model.parameters()))
    assert trainer.health.skipped["empty" if fault == "empty" else "not finite"] == 2
    run_steps(trainer, 5, 9)
    assert not all(map(torch.equal, before, trainer.pipeline.model.parameters()))


@pytest.mark.parametrize("box", [None, BOX])
def test_a_video_is_the_same_from_both_devices(trained, method, box, tmp_path):
    import av

    def frames(name):
        api.open_run(trained(method)).export(tmp_path / name, seconds=1, box=box)
        with av.open(tmp_path / name) as video:
            return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode()]) / 255

    found = frames("gpu.mp4")
    with without_gpu():
        assert np.abs(found - frames("cpu.mp4")).mean() < 0.02 < found.std()


def test_splat_files_and_a_page_that_must_shrink_are_written(trained, tmp_path):
    run = api.open_run(trained("fsnerf-splat"))
    whole = run.export(tmp_path / "whole.html").file.stat().st_size
    assert run.export(tmp_path / "less.html", max_megabytes=(whole - 20_000) / 1e6).warnings
    found = PlyData.read(run.export(tmp_path / "gpu.ply").file)["vertex"]
    with without_gpu():
        expected = PlyData.read(api.open_run(run.folder).export(tmp_path / "cpu.ply").file)["vertex"]
    for name in ("x", "scale_0", "f_dc_1"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)


def test_a_report_has_its_pictures(trained, method, tmp_path):
    api.open_run(trained(method)).report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("data:image/") > 2
