"""SPZ version 3: quantised Gaussians, one attribute after another, in gzip. viewer/spz.js reads it."""

import gzip
import io
import math
import struct

import numpy as np
from jaxtyping import Float, UInt8, UInt32

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import SIGNATURE
from fsnerf_plugin.export.frames import LARGEST_UNSEEN_ERROR, sh_degree
from fsnerf_plugin.ops.contracts import Splats

_MAGIC, _VERSION = 0x5053474E, 3
_LARGEST_COORDINATE = 2**23 - 1
_LOG_SCALES = -10.0, 255 / 16 - 10
# After the binary point, in a run's unit.
_POSITION_BITS = 13
_BYTES_PER_GAUSSIAN = 22
# In 128ths. Coarser harmonics take less room in gzip.
_HARMONICS_STEPS = (2, 4, 8, 16)


def encode_spz(splats: Splats, antialiased: bool, unit: float = 1.0) -> bytes:
    """With the finest harmonics that fit in 22 bytes a Gaussian. `unit` is the run's, in the splats' coordinates."""
    means, quats, scales, opacities, base, rest = (values.numpy() for values in splats)
    log_scales = np.log(scales.clip(min=1e-30))
    bits = _fractional_bits(means, log_scales, unit)
    positions = np.rint(means * 2.0**bits).astype("<i4", order="C").view(np.uint8).reshape(-1, 4)[:, :3]
    header = struct.pack("<IIIBBBx", _MAGIC, _VERSION, len(means), sh_degree(splats), bits, antialiased)
    attributes = [
        positions,
        # Readers take the logit, which 0 and 255 would make infinite.
        _bytes(255 * opacities).clip(1, 254),
        _bytes(255 * (0.5 + 0.15 * base)),
        _bytes(16 * (log_scales - _LOG_SCALES[0])),
        _smallest_three(quats),
    ]
    start = header + b"".join(values.tobytes() for values in attributes)
    for step in _HARMONICS_STEPS:
        packed = _gzipped(start + _bytes(128 + step * np.rint(128 * rest / step)).tobytes())
        if len(packed) <= _BYTES_PER_GAUSSIAN * len(means):
            break
    return packed


def _fractional_bits(means: Float[np.ndarray, "n 3"], log_scales: Float[np.ndarray, "n 3"], unit: float) -> int:
    room = math.floor(math.log2(_LARGEST_COORDINATE / max(float(np.abs(means).max()), unit)))
    bits = min(max(math.ceil(_POSITION_BITS - math.log2(unit)), 0), room)
    too_coarse = max(2.0**-bits, math.exp(_LOG_SCALES[0])) > LARGEST_UNSEEN_ERROR * unit
    if bits < 0 or too_coarse or np.percentile(log_scales, 99) > _LOG_SCALES[1]:
        raise FsnerfError(
            "this scene's sizes or positions are outside the range of SPZ. Export a .ply, or leave out --frame capture."
        )
    return bits


def _bytes(values: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _smallest_three(quats: Float[np.ndarray, "n 4"]) -> UInt32[np.ndarray, " n"]:
    """From the top: 2 bits for which of x, y, z and w is largest, then a sign and 9 bits for each of the others."""
    xyzw = np.roll(quats, -1, axis=1) / np.linalg.norm(quats, axis=1, keepdims=True)
    largest = np.abs(xyzw).argmax(axis=1)
    is_largest = np.arange(4) == largest[:, None]
    others = xyzw[~is_largest].reshape(-1, 3) * np.sign(xyzw[is_largest])[:, None]
    codes = 512 * (others < 0) + np.rint(511 * np.sqrt(2) * np.abs(others)).clip(max=511).astype(np.int64)
    return (largest << 30 | codes[:, 0] << 20 | codes[:, 1] << 10 | codes[:, 2]).astype("<u4")


def _gzipped(contents: bytes) -> bytes:
    packed = io.BytesIO()
    with gzip.GzipFile(SIGNATURE, "wb", compresslevel=6, fileobj=packed, mtime=0) as file:
        file.write(contents)
    return packed.getvalue()
