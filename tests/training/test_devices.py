"""Two ranks over loopback. nerfstudio's launcher insists on CUDA, so they are started here."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.runs import differing, load_checkpoint, ns_eval, ns_train
from tests.training.rank import LAST_STEP, STEPS


@pytest.fixture(scope="module")
def pair(capture, tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("ranks")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    options = {"cwd": pytestconfig.rootpath, "env": os.environ | {"GLOO_SOCKET_IFNAME": loopback}}
    launch = [sys.executable, "-m", "tests.training.rank"]
    ranks = [subprocess.Popen([*launch, str(rank), capture, folder], **options) for rank in (0, 1)]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 9]
    finally:
        for rank in ranks:
            rank.kill()
    return SimpleNamespace(
        reports=[torch.load(folder / f"rank-{rank}.pt") for rank in (0, 1)],
        run=lambda name, method="fsnerf-splat": folder / name / "still-life" / method / "now",
    )


def test_two_ranks_stay_identical_also_when_only_one_sees_anything(pair, method, tmp_path):
    first, second = (report[method] for report in pair.reports)
    assert first["seen"][6] > 0 == second["seen"][6]
    assert first["skipped"] == second["skipped"] == {"empty": 1, "not finite": 0}
    assert not differing(first["shared"], second["shared"])
    assert ns_eval(pair.run("blind", method), tmp_path)["psnr"] > 15


def test_the_nerfs_ranks_draw_other_rays_and_learn(pair):
    first, second = (report["fsnerf"] for report in pair.reports)
    assert first["seen"][20] != second["seen"][20]
    assert not torch.equal(first["shared"]["field.tables"], first["initial"]["field.tables"])


def test_the_splats_ranks_draw_other_photos_and_densify(pair):
    first, second = (report["fsnerf-splat"] for report in pair.reports)
    assert all(own != other for own, other in zip(first["photos"], second["photos"], strict=True))
    assert len(first["shared"]["gauss_params.means"]) > len(first["initial"]["gauss_params.means"])


def test_a_run_of_two_ranks_resumes_on_one_device(pair, method, capture, tmp_path):
    shared = pair.run("blind", method)
    resumed = ns_train(method, capture, tmp_path, "--load-dir", shared, "--max-num-iterations", STEPS + 10)
    assert load_checkpoint(resumed)["step"] == STEPS + 9
    assert ns_eval(resumed, tmp_path)["psnr"] > 15


def test_ctrl_c_on_any_rank_stops_all_after_the_same_step_and_the_first_saves(pair):
    assert [report["ctrl_c"] for report in pair.reports] == [130, 130]
    assert load_checkpoint(pair.run("ctrl_c"))["step"] == LAST_STEP


def test_when_a_rank_dies_the_first_saves_and_says_so(pair):
    assert "another device has left the run" in pair.reports[0]["death"]
    assert load_checkpoint(pair.run("death"))["step"] == LAST_STEP - 1
