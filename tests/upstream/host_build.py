"""Compiles what `ops/cuda/csrc` builds for a GPU with g++ instead, so that it runs on CPU tensors.

That is the installed gsplat's and nerfacc's own source: their kernels, and the C++ that launches them.
"""

import ctypes
import hashlib
import importlib.util
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from fsnerf_plugin.ops.cuda import building
from fsnerf_plugin.ops.cuda.libraries import EXTENSIONS

HERE = Path(__file__).parent
# cuda_on_host.h takes their place.
CUDA_HEADERS = (
    *("cuda.h", "cuda_fp16.h", "cuda_runtime.h", "cooperative_groups.h", "cooperative_groups/reduce.h"),
    *("cub/device/device_radix_sort.cuh", "thrust/iterator/reverse_iterator.h"),
    *("ATen/cuda/Atomic.cuh", "c10/cuda/CUDACachingAllocator.h", "c10/cuda/CUDAGuard.h"),
)
# All that is changed in the libraries' text: launches, casts that saturate on a GPU, and two checks of our own.
REWRITES = {
    r"([\w:]+(?:<[^<>]*>)?)\s*<<<(.*?)>>>": r"launcher([](auto... given) { \1(given...); }, \2)",
    r"\((u?int32_t)\)(radius|(?:floor|ceil)\(tile_[^()]*\))": r"saturated<\1>(\2)",
    r"binaries\[cell_id\]": "binaries[within(cell_id, n_grids * resolution.x * resolution.y * resolution.z)]",
    r"while \(true\)": "while (not_stuck())",
}

needs_compiler = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux")


def _rewritten_sources():
    files = {}
    for extension in EXTENSIONS:
        unit = (building.SOURCES / f"{extension}_kernels.cu").read_text()
        for name in re.findall(r'#include "(\w+\.cu)"', unit):
            files[name] = (building.library_includes(extension)[0] / name).read_text()
    for old, new in REWRITES.items():
        assert any(re.search(old, text, re.DOTALL) for text in files.values()), f"no file has {old} any longer"
        files = {name: re.sub(old, new, text, flags=re.DOTALL) for name, text in files.items()}
    # One unit holds both libraries, to read torch's headers once. gsplat goes first, ahead of nerfacc's macros.
    parts = [f"{extension}_{part}" for extension in ("gsplat", "nerfacc") for part in ("kernels.cu", "module.cpp")]
    return files | {"both.cpp": "".join(f'#include "{name}"\n' for name in ("cuda_on_host.h", *parts))}


def _compile(files, binary):
    folder, torch_folder = binary.parent, Path(torch.__file__).parent
    building.write_blank_headers(folder, (*building.UNUSED_HEADERS, *CUDA_HEADERS))
    for name, text in files.items():
        (folder / name).write_text(text)
    includes = [folder, HERE, building.SOURCES, building.SOURCES / "lean"]
    includes += [path for extension in EXTENSIONS for path in building.library_includes(extension)]
    includes += [torch_folder / "include", sysconfig.get_path("include")]
    flags = ["-std=c++20", "-O1", "-w", "-shared", "-fPIC", "-fno-strict-aliasing"]
    # A fortified long jump refuses to go to another stack.
    flags += ["-U_FORTIFY_SOURCE", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    libraries = [f"-L{torch_folder / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    command = ["g++", *flags, *(f"-I{path}" for path in includes), "both.cpp", *libraries, "-o", "unfinished.so"]
    subprocess.run(command, cwd=folder, check=True)
    (folder / "unfinished.so").rename(binary)


@cache
def _binary():
    """Test processes share one build, which is kept until something in it changes."""
    files = _rewritten_sources()
    ours = [Path(__file__), *sorted(HERE.glob("*.h")), *sorted(building.SOURCES.rglob("*.*"))]
    key = repr((sys.version, torch.__version__, files, [path.read_text() for path in ours]))
    binary = HERE / "__pycache__" / f"host-{hashlib.sha256(key.encode()).hexdigest()[:16]}" / "both.so"
    binary.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(binary.with_suffix(".lock")):
        if not binary.exists():
            _compile(files, binary)
    return binary


@cache
def host_module(extension):
    spec = importlib.util.spec_from_file_location(building.module_name(extension), _binary())
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def host_variable(name):
    """One of the counters and switches of cuda_on_host.h."""
    return ctypes.c_int.in_dll(ctypes.CDLL(str(_binary())), name)
