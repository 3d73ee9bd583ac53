"""Writes SPZ version 2, which has the most readers: quantised Gaussians in gzip. viewer/spz.js reads it too."""

import gzip
import io
import math
import struct

import numpy as np
from jaxtyping import Float, UInt8

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import SIGNATURE
from fsnerf_plugin.export.frames import LARGEST_UNSEEN_ERROR, sh_degree
from fsnerf_plugin.ops.contracts import Splats

_MAGIC, _VERSION = 0x5053474E, 2
_LARGEST_COORDINATE = 2**23 - 1
_LOG_SCALES = -10.0, 255 / 16 - 10
# After the binary point, in a run's unit.
_POSITION_BITS = 13
_BYTES_PER_GAUSSIAN = 22
# In 128ths. Coarser harmonics take less room in gzip.
_HARMONICS_STEPS = (2, 4, 8, 16)


def encode_spz(splats: Splats, antialiased: bool, unit: float = 1.0) -> bytes:
    """Encode the finest harmonics that fit in 22 bytes a Gaussian. `unit` is the run's, in the splats' coordinates."""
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
        _bytes(127.5 * (1 + _least_turn(quats))),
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


def _least_turn(quats: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 3"]:
    """Return x, y and z of a unit quaternion. Readers work out w from those, which goes badly if w is small.

    Half a turn about any of its axes leaves a Gaussian as it is, so of those four rotations the least is taken.
    """
    w, x, y, z = (quats / np.linalg.norm(quats, axis=1, keepdims=True)).T
    turned = np.array([(w, x, y, z), (-x, w, z, -y), (-y, -z, w, x), (-z, y, -x, w)])
    least = turned[np.abs(turned[:, 0]).argmax(axis=0), :, np.arange(len(w))]
    return least[:, 1:] * np.sign(least[:, :1])


def _gzipped(contents: bytes) -> bytes:
    packed = io.BytesIO()
    with gzip.GzipFile(SIGNATURE, "wb", compresslevel=6, fileobj=packed, mtime=0) as file:
        file.write(contents)
    return packed.getvalue()
