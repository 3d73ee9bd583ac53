"""The photos' gains: applying them, and fitting them."""

import torch
import triton
import triton.language as tl
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops.cuda.kernels.launch import (
    BLOCK,
    at_least,
    at_most,
    floats,
    is_finite,
    kernel,
    launch,
    load3,
    longs,
    own_rows,
)


@kernel
def _undo_gains(
    count: tl.int32,
    photo: tl.tensor,
    log_gains: tl.tensor,
    render: tl.tensor,
    evened: tl.tensor,
    gains: tl.int32,
    clipped: tl.float32,
) -> None:
    at, live = own_rows(count)
    value = tl.load(photo + at, live, 0.0)
    floor = at_most(tl.load(render + at, live, 0.0), 1.0) * tl.where(value > clipped, 1.0, 0.0)
    value *= tl.exp(-tl.load(log_gains + at % gains, live, 0.0))
    tl.store(evened + at, tl.where(floor == floor, at_least(value, floor), floor), live)


def undo_gains(
    photo: Float[Tensor, "*batch 3"],
    log_gains: Float[Tensor, "*#batch 3"],
    render: Float[Tensor, "*batch 3"],
    clipped: float,
) -> Float[Tensor, "*batch 3"]:
    given = [floats(tensor) for tensor in (photo, log_gains, render)]
    evened = torch.empty_like(given[0])
    launch(_undo_gains, photo.numel(), *given, evened, log_gains.numel(), clipped)
    return evened


@triton.jit
def _add3(at: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, usable: tl.tensor) -> None:
    tl.atomic_add(at, x, usable, sem="relaxed")
    tl.atomic_add(at + 1, y, usable, sem="relaxed")
    tl.atomic_add(at + 2, z, usable, sem="relaxed")


@kernel
def _color_sums(
    count: tl.int32,
    photo: tl.tensor,
    rgb: tl.tensor,
    accumulation: tl.tensor,
    background: tl.tensor,
    views: tl.tensor,
    mask: tl.tensor,
    sums: tl.tensor,
    channels: tl.int32,
    backgrounds: tl.int32,
    view_count: tl.int32,
    mask_count: tl.int32,
    stride: tl.int32,
    clipped: tl.float32,
    opaque: tl.float32,
) -> None:
    rows, live = own_rows(count)
    at = rows * stride
    opacity = tl.load(accumulation + at, live, 0.0)
    red, green, blue = load3(photo + channels * at, live)
    x, y, z = load3(rgb + 3 * at, live)
    u, v, w = load3(background + 3 * (at % backgrounds), live)
    x, y, z = (x - (1 - opacity) * u) / opacity, (y - (1 - opacity) * v) / opacity, (z - (1 - opacity) * w) / opacity
    usable = live & (opacity > opaque) & (tl.load(mask + at % mask_count, live, 0) != 0)
    usable &= tl.load(photo + channels * at + 3, live & (channels > 3), 1.0) == 1
    usable &= (red < clipped) & (green < clipped) & (blue < clipped) & is_finite(x) & is_finite(y) & is_finite(z)
    own = sums + 7 * tl.load(views + at % view_count, live, 0)
    _add3(own, red, green, blue, usable)
    _add3(own + 3, x, y, z, usable)
    tl.atomic_add(own + 6, tl.where(usable, 1.0, 0.0), usable, sem="relaxed")


def color_sums(
    photo: Float[Tensor, "n channels"],
    rgb: Float[Tensor, "n 3"],
    accumulation: Float[Tensor, "n 1"],
    background: Float[Tensor, "#n 3"],
    views: Int[Tensor, " #n"],
    mask: Bool[Tensor, " #n"],
    photos: int,
    stride: int,
    limits: tuple[float, float],
) -> Float[Tensor, "photos 7"]:
    given = *map(floats, (photo, rgb, accumulation, background)), longs(views), mask.contiguous()
    sums, sizes = given[0].new_zeros(photos, 7), (photo.shape[1], len(background), len(views), len(mask), stride)
    launch(_color_sums, len(range(0, len(photo), stride)), *given, sums, *sizes, *limits)
    return sums


@kernel
def _fit_gains(
    count: tl.int32,
    log_gains: tl.tensor,
    sums: tl.tensor,
    at_start: tl.tensor,
    abrupt: tl.tensor,
    handover: tl.float32,
    pixels_per_fit: tl.float32,
    rate: tl.float32,
    tolerance: tl.float32,
    most: tl.float32,
) -> None:
    """Update the gains. One program takes one channel of all photos, since it needs their mean."""
    channel, totals = tl.program_id(1), tl.full((BLOCK,), 0.0, tl.float32)
    for first in range(0, count, BLOCK):
        rows = first + tl.arange(0, BLOCK)
        at, own, live = 3 * rows + channel, sums + 7 * rows, rows < count
        rendered = at_least(tl.load(own + 3 + channel, live, 0.0), 0.0)
        fit = at_most(at_least(tl.log((tl.load(own + channel, live, 0.0) + 0.01) / (rendered + 0.01)), -most), most)
        start, gain = tl.load(at_start + at, live, 0.0), tl.load(log_gains + at, live, 0.0)
        expected = start + handover * (tl.load(abrupt + at, live, 0.0) - start)
        fit -= at_most(at_least(fit - expected, -tolerance), tolerance)
        gain += rate * at_most(tl.load(own + 6, live, 0.0) / pixels_per_fit, 1.0) * (fit - gain)
        tl.store(log_gains + at, gain, live)
        totals += tl.where(live, gain, 0.0)
    mean = tl.sum(totals) / count
    tl.debug_barrier()
    for first in range(0, count, BLOCK):
        rows = first + tl.arange(0, BLOCK)
        gains = log_gains + 3 * rows + channel
        tl.store(gains, tl.load(gains, rows < count, 0.0) - mean, rows < count)


def fit_gains(
    log_gains: Float[Tensor, "photos 3"],
    sums: Float[Tensor, "photos 7"],
    at_start: Float[Tensor, "photos 3"],
    abrupt: Float[Tensor, "photos 3"],
    handover: float,
    pixels_per_fit: int,
    limits: tuple[float, float, float],
) -> None:
    count, given = len(log_gains), map(floats, (sums, at_start, abrupt))
    launch(
        _fit_gains, count, log_gains, *given, handover, float(pixels_per_fit), *limits, across=3, block=max(count, 1)
    )
