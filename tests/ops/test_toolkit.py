from importlib.metadata import distributions

import pytest
import torch

from fsnerf_plugin.ops.cuda import toolkit
from fsnerf_plugin.ops.cuda.toolkit import Toolkit, find_obstacle, find_toolkit


def write_nvcc(home, version, top=None):
    """Make an nvcc that only answers questions."""
    path = home / "bin" / "nvcc"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"#!/bin/sh\necho 'Cuda compilation tools, release {version}'\necho '#$ TOP={top or home}/bin/..'\n"
    )
    path.chmod(0o755)
    return home


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """It has a C++ compiler and no toolkit. pip installs into `site`."""
    (tmp_path / "usr" / "bin").mkdir(parents=True)
    (tmp_path / "usr" / "bin" / "c++").touch(0o755)
    for name in ("CUDA_HOME", "CUDA_PATH", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "usr" / "bin"))
    monkeypatch.setattr(toolkit, "_USUAL_PLACE", str(tmp_path / "local" / "bin"))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(toolkit, "distributions", lambda name: distributions(name=name, path=[str(tmp_path / "site")]))


@pytest.fixture
def from_pip(tmp_path):
    record = tmp_path / "site" / "nvidia_cuda_nvcc-13.0.88.dist-info" / "RECORD"
    record.parent.mkdir(parents=True)
    record.write_text("nvidia/cu13/bin/nvcc,,\nnvidia/cu13/bin/nvcc.profile,,\n")
    return write_nvcc(tmp_path / "site" / "nvidia" / "cu13", "13.0")


def test_the_extra_is_enough(from_pip):
    assert (find_toolkit(), find_obstacle(["8.6"])) == (Toolkit(from_pip, "13.0"), None)


def test_pips_compiler_comes_after_cuda_home_and_before_the_systems(from_pip, tmp_path, monkeypatch):
    write_nvcc(tmp_path / "usr", "13.1")
    assert find_toolkit().home == from_pip
    monkeypatch.setenv("CUDA_HOME", str(write_nvcc(tmp_path / "chosen", "13.2")))
    assert find_toolkit().version == "13.2"


def test_a_toolkit_of_another_major_version_does_not_hide_one_that_fits(from_pip, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(write_nvcc(tmp_path / "old", "11.8")))
    assert find_toolkit().home == from_pip
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    write_nvcc(tmp_path / "local", "12.4")
    assert find_toolkit().version == "12.4"


def test_the_toolkit_is_found_behind_a_wrapper_script(tmp_path):
    write_nvcc(tmp_path / "usr", "13.0", top=tmp_path / "cuda")
    assert find_toolkit() == Toolkit(tmp_path / "cuda", "13.0")


@pytest.mark.parametrize(
    ("cuda", "nvcc", "gpu", "cause", "cure"),
    [
        ("13.0", None, "8.6", "nvcc was not found", 'pip install ".[cuda]"'),
        ("13.0", "11.8", "7.5", "nvcc is CUDA 11.8 but torch uses 13.0", 'pip install ".[cuda]"'),
        ("12.6", "13.0", "7.0", "nvcc is CUDA 13.0 but torch uses 12.6", "the CUDA 12 toolkit"),
        ("13.0", "13.0", "7.0", "7.0 is too old for CUDA 13", "built for CUDA 12.6"),
        ("12.6", "12.6", "6.1", "6.1 is too old", "7.0 or later. Or hide that GPU"),
        (None, "13.0", "8.6", "built without CUDA", "a CUDA build of torch"),
    ],
)
def test_each_obstacle_comes_with_its_cure(cuda, nvcc, gpu, cause, cure, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    if nvcc:
        write_nvcc(tmp_path / "usr", nvcc)
    obstacle = find_obstacle([gpu, "9.0"])
    assert cause in obstacle.cause and cure in obstacle.cure


def test_a_missing_cpp_compiler_is_named_before_building(from_pip, tmp_path):
    (tmp_path / "usr" / "bin" / "c++").unlink()
    assert "install g++" in find_obstacle(["8.6"]).cure
