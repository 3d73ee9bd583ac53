"""What both stereo methods ask of the other photos: where a pixel lands in them at some depth, and what is there."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray

from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.ops.cpu.jit import inline
from fsnerf_plugin.ops.cpu.simd import Vec, bytes_at, floor, maximum, minimum

# Keeps the correlation of blank windows from being that of their noise.
NOISE_VARIANCE = 2e-5

Grey = Float[ndarray, "h w"]


class Sources(NamedTuple):
    """Pixel centres are whole numbers here."""

    quads: Int[ndarray, " pixels"]
    """All photos end to end. A word has the brightness of a pixel and of the next one across, down, and both."""
    frames: Float[ndarray, "sources 3"]
    """Each photo's first word, width and height."""
    transfers: Float[ndarray, "sources 3 4"]
    """From (x, y, 1, inverse depth) in the view to a source's homogeneous pixels."""


def grey_of(view: View) -> Grey:
    """Return the brightness centred on zero, which keeps variances accurate in float32. Masked pixels are blank."""
    return (cv2.cvtColor(view.rgb.astype(np.float32) / 255, cv2.COLOR_RGB2GRAY) - np.float32(0.5)) * view.solid()


def window_moments(grey: Grey, side: int) -> tuple[Grey, Grey]:
    mean, squares = (cv2.blur(image, (side, side), borderType=cv2.BORDER_REPLICATE) for image in (grey, grey * grey))
    return mean, np.abs(squares - mean * mean) + np.float32(NOISE_VARIANCE)


def packed(view: View, sources: Sequence[View]) -> Sources:
    to_whole = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    quads, frames, transfers = [np.zeros(0, np.int32)], [], []
    for source in sources:
        grey = np.pad(np.round((grey_of(source) + 0.5) * 255).astype(np.int32), (0, 1), "edge")
        frames.append([sum(map(len, quads)), *source.size])
        quads.append((grey[:-1, :-1] | grey[:-1, 1:] << 8 | grey[1:, :-1] << 16 | grey[1:, 1:] << 24).ravel())
        relative = to_whole @ source.intrinsics @ (source.viewmat @ np.linalg.inv(view.viewmat))[:3]
        transfers.append(np.column_stack([relative[:, :3] @ np.linalg.inv(to_whole @ view.intrinsics), relative[:, 3]]))
    return Sources(
        np.concatenate(quads),
        np.array(frames, np.float32).reshape(-1, 3),
        np.array(transfers, np.float32).reshape(-1, 3, 4),
    )


@inline
def land(sources: Sources, source: int, x: int, y: int, inverse_depth: Vec) -> tuple[Vec, Vec, Vec]:
    """Return where a pixel lands in the source, and its depth in the view over its depth there."""
    rows, index, across, down = sources.transfers, np.uint64(source), np.float32(x), np.float32(y)
    u = inverse_depth * rows[index, 0, 3] + (rows[index, 0, 0] * across + rows[index, 0, 1] * down + rows[index, 0, 2])
    v = inverse_depth * rows[index, 1, 3] + (rows[index, 1, 0] * across + rows[index, 1, 1] * down + rows[index, 1, 2])
    w = inverse_depth * rows[index, 2, 3] + (rows[index, 2, 0] * across + rows[index, 2, 1] * down + rows[index, 2, 2])
    nearness = 1.0 / w
    return u * nearness, v * nearness, nearness


@inline
def in_frame(sources: Sources, source: int, u: Vec, v: Vec, nearness: Vec) -> Vec:
    """Tell whether a point is inside the source's frame and in front of its camera."""
    width, height = sources.frames[np.uint64(source), 1], sources.frames[np.uint64(source), 2]
    return (nearness > 0.0) & (u > -0.5) & (u + 0.5 < width) & (v > -0.5) & (v + 0.5 < height)


@inline
def brightness_at(sources: Sources, source: int, u: Vec, v: Vec) -> Vec:
    """Sample a source bilinearly, on the scale of `grey_of`. Places outside, or not finite, get the nearest edge."""
    index, one = np.uint64(source), np.float32(1)
    start, width, height = sources.frames[index, 0], sources.frames[index, 1], sources.frames[index, 2]
    u, v = minimum(maximum(u, 0.0), width - one), minimum(maximum(v, 0.0), height - one)
    column, row = floor(u), floor(v)
    top, top_right, bottom, bottom_right = bytes_at(sources.quads, row * width + column + start)
    top, bottom = top + (u - column) * (top_right - top), bottom + (u - column) * (bottom_right - bottom)
    return (top + (v - row) * (bottom - top)) * (1 / 255) - 0.5
