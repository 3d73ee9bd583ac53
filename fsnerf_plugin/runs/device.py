"""Decide between the GPU and the CPU at start-up, so that a missing CUDA extension never shows in mid-training."""

from functools import cache
from typing import Literal

import torch

from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError


def choose_device(
    requested: Literal["auto", "cpu", "cuda", "mps"], extension: Literal["nerfacc", "gsplat"]
) -> Literal["cpu", "cuda"]:
    """Choose CUDA if it may be used and works. Otherwise choose the CPU, or stop if "cuda" was requested."""
    if str(requested) == "cpu":  # a config's "auto" also compares equal to it: see run_config.py
        return "cpu"
    if requested == "mps":
        _warn_once("nerfacc and gsplat have no kernels for Apple's GPUs (mps). Running on the CPU.")
        return "cpu"
    if not torch.cuda.is_available():
        if requested == "cuda":
            raise FsnerfError(
                "--machine.device-type cuda was given, but torch finds no NVIDIA GPU. "
                "`fsnerf doctor` says what is missing. Or leave out --machine.device-type cuda, to run on the CPU."
            )
        return "cpu"
    fault = extension_fault(extension)
    if fault is None:
        return "cuda"
    if requested == "cuda":
        raise FsnerfError(f"--machine.device-type cuda was given, but {fault}")
    _warn_once(f"running on the CPU, since {fault}")
    return "cpu"


def device_for_opening(extension: Literal["nerfacc", "gsplat"]) -> Literal["cpu", "cuda"]:
    """Use a GPU if its extension is built. Whoever opens a run has not asked to wait for a build."""
    if not torch.cuda.is_available():
        return "cpu"
    from fsnerf_plugin.ops.cuda.extensions import BUILD_COMMAND, extension_state

    if extension_state(extension).status in ("unbuilt", "building", "failed"):
        _warn_once(
            f"{extension}'s CUDA extension is not built yet. Running on the CPU. "
            f"To use the GPU, build it with: {BUILD_COMMAND}"
        )
        return "cpu"
    return choose_device("auto", extension)


@cache
def extension_fault(extension: Literal["nerfacc", "gsplat"]) -> str | None:
    """Build, load and try the extension, and say what failed. The trainer and the pipeline share one attempt."""
    from fsnerf_plugin.ops.cuda import extensions, trial

    try:
        extensions.load_extension(extension)
        trial.require_agreement(extension)
    except FsnerfError as error:
        return str(error)
    return None


@cache
def _warn_once(text: str) -> None:
    warn(text)
