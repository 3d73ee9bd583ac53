"""Finds NVIDIA's compiler, and says what a build lacks."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

import torch

_INSTALL_THE_EXTRA = 'In the folder that you installed fsnerf from, run: pip install ".[cuda]"'
# From this release on, NVIDIA's wheels have nvcc, and nvcc has dropped the cards before Turing.
_CUDA_13 = 13
_OLDEST_FOR_CUDA_13 = 7.5
_OLDEST_FOR_GSPLAT = 7.0
_USUAL_PLACE = "/usr/local/cuda/bin"


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: str


@dataclass(frozen=True)
class Obstacle:
    cause: str
    cure: str


def gpu_architectures() -> list[str]:
    """List the compute capabilities of the visible GPUs, such as "8.6"."""
    capabilities = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    return [f"{major}.{minor}" for major, minor in sorted(capabilities)]


def find_toolkit() -> Toolkit | None:
    """Find a toolkit of torch's major version, or failing that any."""
    toolkits = [toolkit for nvcc in _compilers() if (toolkit := _toolkit_of(nvcc))]
    return min(toolkits, key=lambda toolkit: not _suits_torch(toolkit), default=None)


def find_obstacle(architectures: list[str]) -> Obstacle | None:
    """Say why no build for these compute capabilities can succeed here, if that is plain without trying."""
    if torch.version.cuda is None:
        return Obstacle("this torch was built without CUDA", "Install a CUDA build of torch.")
    major, oldest = _major(torch.version.cuda), min(map(float, architectures), default=_OLDEST_FOR_CUDA_13)
    hide_it = " Or hide that GPU with CUDA_VISIBLE_DEVICES." if len(architectures) > 1 else ""
    if oldest < _OLDEST_FOR_GSPLAT:
        cause = f"compute capability {oldest} is too old"
        return Obstacle(cause, f"Use a GPU of {_OLDEST_FOR_GSPLAT} or later.{hide_it}")
    if oldest < _OLDEST_FOR_CUDA_13 and major >= _CUDA_13:
        cause = f"compute capability {oldest} is too old for CUDA {major}, which this torch uses"
        return Obstacle(cause, f"Install a torch that was built for CUDA 12.6, and the CUDA 12 toolkit.{hide_it}")
    toolkit = find_toolkit()
    cure = _INSTALL_THE_EXTRA if major >= _CUDA_13 else f"Install the CUDA {major} toolkit, and put its nvcc on PATH."
    if toolkit is None:
        return Obstacle("nvcc was not found", cure)
    if not _suits_torch(toolkit):
        return Obstacle(f"nvcc is CUDA {toolkit.version} but torch uses {torch.version.cuda}", cure)
    # On Windows, torch finds MSVC by itself.
    if sys.platform != "win32" and not shutil.which((os.environ.get("CXX") or "c++").split()[0]):
        return Obstacle("no C++ compiler was found", "On Debian or Ubuntu, run: sudo apt-get install g++")
    return None


def _compilers() -> Iterator[str]:
    """Yield each nvcc, the most wanted first: the user's choice, pip's, that on PATH, and that in the usual place."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    chosen = [os.path.join(home, "bin")] if home else []
    for folders in (chosen, _pip_folders(), os.get_exec_path(), [_USUAL_PLACE]):
        if nvcc := shutil.which("nvcc", path=os.pathsep.join(folders)):
            yield nvcc


def _pip_folders() -> list[str]:
    wheels = distributions(name="nvidia-cuda-nvcc")
    return [str(Path(file.locate()).parent) for wheel in wheels for file in wheel.files or () if file.stem == "nvcc"]


def _toolkit_of(nvcc: str) -> Toolkit | None:
    version = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version"))
    if version is None:
        return None
    # What is on PATH may be a wrapper script, far from the headers. nvcc itself knows where they are.
    top = re.search(r"^#\$ TOP=(.+)$", _output(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull), re.MULTILINE)
    return Toolkit(Path(top[1]).resolve() if top else Path(nvcc).parents[1], version[1])


def _suits_torch(toolkit: Toolkit) -> bool:
    return torch.version.cuda is not None and _major(toolkit.version) == _major(torch.version.cuda)


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def _output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
