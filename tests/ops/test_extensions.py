import importlib
import shutil
import sys

import pytest
import torch
from filelock import FileLock

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops.cuda import extensions
from fsnerf_plugin.ops.cuda.extensions import build_extension, build_folder, extension_state, load_extension

FAILED_LOG = """\
[1/6] nvcc -Werror=cross-execution-space-call -c scan.cu -o scan.cuda.o
FAILED: scan.cuda.o
utils_math.cuh(12): warning #177-D: variable "error" was declared but never referenced
scan.cu(28): error: namespace "cub" has no member "Equality"
scan.cu(39): error: expected an expression
RuntimeError: Error building extension 'nerfacc_cuda'"""

# Stand-ins for torch's builder. Each run adds a line to `runs`.
COUNT_RUN = """
import json, os, pathlib, sys
arguments = json.loads(sys.argv[1])
folder = pathlib.Path(arguments["build_directory"])
assert not (folder / "lock").exists()
print(os.environ["TORCH_CUDA_ARCH_LIST"], os.environ["CUDA_HOME"], file=open(folder / "runs", "a"), flush=True)
"""
SUCCEEDS = COUNT_RUN + "(folder / (arguments['name'] + '.so')).write_text('not machine code')"
FAILS = COUNT_RUN + f"sys.exit({FAILED_LOG!r})"


def runs(extension="nerfacc"):
    return [line.split()[0] for line in (build_folder(extension) / "runs").read_text().splitlines()]


@pytest.fixture(autouse=True)
def nvcc(tmp_path, monkeypatch):
    """A machine with one GPU and a wrapper script for an nvcc that only answers questions."""
    path = tmp_path / "wrapper" / "bin" / "nvcc"
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release 13.0'\necho '#$ TOP={tmp_path}/cuda/bin/..'\n")
    path.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "wrapper"))
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(extensions, "gpu_architectures", lambda: ["8.6"])
    monkeypatch.setattr(extensions, "_COMPILE", SUCCEEDS)
    for extension in extensions.EXTENSIONS:
        monkeypatch.delitem(sys.modules, f"{extension}.csrc", raising=False)
    return path


def test_asking_for_the_state_writes_nothing(tmp_path):
    assert extension_state("gsplat").status == "unbuilt"
    assert not (tmp_path / "builds").exists()


def test_the_toolkit_is_found_behind_a_wrapper_script(tmp_path):
    assert extensions.find_toolkit() == extensions.Toolkit(tmp_path / "cuda", "13.0")


def test_a_build_is_reused_by_gpus_that_can_run_it_even_without_nvcc(monkeypatch):
    build_extension("nerfacc", ["8.0"])
    monkeypatch.setattr(extensions, "find_toolkit", lambda: None)
    build_extension("nerfacc", ["8.6"])
    assert runs() == ["8.0"]
    assert extension_state("nerfacc").status == "ready"


@pytest.mark.parametrize(("built", "both"), [("8.9", "8.6;8.9"), ("7.5", "7.5;8.6"), ("12.0", "8.6;12.0")])
def test_a_new_gpu_adds_its_architecture_to_the_build(built, both):
    build_extension("nerfacc", [built])
    assert extension_state("nerfacc").status == "unbuilt"
    build_extension("nerfacc", ["8.6"])
    assert runs() == [built, both]


@pytest.mark.parametrize(("compilers", "count"), [(1, 4), (6, 6), (16, 16), (64, 24)])
def test_gsplat_is_bundled_whole_for_all_compilers_and_a_second_build_keeps_the_bundles(compilers, count, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", str(compilers))
    build_extension("gsplat", ["8.6"])
    bundles = {path: path.stat().st_mtime_ns for path in build_folder("gsplat").glob("*.cu")}
    contents = [path.read_text().split('"')[1::2] for path in bundles]
    sources = (extensions._package_folder("gsplat") / "cuda" / "csrc").glob("*.cu")
    assert sorted(name for names in contents for name in names) == sorted(path.name for path in sources)
    assert len(bundles) == count
    assert all(sum(name.startswith("rasterize_to_pixels") for name in names) <= 1 for names in contents)
    monkeypatch.setenv("MAX_JOBS", "5")
    build_extension("gsplat", ["9.0"])
    assert bundles == {path: path.stat().st_mtime_ns for path in bundles}


@pytest.mark.parametrize("extension", extensions.EXTENSIONS)
def test_msvc_gets_only_flags_of_its_own(extension, monkeypatch, tmp_path):
    headers = tmp_path / "site packages" / "nvidia" / "cu13" / "include"
    headers.mkdir(parents=True)
    build_folder(extension).mkdir(parents=True)
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "site packages" / "torch" / "__init__.py"))
    assert extensions._build_arguments(extension)["extra_cflags"] == ["-O3", f"'-idirafter{headers}'"]
    monkeypatch.setattr(extensions, "_uses_msvc", lambda: True)
    arguments = extensions._build_arguments(extension)
    assert arguments["extra_cflags"] == ["/O2", f"/I{headers}"]
    assert [flag for flag in arguments["extra_cuda_cflags"] if "Xcompiler" in flag] == [f"-Xcompiler=/I{headers}"]


def test_the_library_calls_the_binary_that_we_built(monkeypatch):
    binary = type(sys)("nerfacc_cuda")
    binary.is_cub_available = lambda: "from our build"
    monkeypatch.setattr(extensions, "_import_binary", lambda extension: binary)
    monkeypatch.delitem(sys.modules, "nerfacc.cuda._backend", raising=False)
    import nerfacc.cuda

    monkeypatch.setattr(nerfacc.cuda, "_backend", None, raising=False)
    try:
        load_extension("nerfacc")
        assert nerfacc.cuda.is_cub_available() == "from our build"
    finally:
        sys.modules.pop("nerfacc.csrc", None)
        sys.modules.pop("nerfacc.cuda._backend", None)
    assert runs() == ["8.6"]


def test_a_failed_build_keeps_its_first_error_and_is_retried_only_on_request(monkeypatch):
    monkeypatch.setattr(extensions, "_COMPILE", FAILS)
    for _ in range(2):
        with pytest.raises(FsnerfError, match=r'failed: scan.cu\(28\): error: namespace "cub".*build.log'):
            load_extension("nerfacc")
    assert runs() == ["8.6"]
    monkeypatch.setattr(extensions, "_COMPILE", SUCCEEDS)
    build_extension("nerfacc", ["8.6"])
    assert extension_state("nerfacc").status == "ready"


@pytest.mark.parametrize(
    "cause",
    [
        "CUDAContextLight.h:8:10: fatal error: cusparse.h: No such file or directory",
        "nvcc fatal   : Unsupported gpu architecture 'compute_61'",
        "/usr/bin/ld: cannot find -lcudart: No such file or directory",
        "Killed",
    ],
)
def test_the_first_error_is_the_cause_and_not_the_summary(cause):
    assert (
        extensions.first_error(f"FAILED: a.o\n{cause}\ncollect2: error: ld returned 1\nRuntimeError: failed") == cause
    )


def test_a_binary_that_does_not_load_names_the_folder_to_delete():
    with pytest.raises(FsnerfError, match="does not load") as error:
        load_extension("gsplat")
    assert f"Delete {build_folder('gsplat')}" in str(error.value)


def test_what_a_killed_build_left_behind_does_not_block_the_next():
    folder = build_folder("nerfacc")
    folder.mkdir(parents=True)
    for leftover in ("lock", "owner", "nerfacc_cuda.so"):
        (folder / leftover).touch()
    assert extension_state("nerfacc").status == "unbuilt"
    build_extension("nerfacc", ["8.6"])
    assert extension_state("nerfacc").status == "ready"


def test_a_running_build_is_told_from_a_killed_one():
    build_folder("nerfacc").mkdir(parents=True)
    with FileLock(build_folder("nerfacc") / "owner"):
        assert extension_state("nerfacc").status == "building"


def test_a_toolkit_of_another_major_version_is_refused_before_building(nvcc):
    nvcc.write_text(nvcc.read_text().replace("13.0", "11.8"))
    with pytest.raises(FsnerfError, match=r"nvcc is CUDA 11.8 but torch uses 13.0\. Install the CUDA 13 toolkit"):
        load_extension("gsplat")


def test_an_unwritable_cache_names_the_setting_that_moves_it(nvcc, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(nvcc / "below-a-file"))
    with pytest.raises(FsnerfError, match="Set TORCH_EXTENSIONS_DIR"):
        load_extension("gsplat")


@pytest.mark.parametrize("arguments", [[], ["sm_86"]])
def test_building_ahead_without_a_gpu_asks_for_a_compute_capability(arguments, monkeypatch):
    monkeypatch.setattr(extensions, "gpu_architectures", list)
    with pytest.raises(FsnerfError, match=r"scripts/build-cuda 8\.6"):
        extensions.main(arguments)


def test_a_shipped_binary_that_does_not_load_is_built_anew(tmp_path, monkeypatch):
    package = shutil.copytree(extensions._package_folder("nerfacc") / "cuda", tmp_path / "nerfacc" / "cuda").parent
    (package / "csrc.so").write_text("made for another torch")
    monkeypatch.setattr(extensions, "_package_folder", lambda extension: package)
    monkeypatch.setattr(importlib.import_module("nerfacc"), "__path__", [str(package)])
    assert extension_state("nerfacc").status == "unbuilt"
    build_extension("nerfacc", ["8.6"])
    assert runs() == ["8.6"] and "built for 8.6" in extension_state("nerfacc").detail
