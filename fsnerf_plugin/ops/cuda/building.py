"""Compiles the part of nerfacc or gsplat that we call, from the installed package's unedited source."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

from fsnerf_plugin.console import progress
from fsnerf_plugin.ops.cuda.libraries import Extension, package_folder
from fsnerf_plugin.ops.cuda.toolkit import Toolkit

SOURCES = Path(__file__).with_name("csrc")
# The libraries include these and use nothing of them. They are slow to read, and need cuBLAS, cuSPARSE and cuRAND.
UNUSED_HEADERS = (
    "ATen/cuda/CUDAContext.h",
    "ATen/cuda/CUDAGeneratorImpl.h",
    "ATen/cuda/CUDAGraphsUtils.cuh",
    "ATen/cuda/Exceptions.h",
    "cub/cub.cuh",
    "curand.h",
    "curand_kernel.h",
    "curand_philox4x32_x.h",
)
_COMPILE = "import json, sys; from torch.utils.cpp_extension import load; load(**json.loads(sys.argv[1]))"
# nvcc adds a row to this file after each of its phases.
_PHASES = "phases.csv"


def module_name(extension: Extension) -> str:
    return f"fsnerf_{extension}"


def library_includes(extension: Extension) -> list[Path]:
    sources = package_folder(extension) / "cuda" / "csrc"
    return [sources, sources / "third_party" / "glm"] if extension == "gsplat" else [sources]


def write_blank_headers(folder: Path, names: tuple[str, ...] = UNUSED_HEADERS) -> Path:
    for path in (folder / name for name in names):
        if not path.exists():  # a newer file would be compiled again
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    return folder


def compile_extension(extension: Extension, architectures: list[str], toolkit: Toolkit, log: Path) -> bool:
    """Build in the log's folder, and say whether that worked.

    torch's builder gets a process of its own, since it reads its settings on import and remembers failed attempts.
    """
    folder = log.parent
    # Older torch waits for ever on a `lock` that a killed build left. We hold the folder, so any lock in it is stale.
    for leftover in ("lock", _PHASES):
        (folder / leftover).unlink(missing_ok=True)
    environment = {
        **os.environ,
        "CUDA_HOME": str(toolkit.home),
        "TORCH_CUDA_ARCH_LIST": ";".join(architectures),
        # pip puts ninja beside Python, which is not on PATH unless the environment is activated.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
    }
    command = [sys.executable, "-c", _COMPILE, json.dumps(_arguments(extension, toolkit, folder))]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT) as builder,
    ):
        costs = _phase_costs(len(architectures))
        for phase in progress(range(len(costs)), f"compiling {extension}", costs):
            while builder.poll() is None and (phase == len(costs) - 1 or _phases_done(folder) <= phase):
                time.sleep(0.1)
            if builder.returncode:
                break
    return builder.returncode == 0


def first_error(log: str) -> str:
    """Return the line of a build log that names the cause. What follows it is mostly consequences."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    compiler = re.compile(r"\berror( #[\w-]+)?\s*:|nvcc fatal|cannot find -l|undefined reference|^Killed|: not found$")
    return next((line for line in lines if compiler.search(line)), lines[-1] if lines else "the build was killed")


def _arguments(extension: Extension, toolkit: Toolkit, folder: Path) -> dict[str, Any]:
    """Return the arguments of torch's builder. The kernels get the flags that their library gives them."""
    includes = [write_blank_headers(folder / "blank"), SOURCES / "lean", *library_includes(extension)]
    fast_math = ["--use_fast_math"] if extension == "gsplat" else []
    return {
        "name": module_name(extension),
        "sources": [str(SOURCES / f"{extension}_{part}") for part in ("kernels.cu", "module.cpp")],
        # The compilers run in the build folder. Naming what is there by relative paths needs no quoting.
        "extra_cuda_cflags": ["-O3", *fast_math, "--disable-warnings", f"--time={_PHASES}"],
        "extra_cflags": ["/O1" if sys.platform == "win32" else "-O1"],
        "extra_ldflags": _runtime_flags(toolkit, folder),
        "extra_include_paths": [str(path) for path in includes],
        "build_directory": str(folder),
        "verbose": True,
    }


def _runtime_flags(toolkit: Toolkit, folder: Path) -> list[str]:
    """Let the linker find pip's CUDA runtime, which lacks the link without a version that `-lcudart` looks for."""
    link = folder / "libcudart.so"
    link.unlink(missing_ok=True)
    if runtime := next(toolkit.home.glob("lib/libcudart.so.*"), None):
        link.symlink_to(runtime)
        return ["-L."]
    return []


def _phase_costs(architectures: int) -> list[float]:
    """Return the rough seconds of nvcc's phases in order, and last of linking. The bindings compile beside them."""
    preprocessing, device_code = [4.0, *[1.5] * architectures], [8.0, 0.5] * architectures
    return [*preprocessing, 9.0, *device_code, 0.1, 9.0, 2.0]


def _phases_done(folder: Path) -> int:
    record = folder / _PHASES
    return record.read_bytes().count(b", ms") if record.exists() else 0
