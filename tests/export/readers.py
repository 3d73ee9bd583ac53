"""Readers written from the formats' descriptions, which share no code with the writers."""

import gzip
import math
import struct

import numpy as np
import torch

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import Splats


def read_spz(packed):
    """The Gaussians, and whether they are antialiased."""
    data = gzip.decompress(packed)
    magic, version, count, degree, bits, flags, reserved = struct.unpack("<4sIIBBBB", data[:16])
    assert (magic, version, reserved) == (b"NGSP", 2, 0)
    bases = (degree + 1) ** 2 - 1
    blocks = np.split(np.frombuffer(data[16:], np.uint8), count * np.cumsum([9, 1, 3, 3, 3]))
    positions, alphas, colours, scales, rotations, harmonics = blocks
    means = [int.from_bytes(three, "little", signed=True) / 2**bits for three in positions.reshape(-1, 3)]
    quats = [[math.sqrt(max(1 - xyz @ xyz, 0)), *xyz] for xyz in rotations.reshape(-1, 3) / 127.5 - 1]
    fields = (
        np.reshape(means, (count, 3)),
        quats,
        np.exp(scales.reshape(count, 3) / 16 - 10),
        alphas / 255,
        (colours.reshape(count, 3) / 255 - 0.5) / 0.15,
        harmonics.reshape(count, bases, 3) / 128 - 1,
    )
    return Splats(*(torch.tensor(field, dtype=torch.float32) for field in fields)), bool(flags & 1)


def drawn(splats, pinhole, background=(0.0, 0.0, 0.0), antialiased=False):
    splats = Splats(*(field.float().contiguous() for field in splats))
    raster = ops.backend_for(splats.means).rasterize(splats, pinhole, torch.as_tensor(background), antialiased, False)
    return raster.rgb.clamp(0, 1).numpy()


def psnr(picture, other):
    return -10 * np.log10(np.mean((np.asarray(picture) - np.asarray(other)) ** 2) + 1e-12)
