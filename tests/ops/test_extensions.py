import importlib
import shutil
import subprocess
import sys

import pytest
import torch
from filelock import FileLock

from fsnerf_plugin.console import heard_by
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.events import ProgressEvent
from fsnerf_plugin.ops.cuda import building, extensions, libraries, toolkit
from fsnerf_plugin.ops.cuda.extensions import build_extension, build_folder, extension_state, load_extension

FAILED_LOG = """\
[1/6] nvcc -Werror=cross-execution-space-call -c scan.cu -o scan.cuda.o
FAILED: scan.cuda.o
utils_math.cuh(12): warning #177-D: variable "error" was declared but never referenced
scan.cu(28): error: namespace "cub" has no member "Equality"
scan.cu(39): error: expected an expression
RuntimeError: Error building extension 'fsnerf_nerfacc'"""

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
def machine(tmp_path, monkeypatch):
    """A machine with one GPU and a toolkit that suits it."""
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(toolkit, "find_toolkit", lambda: toolkit.Toolkit(tmp_path / "cuda", "13.0"))
    monkeypatch.setattr(toolkit, "gpu_architectures", lambda: ["8.6"])
    monkeypatch.setattr(building, "_COMPILE", SUCCEEDS)


def test_asking_for_the_state_writes_nothing(tmp_path):
    assert extension_state("gsplat").status == "unbuilt"
    assert not (tmp_path / "builds").exists()


def test_a_build_is_reused_by_gpus_that_can_run_it_even_without_nvcc(monkeypatch):
    build_extension("nerfacc", ["8.0"])
    monkeypatch.setattr(toolkit, "find_toolkit", lambda: None)
    build_extension("nerfacc", ["8.6"])
    assert runs() == ["8.0"]
    assert extension_state("nerfacc").status == "ready"


@pytest.mark.parametrize(("built", "both"), [("8.9", "8.6;8.9"), ("7.5", "7.5;8.6"), ("12.0", "8.6;12.0")])
def test_a_new_gpu_adds_its_architecture_to_the_build(built, both):
    build_extension("nerfacc", [built])
    assert extension_state("nerfacc").status == "unbuilt"
    build_extension("nerfacc", ["8.6"])
    assert runs() == [built, both]


def test_a_new_build_must_pass_its_trial_again():
    build_extension("nerfacc", ["7.5"])
    extensions.record_of_trials("nerfacc").write_text("Test GPU\n")
    build_extension("nerfacc", ["8.6"])
    assert not extensions.record_of_trials("nerfacc").exists()


def test_a_build_of_other_sources_of_ours_is_not_reused(tmp_path, monkeypatch):
    monkeypatch.setattr(building, "SOURCES", shutil.copytree(building.SOURCES, tmp_path / "csrc"))
    build_extension("nerfacc", ["8.6"])
    (building.SOURCES / "lean" / "torch" / "extension.h").write_text("// A later release.")
    assert extension_state("nerfacc").status == "unbuilt"


def test_the_linker_finds_a_runtime_that_has_only_its_versioned_name(tmp_path):
    runtime = tmp_path / "cuda" / "lib" / "libcudart.so.13"
    runtime.parent.mkdir(parents=True)
    runtime.touch()
    build_extension("nerfacc", ["8.6"])
    assert (build_folder("nerfacc") / "libcudart.so").samefile(runtime)


def test_progress_follows_the_compilers_phases_while_it_runs(monkeypatch):
    """This builder goes on only once the listener has heard of its third phase."""
    program = """
import time
(folder / "phases.csv").write_text("phase name , metric , unit\\n" + 3 * "cicc , 9.0 , ms\\n")
while not (folder / "heard").exists():
    time.sleep(0.01)
"""
    monkeypatch.setattr(building, "_COMPILE", SUCCEEDS + program)
    unfinished = []

    def listen(event):
        if isinstance(event, ProgressEvent) and not (heard := build_folder("gsplat") / "heard").exists():
            unfinished.append(event.fraction)
            if event.done == 3:
                heard.touch()

    with heard_by(listen):
        build_extension("gsplat", ["8.6"])
    assert len(set(unfinished)) == 4 and unfinished == sorted(unfinished) and 0.2 < unfinished[-1] < 0.8


def test_our_calls_reach_our_binaries_and_stock_calls_reach_the_libraries_own():
    program = """
import sys, types, gsplat, nerfacc.cuda, torch
from fsnerf_plugin.ops.cuda import extensions, libraries

def binary(owner):
    return types.SimpleNamespace(isect_offset_encode=lambda *_: owner, traverse_grids=lambda: owner)

extensions.build_extension = lambda *_: None
extensions._import_binary = lambda extension: binary("ours")
for extension in libraries.EXTENSIONS:
    extensions.load_extension(extension)
    assert not {f"{extension}.csrc", f"{extension}.cuda._backend"} & set(sys.modules)
    sys.modules[f"{extension}.csrc"] = binary("stock")
for splats, rays in ((gsplat, nerfacc.cuda), (libraries.gsplat, libraries.nerfacc_grid._C)):
    print(splats.isect_offset_encode(torch.zeros(0), 1, 1, 1), rays.traverse_grids())
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.split() == ["stock", "stock", "ours", "ours"]


def test_a_failed_build_keeps_its_first_error_and_is_tried_again(monkeypatch):
    monkeypatch.setattr(building, "_COMPILE", FAILS)
    with pytest.raises(FsnerfError, match=r'failed: scan.cu\(28\): error: namespace "cub".*build.log'):
        load_extension("nerfacc")
    state = extension_state("nerfacc")
    assert state.status == "failed" and "scan.cu(28)" in state.detail
    monkeypatch.setattr(building, "_COMPILE", SUCCEEDS)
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
    assert building.first_error(f"FAILED: a.o\n{cause}\ncollect2: error: ld returned 1\nRuntimeError: failed") == cause


def test_a_binary_that_does_not_load_names_the_folder_to_delete():
    with pytest.raises(FsnerfError, match="does not load") as error:
        load_extension("gsplat")
    assert f"Delete {build_folder('gsplat')}" in str(error.value)


def test_what_a_killed_build_left_behind_does_not_block_the_next():
    folder = build_folder("nerfacc")
    folder.mkdir(parents=True)
    for leftover in ("lock", "owner", "fsnerf_nerfacc.so"):
        (folder / leftover).touch()
    assert extension_state("nerfacc").status == "unbuilt"
    build_extension("nerfacc", ["8.6"])
    assert extension_state("nerfacc").status == "ready"


def test_a_running_build_is_told_from_a_killed_one():
    build_folder("nerfacc").mkdir(parents=True)
    with FileLock(build_folder("nerfacc") / "owner"):
        assert extension_state("nerfacc").status == "building"


def test_an_unwritable_cache_names_the_setting_that_moves_it(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "file" / "below"))
    with pytest.raises(FsnerfError, match="Set TORCH_EXTENSIONS_DIR"):
        load_extension("gsplat")


@pytest.mark.parametrize("arguments", [[], ["sm_86"]])
def test_building_ahead_without_a_gpu_asks_for_a_compute_capability(arguments, monkeypatch):
    monkeypatch.setattr(toolkit, "gpu_architectures", list)
    with pytest.raises(FsnerfError, match=r"cuda\.extensions 8\.6"):
        extensions.main(arguments)


def test_a_shipped_binary_that_does_not_load_is_built_anew(tmp_path, monkeypatch):
    package = shutil.copytree(libraries.package_folder("nerfacc") / "cuda", tmp_path / "nerfacc" / "cuda").parent
    (package / "csrc.so").write_text("made for another torch")
    monkeypatch.setattr(extensions, "package_folder", lambda extension: package)
    monkeypatch.setattr(importlib.import_module("nerfacc"), "__path__", [str(package)])
    assert extension_state("nerfacc").status == "unbuilt"
    build_extension("nerfacc", ["8.6"])
    assert runs() == ["8.6"] and "built for 8.6" in extension_state("nerfacc").detail
