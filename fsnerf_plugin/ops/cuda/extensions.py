"""Keeps and loads our builds of nerfacc and gsplat.

Left alone, both libraries compile all their kernels in the middle of the first CUDA call. That takes many minutes,
fails for nerfacc on CUDA 13, and is not safe between processes.
"""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

import torch
from filelock import FileLock, Timeout

from fsnerf_plugin.console import say
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops.cuda import building, toolkit
from fsnerf_plugin.ops.cuda.libraries import EXTENSIONS, LOADERS, Extension, package_folder

BUILD_COMMAND = "python -m fsnerf_plugin.ops.cuda.extensions"


@dataclass(frozen=True)
class ExtensionState:
    status: Literal["ready", "unbuilt", "building", "failed", "unbuildable"]
    detail: str
    cure: str = ""


def build_folder(extension: Extension) -> Path:
    """Return where to build. A binary fits one Python, torch, library and `csrc`, so the path names them all."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache / "torch_extensions").absolute()
    platform = f"{sys.implementation.cache_tag}-torch{torch.__version__}"
    ours = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(building.SOURCES.rglob("*.*"))))
    return root / "fsnerf" / platform / f"{extension}-{importlib.metadata.version(extension)}-{ours.hexdigest()[:8]}"


def extension_state(extension: Extension) -> ExtensionState:
    """Say what `load_extension` would find, without building anything."""
    if _shipped_binary(extension):
        return ExtensionState("ready", "its package ships the binary")
    folder, architectures = build_folder(extension), toolkit.gpu_architectures()
    if _is_built_for(extension, architectures):
        return ExtensionState("ready", f"built for {' '.join(_built_architectures(extension))} in {folder}")
    if _is_being_built(folder):
        return ExtensionState("building", f"another process is building it in {folder}", "Wait for it to finish.")
    if obstacle := toolkit.find_obstacle(architectures):
        return ExtensionState("unbuildable", obstacle.cause, obstacle.cure)
    if (folder / "failure").exists():
        cure = f"The full log is {folder / 'build.log'}. The next training run tries again."
        return ExtensionState("failed", f"its build failed: {(folder / 'failure').read_text()}", cure)
    return ExtensionState("unbuilt", "not built yet", f"The first training run builds it, or run: {BUILD_COMMAND}")


def load_extension(extension: Extension) -> ModuleType:
    """Make our calls to the library work in this process, building for the visible GPUs if need be."""
    build_extension(extension, toolkit.gpu_architectures())
    try:
        binary = _shipped_binary(extension) or _import_binary(extension)
    except (ImportError, OSError) as error:
        cure = f"Delete {build_folder(extension)} to build it again."
        raise unusable(extension, f"its binary does not load: {error}", cure) from error
    LOADERS[extension]._C = binary  # type: ignore[attr-defined]
    return binary


def build_extension(extension: Extension, architectures: list[str]) -> None:
    """Compile and link for these compute capabilities, unless that is done. Needs nvcc but no GPU."""
    if _shipped_binary(extension) or _is_built_for(extension, architectures):
        return
    if obstacle := toolkit.find_obstacle(architectures):
        raise unusable(extension, obstacle.cause, obstacle.cure)
    folder = build_folder(extension)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if _is_being_built(folder):
            say(f"waiting for another process to finish building {extension} in {folder}")
        with FileLock(folder / "owner"):
            if not _is_built_for(extension, architectures):
                _compile(extension, sorted({*architectures, *_built_architectures(extension)}, key=float))
    except OSError as error:
        raise unusable(extension, str(error), "Set TORCH_EXTENSIONS_DIR to a folder that you can write to.") from error


def unusable(extension: Extension, cause: str, cure: str) -> FsnerfError:
    return FsnerfError(f"{extension}'s CUDA extension is not usable: {cause}. {cure}")


def record_of_trials(extension: Extension) -> Path:
    """Return the file that lists the GPUs on which this binary has agreed with the CPU."""
    return build_folder(extension) / "passed"


def _compile(extension: Extension, architectures: list[str]) -> None:
    found, folder = toolkit.find_toolkit(), build_folder(extension)
    assert found is not None
    for outdated in (folder / "failure", folder / "architectures", record_of_trials(extension)):
        outdated.unlink(missing_ok=True)
    log = folder / "build.log"
    say(f"building {extension} for compute capability {' '.join(architectures)} with CUDA {found.version}, once")
    if not building.compile_extension(extension, architectures, found, log):
        cause = building.first_error(log.read_text(errors="replace"))
        (folder / "failure").write_text(cause)
        raise unusable(extension, f"its build failed: {cause}", f"The full log is {log}.")
    (folder / "architectures").write_text(" ".join(architectures))


def _shipped_binary(extension: Extension) -> ModuleType | None:
    """Try the package's own binary. One that was made for another torch does not load."""
    if not any(path.suffix in (".so", ".pyd") for path in package_folder(extension).glob("csrc.*")):
        return None
    try:
        return importlib.import_module(f"{extension}.csrc")
    except (ImportError, OSError):
        return None


def _binary(extension: Extension) -> Path:
    return build_folder(extension) / f"{building.module_name(extension)}{'.pyd' if os.name == 'nt' else '.so'}"


def _import_binary(extension: Extension) -> ModuleType:
    spec = importlib.util.spec_from_file_location(building.module_name(extension), _binary(extension))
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


def main(arguments: list[str]) -> None:
    """Build both extensions for the given compute capabilities, or this machine's GPUs."""
    architectures = arguments or toolkit.gpu_architectures()
    if not architectures or not all(re.fullmatch(r"\d+\.\d", architecture) for architecture in architectures):
        raise FsnerfError(f"name the compute capabilities to build for, such as: {BUILD_COMMAND} 8.6 9.0")
    for extension in EXTENSIONS:
        start = time.monotonic()
        build_extension(extension, architectures)
        load_extension(extension)
        say(f"{extension} imports after {time.monotonic() - start:.0f} s: {extension_state(extension).detail}")


if __name__ == "__main__":
    main(sys.argv[1:])
