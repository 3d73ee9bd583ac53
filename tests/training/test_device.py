import copy

import numpy as np
import pytest
import torch
import yaml

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops.cuda import extensions, toolkit, trial
from fsnerf_plugin.runs import device
from fsnerf_plugin.runs.device import choose_device
from fsnerf_plugin.training.budgets import BUDGETS
from tests.runs import open_run, parse


@pytest.fixture(autouse=True)
def new_process():
    caches = device.extension_fault, device._warn_once
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def loaded(monkeypatch):
    loaded = []
    monkeypatch.setattr(extensions, "load_extension", loaded.append)
    monkeypatch.setattr(trial, "require_agreement", lambda extension: None)
    return loaded


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def no_nvcc(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(toolkit, "gpu_architectures", lambda: ["8.6"])
    monkeypatch.setattr(extensions, "_shipped_binary", lambda extension: None)
    monkeypatch.setattr(toolkit, "find_toolkit", lambda: None)


def test_without_a_gpu_nothing_is_built_or_said(no_gpu, loaded, capsys):
    assert choose_device("auto", "nerfacc") == "cpu"
    assert (loaded, capsys.readouterr().out) == ([], "")


def test_asking_for_cuda_without_a_gpu_is_an_error(no_gpu, loaded):
    with pytest.raises(FsnerfError, match=r"--machine\.device-type cuda .* no NVIDIA GPU"):
        choose_device("cuda", "gsplat")
    assert loaded == []


def test_a_gpu_is_used_after_loading_only_the_extension_needed(gpu, loaded):
    assert [choose_device("auto", "gsplat"), choose_device("cuda", "gsplat")] == ["cuda", "cuda"]
    assert loaded == ["gsplat"]


def test_asking_for_the_cpu_leaves_the_gpu_alone(gpu, loaded):
    assert choose_device("cpu", "gsplat") == "cpu"
    assert loaded == []


def test_a_gpu_without_nvcc_gives_the_cpu_and_says_why_once(gpu, no_nvcc, capsys):
    assert [choose_device("auto", "nerfacc") for _ in range(2)] == ["cpu", "cpu"]
    said = capsys.readouterr().out
    assert said.count("nvcc was not found") == 1
    assert said.count("\n") == 1 and "running on the CPU" in said and said.endswith('pip install ".[cuda]"\n')


def test_asking_for_cuda_without_nvcc_stops_with_the_cause(gpu, no_nvcc):
    with pytest.raises(FsnerfError, match="nvcc was not found"):
        choose_device("cuda", "nerfacc")


def test_mps_gives_the_cpu_and_says_why_once(capsys):
    assert [choose_device("mps", "nerfacc"), choose_device("mps", "gsplat")] == ["cpu", "cpu"]
    assert capsys.readouterr().out.count("Apple") == 1


def test_opening_a_run_on_a_machine_with_a_gpu_starts_no_build(trained, no_nvcc, monkeypatch, tmp_path, capsys):
    run = trained("fsnerf-splat")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(toolkit, "find_toolkit", lambda: toolkit.Toolkit(tmp_path, "13.0"))
    monkeypatch.setattr(extensions, "_compile", lambda *_: pytest.fail("a build was started"))
    assert open_run(run).device.type == "cpu"
    assert "gsplat's CUDA extension is not built yet. Running on the CPU" in capsys.readouterr().out


def test_opening_a_run_does_not_try_a_failed_build_again(gpu, loaded, monkeypatch):
    monkeypatch.setattr(extensions, "extension_state", lambda extension: extensions.ExtensionState("failed", ""))
    assert (device.device_for_opening("nerfacc"), loaded) == ("cpu", [])


def test_opening_a_run_uses_a_build_that_exists(gpu, loaded, monkeypatch):
    monkeypatch.setattr(extensions, "extension_state", lambda extension: extensions.ExtensionState("ready", ""))
    assert (device.device_for_opening("nerfacc"), loaded) == ("cuda", ["nerfacc"])


@pytest.mark.parametrize("flags", [(), ("--machine.device-type", "auto")])
def test_auto_passes_the_check_of_nerfstudios_main_branch_and_is_still_auto(method, flags, tmp_path, gpu, loaded):
    machine = copy.deepcopy(parse(method, tmp_path, tmp_path, *flags)).machine
    assert machine.device_type in ["cpu"] and machine.device_type in ["cuda", "cpu"]
    assert choose_device(machine.device_type, "gsplat") == "cuda"
    assert "\ndevice_type: auto\n" in yaml.dump(machine)


def test_a_gpus_budget_is_never_below_the_cpus_and_grows_with_the_quality(method):
    def sizes(budget):
        """Shorter steps along a ray cost more."""
        return np.hstack([np.negative(size) if name == "step_sizes" else size for name, size in vars(budget).items()])

    cpu, cuda = (
        np.array([sizes(BUDGETS[method][name][quality]) for quality in ("draft", "standard", "best")])
        for name in ("cpu", "cuda")
    )
    assert (cuda >= cpu).all() and (np.diff(cuda, axis=0) >= 0).all()


@pytest.mark.parametrize(("quality", "device"), [("best", "cpu"), ("standard", "cuda"), ("best", "cuda")])
def test_twenty_photos_are_too_few_for_higher_harmonics(quality, device):
    degrees = [BUDGETS["fsnerf-splat"][device][quality].shape_flags(photos)["sh_degree"] for photos in range(1, 500)]
    assert degrees == sorted(degrees) and (degrees[19], degrees[-1]) == (1, 3)
