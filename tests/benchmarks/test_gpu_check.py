"""A rehearsal of scripts/gpu-check: every stage, with the CPU in the place of the GPU."""

import copy
import json
import os
import subprocess
import sys

import nerfacc
import pytest
import torch
from nerfstudio.configs.method_configs import method_configs
from PIL import Image

from benchmarks import peers
from benchmarks.gpu import main, race, runs, stages
from benchmarks.gpu.curves import Point
from benchmarks.gpu.main import GpuCheck, Stage
from fsnerf_plugin.ops.cuda import extensions, trial
from fsnerf_plugin.ops.cuda.libraries import EXTENSIONS
from tests.runs import open_run, parse
from tests.upstream.host_build import needs_compiler
from tests.upstream.route import cuda_route


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


def statuses(folder):
    return {name: result["status"] for name, result in report_in(folder).items()}


def pack_info(ray_indices, n_rays):
    counts = ray_indices.bincount(minlength=n_rays)
    return torch.stack([counts.cumsum(0) - counts, counts], dim=1)


@pytest.fixture
def with_points(trained, tmp_path):
    folder = peers.write_capture(open_run(trained("fsnerf-splat")), tmp_path / "with-points")
    transforms = json.loads((folder / "transforms.json").read_text())
    names = [frame["file_path"] for frame in transforms["frames"]]
    split = {"train_filenames": names[:3], "val_filenames": names[3:], "test_filenames": names[3:]}
    (folder / "transforms.json").write_text(json.dumps(transforms | split))
    return folder


@pytest.fixture
def small_methods(monkeypatch, tmp_path):
    for method, specification in runs.METHODS.items():
        config = parse(method, tmp_path, tmp_path)
        config.data = config.pipeline.datamanager.dataparser.num_views = None
        monkeypatch.setattr(specification, "config", config)
    splatfacto, ngp = (copy.deepcopy(method_configs[peer]) for peer in main.PEERS.values())
    splatfacto.max_num_iterations = ngp.max_num_iterations = 3
    splatfacto.pipeline.model.num_random, splatfacto.pipeline.model.num_downscales = 300, 0
    ngp.pipeline.target_num_samples, ngp.pipeline.max_num_samples_per_ray = 1024, 16
    vars(ngp.pipeline.model).update(grid_resolution=4, grid_levels=2, log2_hashmap_size=6, render_step_size=0.5)
    monkeypatch.setitem(method_configs, "splatfacto", splatfacto)
    monkeypatch.setitem(method_configs, "instant-ngp", ngp)


@pytest.fixture
def built(monkeypatch):
    """A machine whose GPU is the CPU. The result lists what it is asked to try."""
    built, against = [], race.against

    def on_the_host(*arguments):
        with monkeypatch.context() as patch, torch.compiler.set_stance("force_eager"):
            cuda_route(patch)
            patch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
            for module in (nerfacc, nerfacc.volrend):
                patch.setattr(
                    module, "pack_info", lambda indices, n_rays: pack_info(indices, n_rays or 1 + indices[-1])
                )
            return against(*arguments)

    def in_process(stage, earlier, folder, seconds):
        return json.loads(json.dumps(stages.run(stage.function, folder, earlier, stage.arguments)))

    monkeypatch.setattr(main, "run_apart", in_process)
    monkeypatch.setattr(race, "against", on_the_host)
    monkeypatch.setattr(stages, "DEVICE", "cpu")
    monkeypatch.setattr(stages, "gpu_names", lambda: ["Test GPU"])
    monkeypatch.setattr(extensions, "load_extension", lambda extension: None)
    monkeypatch.setattr(trial, "require_agreement", built.append)
    for extension in EXTENSIONS:
        # The races lend our builds to the peers. This takes them back afterwards.
        monkeypatch.setitem(sys.modules, f"{extension}.cuda._backend", None)
    monkeypatch.setattr(runs, "DEMO_SIZE", {"num_photos": 6, "width": 48, "height": 36})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return built


@needs_compiler
def test_every_stage_runs_and_a_second_call_repeats_only_what_did_not_pass(
    with_points, small_methods, built, tmp_path, monkeypatch
):
    check = GpuCheck(with_points, tmp_path, steps=12)
    assert check.main() == 1
    report = report_in(tmp_path)
    assert [name for name, result in report.items() if result["status"] != "passed"] == ["tests"]
    assert report["tests"]["skipped_because"] == ["torch finds no NVIDIA GPU"]
    assert sorted(built) == ["gsplat", "nerfacc"] and len(report) == 10
    for method, peer in main.PEERS.items():
        ours, raced = report[f"{method} on the capture"], report[f"{method} against {peer}"]
        assert ours["curve"][-1]["step"] == 12 and ours["curve"][-1]["psnr"] == pytest.approx(ours["psnr"], abs=0.01)
        assert Image.open(ours["picture"]).size == (3 * 64, 48)
        assert raced["curve"][-1]["step"] == 3 and raced["goal_psnr"] > 3 and raced["tiny_cuda_nn"] is False
    assert report["fsnerf-splat against splatfacto"]["peer_had_points"]
    assert report["fsnerf against instant-ngp"]["winner"] != "ours"

    monkeypatch.setattr(stages, "tests", lambda folder, earlier: {})
    assert check.main() == 0
    assert report_in(tmp_path) | {"tests": None} == report | {"tests": None}


def test_other_flags_repeat_the_stages_that_they_change_and_a_failure_stops_only_those_that_need_it(
    tmp_path, monkeypatch
):
    ran = []

    def pretend(stage, *_):
        ran.append(stage.name)
        return {"status": "failed" if stage.arguments.get("method") == "fsnerf" else "passed"}

    monkeypatch.setattr(main, "run_apart", pretend)
    GpuCheck(None, tmp_path).main()
    assert [name for name, status in statuses(tmp_path).items() if status == "not run"] == [
        "fsnerf against instant-ngp"
    ]
    ran.clear()
    GpuCheck(None, tmp_path, race_seconds=5).main()
    assert ran == ["fsnerf on the demo scene", "fsnerf-splat against splatfacto"]


def test_the_time_limit_ends_a_stage_and_starts_no_other(tmp_path):
    assert GpuCheck(None, tmp_path, minutes=1e-12).main() == 1
    assert set(statuses(tmp_path).values()) == {"not run"}
    assert main.run_apart(Stage("machine", "machine", {}), {}, tmp_path, 0.01) == {"status": "out of time"}


@pytest.mark.parametrize(
    ("ours", "handicapped", "winner", "seconds"),
    [([15, 21], False, "ours", 2), ([15, 21], True, None, 2), ([15, 19], True, "peer", None)],
)
def test_the_goal_is_the_peers_best_score(ours, handicapped, winner, seconds):
    ours, theirs = ([Point(1 + i, i, psnr) for i, psnr in enumerate(curve)] for curve in (ours, [10, 18, 20, 19]))
    result = race.verdict(ours, theirs, "peer", handicapped)
    assert [result[key] for key in ("winner", "goal_psnr", "our_seconds", "peer_seconds")] == [winner, 20, seconds, 3]


def test_the_script_says_that_there_is_no_gpu(tmp_path, pytestconfig):
    environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    script = pytestconfig.rootpath / "scripts" / "gpu-check"
    done = subprocess.run([script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "torch finds no NVIDIA GPU" in done.stdout
    assert list(statuses(tmp_path / "outputs" / "gpu-check").values())[:3] == ["failed", "not run", "not run"]
