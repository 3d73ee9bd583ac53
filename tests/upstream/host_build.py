"""Compiles kernels from the installed nerfacc's and gsplat's own source with g++, and runs them on CPU tensors."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import gsplat
import nerfacc
import pytest
import torch

NERFACC, GSPLAT = (Path(package.__file__).parent / "cuda" / "csrc" for package in (nerfacc, gsplat))
EXPORTS = {
    "ray_aabb_intersect": "device::ray_aabb_intersect_kernel",
    "traverse_grids": "device::traverse_grids_kernel",
    **{
        name: f"gsplat::{name}_kernel<float>"
        for name in ("fully_fused_projection_fwd", "fully_fused_projection_bwd", "compute_sh_fwd", "compute_sh_bwd")
    },
}

needs_compiler = pytest.mark.skipif(shutil.which("g++") is None, reason="g++ is not installed")


def _text(path, until=None, *changes):
    """Without its includes, and without the host's half, which starts at `until` and needs all of torch."""
    text = path.read_text()
    text = text if until is None else text[: text.index(until)]
    for old, new in changes:
        assert old in text, f"{path} no longer has {old}"
        text = text.replace(old, new)
    return re.sub(r"^#(include|pragma once).*$", "", text, flags=re.MULTILINE)


def _source():
    headers = "utils_math", "utils_contraction", "data_spec_packed", "utils_grid"
    checks = ("bool *binaries", "Checked binaries"), ("while (true)", "while (not_stuck())")
    cast = "(int32_t)radius", "saturated(radius)"
    parts = [
        Path(__file__).with_name("cuda_on_host.h").read_text(),
        *(_text(GSPLAT / f"{name}.cuh") for name in ("types", "helpers", "utils", "spherical_harmonics")),
        _text(GSPLAT / "fully_fused_projection_fwd.cu", "\nstd::tuple<", cast) + "}",
        _text(GSPLAT / "fully_fused_projection_bwd.cu", "\nstd::tuple<") + "}",
        _text(GSPLAT / "compute_sh_fwd.cu", "\ntorch::Tensor") + "}",
        _text(GSPLAT / "compute_sh_bwd.cu", "\nstd::tuple<") + "}",
        *(_text(NERFACC / "include" / f"{name}.cuh") for name in headers),
        _text(NERFACC / "grid.cu", "\nstd::vector<", *checks),
        *(f"EXPORT({name}, {kernel})" for name, kernel in EXPORTS.items()),
    ]
    return "\n".join(parts)


@cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernels.so"
        flags = "-std=c++17", "-O1", "-w", "-shared", "-fPIC", f"-I{GSPLAT / 'third_party' / 'glm'}"
        subprocess.run(["g++", *flags, "-x", "c++", "-", "-o", path], input=_source(), text=True, check=True)
        return ctypes.CDLL(str(path))


def address(tensor):
    return None if tensor is None else tensor.data_ptr()


def run_kernel(name, threads, *arguments):
    """Numbers go as 32 bits, tensors and None as pointers, and ctypes' own values as they are."""

    def as_c(value):
        if value is None or isinstance(value, torch.Tensor):
            return ctypes.c_void_p(address(value))
        kind = {bool: ctypes.c_bool, int: ctypes.c_int32, float: ctypes.c_float}.get(type(value))
        return value if kind is None else kind(value)

    values, function = [as_c(value) for value in arguments], getattr(_library(), name)
    function.restype = ctypes.c_char_p
    if error := function(threads, (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))):
        raise RuntimeError(f"{name} {error.decode()}")
