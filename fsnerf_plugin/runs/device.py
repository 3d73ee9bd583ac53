"""Decide between the GPU and the CPU at start-up, so that a missing CUDA extension never shows in mid-training."""

from functools import cache
from typing import Literal

import torch

from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError

_USE_THE_CPU = "Or leave out --machine.device-type cuda, to run on the CPU."


def choose_device(
    requested: Literal["auto", "cpu", "cuda", "mps"], extension: Literal["nerfacc", "gsplat"]
) -> Literal["cpu", "cuda"]:
    """CUDA if it may be used, there is a GPU and the extension loads; otherwise the CPU, or an error for "cuda"."""
    if str(requested) == "cpu":  # a config's "auto" also compares equal to it: see run_config.py
        return "cpu"
    if requested == "mps":
        _warn_once("nerfacc and gsplat have no kernels for Apple's GPUs (mps). Running on the CPU.")
        return "cpu"
    if not torch.cuda.is_available():
        if requested == "cuda":
            raise FsnerfError(
                "--machine.device-type cuda was given, but torch finds no NVIDIA GPU. "
                f"`fsnerf doctor` says what is missing. {_USE_THE_CPU}"
            )
        return "cpu"
    fault = _extension_fault(extension)
    if fault is None:
        return "cuda"
    if requested == "cuda":
        raise FsnerfError(f"{fault} {_USE_THE_CPU}")
    _warn_once(f"{fault} Running on the CPU.")
    return "cpu"


def device_for_opening(extension: Literal["nerfacc", "gsplat"]) -> Literal["cpu", "cuda"]:
    """Use a GPU if its extension is built. Whoever opens a run has not asked to wait minutes for a build."""
    if not torch.cuda.is_available():
        return "cpu"
    from fsnerf_plugin.ops.cuda.extensions import extension_state

    if extension_state(extension).status in ("unbuilt", "building"):
        _warn_once(
            f"{extension}'s CUDA extension is not built yet. Running on the CPU. "
            "To use the GPU, build it with: python -m fsnerf_plugin.ops.cuda.extensions"
        )
        return "cpu"
    return choose_device("auto", extension)


@cache
def _extension_fault(extension: Literal["nerfacc", "gsplat"]) -> str | None:
    """Cached, so that the trainer and the pipeline get the same answer from one attempt."""
    from fsnerf_plugin.ops.cuda.extensions import load_extension

    try:
        load_extension(extension)
    except FsnerfError as error:
        return str(error)
    return None


@cache
def _warn_once(text: str) -> None:
    warn(text)
