import re
import subprocess
import sys

import pytest
import torch

from fsnerf_plugin.cli import doctor
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.ops.cuda import extensions, toolkit
from fsnerf_plugin.runs.device import extension_fault


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(extensions, "_compile", lambda *_: pytest.fail("a build was started"))

    def report():
        main(["doctor"])
        return re.sub(" +", " ", capsys.readouterr().out)

    return report


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Test GPU")
    monkeypatch.setattr(toolkit, "gpu_architectures", lambda: ["8.6"])
    monkeypatch.setattr(extensions, "_shipped_binary", lambda extension: None)
    monkeypatch.setattr(toolkit, "find_toolkit", lambda: toolkit.Toolkit(tmp_path, "13.0"))
    extension_fault.cache_clear()
    yield
    extension_fault.cache_clear()


def test_the_command_reports_the_versions_installed():
    command = [sys.executable, "-m", "fsnerf_plugin.cli.main", "doctor"]
    assert re.search(r"nerfstudio +1\.1\.5", subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def test_without_a_gpu_both_methods_run_on_the_cpu(report, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert report().count("will run on the CPU") == 2


def test_an_unbuilt_extension_is_reported_and_not_built(report, gpu):
    text = report()
    assert "Test GPU, compute capability 8.6" in text
    assert "fsnerf-splat will run on the GPU, with gsplat, once that is built" in text


def test_a_gpu_without_nvcc_gets_the_cure(report, gpu, monkeypatch):
    monkeypatch.setattr(toolkit, "find_toolkit", lambda: None)
    text = report()
    assert re.search(r'nerfacc extension nvcc was not found\nfsnerf: -> .*pip install "\.\[cuda\]"', text)
    assert text.count("will run on the CPU") == 2


def test_an_older_card_is_told_what_it_needs(report, gpu, monkeypatch):
    monkeypatch.setattr(toolkit, "gpu_architectures", lambda: ["7.0"])
    text = report()
    assert "-> Install a torch that was built for CUDA 12.6" in text and text.count("will run on the CPU") == 2


def test_a_binary_that_does_not_load_is_not_called_ready(report, gpu, monkeypatch):
    folder = extensions.build_folder("gsplat")
    folder.mkdir(parents=True)
    (folder / "fsnerf_gsplat.so").write_text("not machine code")
    (folder / "architectures").write_text("8.6")
    text = report()
    assert "its binary does not load" in text
    assert "fsnerf-splat will run on the CPU" in text


@pytest.mark.skipif(sys.platform != "linux", reason="the cures name Debian packages")
def test_each_missing_part_comes_with_its_cure(report, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(doctor, "EXPORTER_LIBRARIES", {"libc.so.6": "libc6", "libabsent.so.1": "libabsent1"})
    monkeypatch.setattr(doctor, "PHOTOS_PACKAGES", ("absent-package",))
    text = report()
    assert "-> sudo apt-get install ffmpeg\n" in text
    assert "-> sudo apt-get install libabsent1\n" in text
    assert "-m pip install absent-package\n" in text
    assert "torchvision.models.alexnet(weights='DEFAULT')" in text


def test_without_pymeshlab_it_says_that_ns_export_fails_and_what_serves(report, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymeshlab", None)
    assert "so ns-export fails\nfsnerf: -> Use `fsnerf export`" in report()


def test_with_a_gpu_it_says_whether_triton_is_there(report, gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert "Triton not installed, so steps on the GPU use plain torch" in report()
