"""The check before a first run, on a host that stands for a good GPU or a faulty one."""

import pytest
import torch

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops import cuda
from fsnerf_plugin.ops.cuda import extensions, trial
from fsnerf_plugin.ops.cuda.libraries import EXTENSIONS, LOADERS
from fsnerf_plugin.runs import device
from tests.training.test_device import new_process  # noqa: F401
from tests.upstream.host_build import host_variable, needs_compiler
from tests.upstream.route import cuda_route
from tests.upstream.strays import forbid_strays, is_on_host

pytestmark = [pytest.mark.upstream, needs_compiler]

# The trial's own process, with the host's build in the place of the GPU's.
ON_THE_HOST = """
import pytest, sys
sys.path[:] = sys.argv[3:]
from fsnerf_plugin.ops.cuda import extensions
from tests.training.test_device import new_process  # noqa: F401
from tests.upstream.host_build import host_variable
from tests.upstream.route import cuda_route
cuda_route(pytest.MonkeyPatch())
extensions.load_extension = lambda extension: None
host_variable("loses_atomic_sums").value = {faulty}
"""
RESULTS = [
    ("gsplat", "fully_fused_projection_fwd", 3),
    ("gsplat", "fully_fused_projection_bwd", 0),
    ("gsplat", "fully_fused_projection_bwd", 4),
    ("gsplat", "compute_sh_fwd", None),
    ("gsplat", "compute_sh_bwd", 0),
    ("gsplat", "rasterize_to_pixels_fwd", 0),
    *(("gsplat", "rasterize_to_pixels_bwd", position) for position in range(5)),
    ("nerfacc", "ray_aabb_intersect", 1),
    ("nerfacc", "exclusive_sum", None),
]


class TestTheScenes:
    @pytest.fixture(autouse=True)
    def route(self, monkeypatch):
        cuda_route(monkeypatch)

    @pytest.mark.parametrize("extension", EXTENSIONS)
    def test_the_real_kernels_pass_with_room_for_a_gpus_rounding(self, extension, monkeypatch):
        monkeypatch.setattr(trial, "TOLERANCE", trial.TOLERANCE / 5)
        assert trial.disagreements(extension, "cpu") == []

    @pytest.mark.parametrize("extension", EXTENSIONS)
    def test_nothing_is_left_on_the_host(self, extension):
        with forbid_strays():
            assert not any(map(is_on_host, trial.SCENES[extension](cuda, "cpu").values()))

    @pytest.mark.parametrize(("extension", "call", "position"), RESULTS)
    def test_a_result_that_is_a_twentieth_too_small_is_caught(self, extension, call, position, monkeypatch):
        real = getattr(LOADERS[extension]._C, call)

        def wrong(*arguments):
            results = real(*arguments)
            (results if position is None else results[position]).mul_(0.95)
            return results

        monkeypatch.setattr(LOADERS[extension]._C, call, wrong)
        assert trial.disagreements(extension, "cpu")

    def test_a_scan_whose_threads_do_not_wait_for_each_other_is_caught(self, monkeypatch):
        monkeypatch.setattr(host_variable("skips_barriers"), "value", 1)
        assert "colour" in trial.disagreements("nerfacc", "cpu")


class TestBeforeTraining:
    @pytest.fixture(autouse=True)
    def new_machine(self, monkeypatch, tmp_path):
        monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(extensions, "load_extension", lambda extension: None)
        monkeypatch.setattr(trial, "_kinds_of_gpu", lambda: {"Test GPU": "cpu"})

    def test_a_wrong_kernel_is_named_and_the_run_trains_on_the_cpu(self, start, monkeypatch, capsys):
        monkeypatch.setattr(trial, "_START", ON_THE_HOST.format(faulty=1) + trial._START)
        assert device.choose_device("auto", "gsplat") == "cpu"
        said = capsys.readouterr().out
        assert "running on the CPU, since gsplat's" in said
        assert "on the Test GPU, it disagrees with the CPU in the gradient of means" in said
        assert not extensions.record_of_trials("gsplat").exists()
        with pytest.raises(FsnerfError, match=r"device-type cuda was given, but .* disagrees"):
            device.choose_device("cuda", "gsplat")
        trainer = start("fsnerf-splat")
        assert trainer.device == "cpu" and trainer.train_iteration(0)[0].isfinite()

    def test_a_pass_is_remembered_for_that_kind_of_gpu(self, monkeypatch):
        monkeypatch.setattr(trial, "_START", ON_THE_HOST.format(faulty=0) + trial._START)
        assert device.choose_device("auto", "gsplat") == "cuda"
        monkeypatch.setattr(trial, "_START", "raise SystemExit(1)")
        trial.require_agreement("gsplat")
        monkeypatch.setattr(trial, "_kinds_of_gpu", lambda: {"Test GPU": "cpu", "Other GPU": "cpu"})
        with pytest.raises(FsnerfError, match="on the Other GPU"):
            trial.require_agreement("gsplat")

    @pytest.mark.parametrize(
        ("program", "seconds", "cause"),
        [
            ("import os; os.kill(os.getpid(), 9)", 600, "crashed with status -9"),
            ("raise RuntimeError('CUDA error: no kernel image\\nSearch for it')", 600, "CUDA error: no kernel image."),
            ("import time; time.sleep(600)", 0.1, "was not done after 0.1 s"),
        ],
        ids=["crash", "error", "hang"],
    )
    def test_a_trial_that_does_not_finish_gives_the_cpu(self, program, seconds, cause, monkeypatch, capsys):
        monkeypatch.setattr(trial, "_START", program)
        monkeypatch.setattr(trial, "_SECONDS", seconds)
        assert device.choose_device("auto", "nerfacc") == "cpu"
        assert cause in capsys.readouterr().out
