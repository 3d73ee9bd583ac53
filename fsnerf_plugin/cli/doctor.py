"""`fsnerf doctor`: what this machine has, what it lacks, and the cure for each lack."""

import ctypes
import importlib.metadata
import importlib.util
import platform
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from fsnerf_plugin.console import say
from fsnerf_plugin.prepare.capture import PACKAGES as PHOTOS_PACKAGES
from fsnerf_plugin.prepare.capture import how_to_get

REQUIRED_PACKAGES = ("fsnerf", "nerfstudio", "torch", "nerfacc", "gsplat", "numba", "numpy")
# What ns-export's open3d and pymeshlab link, with the Debian package of each.
EXPORTER_LIBRARIES = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libOpenGL.so.0": "libopengl0",
    "libX11.so.6": "libx11-6",
    "libudev.so.1": "libudev1",
    "libusb-1.0.so.0": "libusb-1.0-0",
    "libidn2.so.0": "libidn2-0",
}
_METHODS = {"nerfacc": "ns-train fsnerf", "gsplat": "ns-train fsnerf-splat"}
_PYTHON = shlex.quote(sys.executable)


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str
    cure: str = ""


@dataclass
class Doctor:
    """Report versions, the device that will be used, and what is missing, with the cure. Builds nothing."""

    def main(self) -> None:
        for finding in (*_versions(), *_devices(), _ffmpeg(), _exporter_libraries(), _pymeshlab(), _lpips_weights()):
            say(f"{finding.subject:<22} {finding.state}")
            if finding.cure:
                say(f"{'':<22} -> {finding.cure}")


def _versions() -> Iterator[Finding]:
    yield Finding("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in (*REQUIRED_PACKAGES, *PHOTOS_PACKAGES):
        try:
            yield Finding(package, importlib.metadata.version(package))
        except importlib.metadata.PackageNotFoundError:
            if package in PHOTOS_PACKAGES:
                yield Finding(package, "not installed; `fsnerf prepare` needs it", how_to_get(package))
            else:
                yield Finding(package, "not installed", "Run scripts/setup, or `pip install .`, in fsnerf's checkout.")


def _devices() -> Iterator[Finding]:
    import torch

    from fsnerf_plugin.ops.cuda import extensions, toolkit
    from fsnerf_plugin.runs.device import extension_fault

    has_gpu = torch.cuda.is_available()
    if has_gpu:
        capabilities = " ".join(toolkit.gpu_architectures())
        yield Finding("GPU", f"{torch.cuda.get_device_name()}, compute capability {capabilities}")
    elif torch.version.cuda is None:
        yield Finding("GPU", "none: torch was built without CUDA", "For an NVIDIA GPU, install a CUDA build of torch.")
    else:
        yield Finding("GPU", "none found", f"If you have one, it needs an NVIDIA driver for CUDA {torch.version.cuda}.")
    found = toolkit.find_toolkit()
    yield Finding("nvcc", f"CUDA {found.version} in {found.home}" if found else "not found")
    if has_gpu:
        yield _triton()

    for extension in extensions.EXTENSIONS:
        state = extensions.extension_state(extension)
        if not has_gpu:
            yield Finding(f"{extension} extension", f"{state.detail} (not needed without a GPU)")
            yield Finding(_METHODS[extension], "will run on the CPU, with numba kernels")
            continue
        if state.status == "ready" and (fault := extension_fault(extension)):
            state = extensions.ExtensionState("failed", fault)
        yield Finding(f"{extension} extension", state.detail, state.cure)
        if state.status in ("failed", "unbuildable"):
            yield Finding(_METHODS[extension], "will run on the CPU, with numba kernels")
        else:
            condition = "" if state.status == "ready" else ", once that is built"
            yield Finding(_METHODS[extension], f"will run on the GPU, with {extension}{condition}")


def _triton() -> Finding:
    if importlib.util.find_spec("triton"):
        return Finding("Triton", "installed; each kernel is checked before it is used")
    cure = "torch's CUDA builds for Linux bring it."
    return Finding("Triton", "not installed, so steps on the GPU use plain torch and are slower", cure)


def _ffmpeg() -> Finding:
    if path := shutil.which("ffmpeg"):
        return Finding("ffmpeg", path)
    cure = "brew install ffmpeg" if sys.platform == "darwin" else "sudo apt-get install ffmpeg"
    return Finding("ffmpeg", "not found; ns-render needs it", cure)


def _exporter_libraries() -> Finding:
    if sys.platform != "linux":
        return Finding("exporter libraries", "not checked on this system")
    missing = [library for library in EXPORTER_LIBRARIES if not _loads(library)]
    if not missing:
        return Finding("exporter libraries", "all found")
    cure = f"sudo apt-get install {' '.join(EXPORTER_LIBRARIES[library] for library in missing)}"
    return Finding("exporter libraries", f"meshes, --subject and ns-export lack {', '.join(missing)}", cure)


def _pymeshlab() -> Finding:
    if importlib.util.find_spec("pymeshlab"):
        return Finding("pymeshlab", "installed")
    cure = f"Use `fsnerf export`, which does not need it, or try {_PYTHON} -m pip install pymeshlab"
    return Finding("pymeshlab", "not installed (nerfstudio leaves it out on Arm), so ns-export fails", cure)


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _lpips_weights() -> Finding:
    from fsnerf_plugin.scene.lpips import FETCH_WEIGHTS, find_lpips_weights

    if path := find_lpips_weights():
        return Finding("LPIPS weights", str(path))
    return Finding("LPIPS weights", "not found, so ns-eval leaves LPIPS out", f'{_PYTHON} -c "{FETCH_WEIGHTS}"')
