"""Build, find and load the compiled halves of nerfacc and gsplat.

Both libraries first look for a ready-made `csrc` module, and compile one in the middle of the first CUDA call if there
is none. That build fails for nerfacc on CUDA 13, is repeated whenever its flags change, and is not safe between
processes. So we compile their unedited sources ourselves, once, and offer the result under the name they look for.
"""

import importlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import psutil
import torch
from filelock import FileLock, Timeout

from fsnerf_plugin.console import progress, say
from fsnerf_plugin.errors import FsnerfError

Extension = Literal["nerfacc", "gsplat"]
EXTENSIONS: tuple[Extension, ...] = ("nerfacc", "gsplat")

# nvcc takes gigabytes on torch's headers, so one job a core can exhaust the memory.
BYTES_PER_JOB = 4 * 2**30
# Dealt out in name order, gsplat's four rasterisers, which define the same names, each land in a bundle of their own.
_FEWEST_BUNDLES = 4
_COMPILE = "import json, sys; from torch.utils.cpp_extension import load; load(**json.loads(sys.argv[1]))"


@dataclass(frozen=True)
class ExtensionState:
    status: Literal["ready", "unbuilt", "building", "failed", "unbuildable"]
    detail: str
    cure: str = ""


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: str


def build_folder(extension: Extension) -> Path:
    """Return where to build. A binary fits one Python, torch and library release, so the path names all three."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache / "torch_extensions")
    platform = f"{sys.implementation.cache_tag}-torch{torch.__version__}"
    return root / "fsnerf" / platform / f"{extension}-{importlib.metadata.version(extension)}"


def find_toolkit() -> Toolkit | None:
    """Find the CUDA toolkit under CUDA_HOME, or else by the nvcc on PATH, or else in its usual place."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    folders = [os.path.join(home, "bin")] if home else []
    nvcc = shutil.which("nvcc", path=os.pathsep.join([*folders, *os.get_exec_path(), "/usr/local/cuda/bin"]))
    if nvcc is None:
        return None
    version = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version"))
    if version is None:
        return None
    # What is on PATH may be a wrapper script, far from the headers. nvcc itself knows where they are.
    top = re.search(r"^#\$ TOP=(.+)$", _output(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull), re.MULTILINE)
    return Toolkit(Path(top[1]).resolve() if top else Path(nvcc).parents[1], version[1])


def gpu_architectures() -> list[str]:
    """List the compute capabilities of the visible GPUs, such as "8.6"."""
    capabilities = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    return [f"{major}.{minor}" for major, minor in sorted(capabilities)]


def extension_state(extension: Extension) -> ExtensionState:
    """Say what `load_extension` would find, without building anything."""
    if _shipped_binary_loads(extension):
        return ExtensionState("ready", "its package ships the binary")
    folder = build_folder(extension)
    if _is_built_for(extension, gpu_architectures()):
        return ExtensionState("ready", f"built for {' '.join(_built_architectures(extension))} in {folder}")
    if _is_being_built(folder):
        return ExtensionState("building", f"another process is building it in {folder}", "Wait for it to finish.")
    if obstacle := _obstacle():
        return obstacle
    if (folder / "failure").exists():
        return _failed(folder)
    return ExtensionState("unbuilt", "not built yet", "The first run on a GPU builds it, or run scripts/build-cuda.")


def load_extension(extension: Extension) -> None:
    """Make the library's CUDA calls work in this process, building for the visible GPUs if need be.

    A build that failed is not tried again, since every command would lose minutes to it; `build_extension` retries.
    """
    state = extension_state(extension)
    if state.status in ("unbuilt", "building"):
        build_extension(extension, gpu_architectures())
    if state.status not in ("failed", "unbuildable"):
        state = try_loading(extension)
    if state.status != "ready":
        raise _error(extension, state)


def try_loading(extension: Extension) -> ExtensionState:
    """Import a binary that is already there, and have its library pick it up. Never builds."""
    try:
        if not _shipped_binary_loads(extension) and f"{extension}.csrc" not in sys.modules:
            sys.modules[f"{extension}.csrc"] = _import_binary(extension)
        importlib.import_module(f"{extension}.cuda._backend")
    except (ImportError, OSError) as error:
        cure = f"Delete {build_folder(extension)} to build it again."
        return ExtensionState("failed", f"its binary does not load: {error}", cure)
    return extension_state(extension)


def build_extension(extension: Extension, architectures: list[str]) -> None:
    """Compile and link for these compute capabilities, unless that is done. Needs nvcc but no GPU.

    An interrupted build carries on from the files that it had finished.
    """
    if _shipped_binary_loads(extension) or _is_built_for(extension, architectures):
        return
    folder = build_folder(extension)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if _is_being_built(folder):
            say(f"waiting for another process to finish building {extension} in {folder}")
        with FileLock(folder / "owner"):
            if not _is_built_for(extension, architectures):
                _compile(extension, sorted({*architectures, *_built_architectures(extension)}, key=float))
    except OSError as error:
        cure = "Set TORCH_EXTENSIONS_DIR to a folder that you can write to."
        raise _error(extension, ExtensionState("failed", str(error), cure)) from error


def first_error(log: str) -> str:
    """Return the line of a build log that names the cause. What follows it is mostly consequences."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    compiler = re.compile(r"\berror( #[\w-]+)?\s*:|nvcc fatal|cannot find -l|undefined reference|^Killed|: not found$")
    return next((line for line in lines if compiler.search(line)), lines[-1] if lines else "the build was killed")


def _compile(extension: Extension, architectures: list[str]) -> None:
    """Run torch's builder in a process of its own: it reads its settings on import, and remembers failed attempts."""
    if obstacle := _obstacle():
        raise _error(extension, obstacle)
    toolkit, folder = find_toolkit(), build_folder(extension)
    assert toolkit is not None
    # Older torch waits for ever on a `lock` that a killed build left. We hold the folder, so any lock in it is stale.
    for leftover in ("lock", "failure", "architectures"):
        (folder / leftover).unlink(missing_ok=True)
    environment = {
        **os.environ,
        "MAX_JOBS": str(_compilers()),
        "CUDA_HOME": str(toolkit.home),
        "TORCH_CUDA_ARCH_LIST": ";".join(architectures),
        # pip puts ninja beside Python, which is not on PATH unless the environment is activated.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
    }
    log = folder / "build.log"
    say(f"building {extension} for compute capability {' '.join(architectures)}. This takes minutes, once; see {log}")
    if not _run_builder(extension, environment, log):
        (folder / "failure").write_text(first_error(log.read_text(errors="replace")))
        raise _error(extension, _failed(folder))
    (folder / "architectures").write_text(" ".join(architectures))


def _run_builder(extension: Extension, environment: dict[str, str], log: Path) -> bool:
    arguments = _build_arguments(extension)
    command = [sys.executable, "-c", _COMPILE, json.dumps(arguments)]
    with (
        log.open("wb", buffering=0) as output,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as builder,
    ):
        assert builder.stdout is not None
        for _ in progress(arguments["sources"], f"compiling {extension}"):
            for line in builder.stdout:
                output.write(line)
                if re.match(rb"\[\d+/\d+\]", line):  # ninja has finished a file
                    break
        output.writelines(builder.stdout)
    return builder.returncode == 0


def _build_arguments(extension: Extension) -> dict[str, Any]:
    """Return the library's own flags, and what it takes to get them through a current toolchain."""
    sources = _package_folder(extension) / "cuda" / "csrc"
    # A minimal toolkit lacks the cuBLAS and cuSPARSE headers that torch includes. Look in torch's wheels last.
    wheels = Path(torch.__file__).parents[1] / "nvidia"
    optimise, search, quote = ("/O2", "/I", str) if _uses_msvc() else ("-O3", "-idirafter", shlex.quote)
    spare_headers = [f"{search}{folder}" for folder in sorted(wheels.glob("*/include"))]
    nvcc_flags = ["-O3", *(f"-Xcompiler={flag}" for flag in spare_headers)]
    files = sorted(sources.glob("*.cu"))
    if extension == "nerfacc":
        includes, nvcc_flags = [], [*nvcc_flags, f"--pre-include={Path(__file__).with_name('nerfacc_compat.h')}"]
    else:
        includes, nvcc_flags = [str(sources), str(sources / "third_party" / "glm")], [*nvcc_flags, "--use_fast_math"]
        files = _bundle(files, build_folder(extension))
    return {
        "name": f"{extension}_cuda",
        "sources": [str(path) for path in (*files, *sorted(sources.glob("*.cpp")))],
        "extra_cflags": [quote(flag) for flag in (optimise, *spare_headers)],
        "extra_cuda_cflags": [quote(flag) for flag in nvcc_flags],
        "extra_include_paths": includes,
        "build_directory": str(build_folder(extension)),
        "verbose": True,
    }


def _uses_msvc() -> bool:
    """Say whether torch builds with MSVC, as on Windows, where it quotes the flags itself."""
    return sys.platform == "win32"


def _bundle(files: list[Path], folder: Path) -> list[Path]:
    """Bundle the sources into one file for each compiler: nvcc spends over a minute a file on torch's headers.

    A build that carries on keeps its bundles, or it would lose those that it had finished.
    """
    count = max(len(list(folder.glob("bundle_*.cu"))) or min(_compilers(), len(files)), _FEWEST_BUNDLES)
    bundles = [folder / f"bundle_{index}.cu" for index in range(count)]
    for index, bundle in enumerate(bundles):
        text = "".join(f'#include "{file.name}"\n' for file in files[index::count])
        if not bundle.exists() or bundle.read_text() != text:  # a newer file would be compiled again
            bundle.write_text(text)
    return bundles


def _obstacle() -> ExtensionState | None:
    """Say why no build can succeed here, if that is plain without trying."""
    if torch.version.cuda is None:
        return ExtensionState("unbuildable", "this torch was built without CUDA", "Install a CUDA build of torch.")
    toolkit, major = find_toolkit(), torch.version.cuda.split(".")[0]
    cure = f"Install the CUDA {major} toolkit, and put its nvcc on PATH or set CUDA_HOME."
    if toolkit is None:
        return ExtensionState("unbuildable", "nvcc was not found", cure)
    if toolkit.version.split(".")[0] != major:
        return ExtensionState(
            "unbuildable", f"nvcc is CUDA {toolkit.version} but torch uses {torch.version.cuda}", cure
        )
    return None


def _failed(folder: Path) -> ExtensionState:
    cure = f"The full log is {folder / 'build.log'}. Cure that, then delete {folder / 'failure'} to try again."
    return ExtensionState("failed", f"its build failed: {(folder / 'failure').read_text()}", cure)


def _error(extension: Extension, state: ExtensionState) -> FsnerfError:
    return FsnerfError(f"{extension}'s CUDA extension is not usable: {state.detail}. {state.cure}")


def _package_folder(extension: Extension) -> Path:
    spec = importlib.util.find_spec(extension)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def _shipped_binary_loads(extension: Extension) -> bool:
    """Try the package's own binary. One that was made for another torch does not load, and is built anew."""
    if not any(path.suffix in (".so", ".pyd") for path in _package_folder(extension).glob("csrc.*")):
        return False
    try:
        return importlib.import_module(f"{extension}.csrc").__name__ == f"{extension}.csrc"
    except (ImportError, OSError):
        return False


def _binary(extension: Extension) -> Path:
    return build_folder(extension) / f"{extension}_cuda{'.pyd' if os.name == 'nt' else '.so'}"


def _import_binary(extension: Extension) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{extension}_cuda", _binary(extension))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _built_architectures(extension: Extension) -> list[str]:
    """Read what the binary was built for. That is written last, so a half-linked binary never counts as built."""
    record = build_folder(extension) / "architectures"
    return record.read_text().split() if record.exists() and _binary(extension).exists() else []


def _is_built_for(extension: Extension, architectures: list[str]) -> bool:
    """Say whether the binary suits these GPUs. Code runs on its own major capability, from its minor one up."""
    built = [float(architecture) for architecture in _built_architectures(extension)]
    return bool(built) and all(any(int(gpu) <= code <= gpu for code in built) for gpu in map(float, architectures))


def _is_being_built(folder: Path) -> bool:
    """Say whether a build holds the folder's lock. The system frees it when its holder dies, so it is never stale."""
    if not (folder / "owner").exists():
        return False
    try:
        with FileLock(folder / "owner", timeout=0):
            return False
    except Timeout:
        return True


def _compilers() -> int:
    asked = os.environ.get("MAX_JOBS", "")
    affordable = min(os.cpu_count() or 1, psutil.virtual_memory().available // BYTES_PER_JOB)
    return max(1, int(asked) if asked.isdecimal() else affordable)


def _output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def main(arguments: list[str]) -> None:
    """Build both extensions for the given compute capabilities, or this machine's GPUs, for scripts/build-cuda."""
    architectures = arguments or gpu_architectures()
    if not architectures or not all(re.fullmatch(r"\d+\.\d", architecture) for architecture in architectures):
        raise FsnerfError("name the compute capabilities to build for, such as: scripts/build-cuda 8.6 9.0")
    for extension in EXTENSIONS:
        start = time.monotonic()
        build_extension(extension, architectures)
        load_extension(extension)
        say(f"{extension} imports after {time.monotonic() - start:.0f} s: {extension_state(extension).detail}")


if __name__ == "__main__":
    main(sys.argv[1:])
