"""What a step changes in the Gaussians: Adam, fading, and the statistics for densification."""

import triton.language as tl
from jaxtyping import Bool, Float, Int
from torch import Tensor

from fsnerf_plugin.ops.cuda.kernels.launch import at_most, floats, kernel, launch, load3, longs, own_rows, store3


@kernel
def _lazy_adam(
    count: tl.int32,
    parameter: tl.tensor,
    gradient: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    rate: tl.float32,
    beta1: tl.float32,
    beta2: tl.float32,
    eps: tl.float32,
    kept: tl.float32,
) -> None:
    at, live = own_rows(count)
    slope = tl.load(gradient + at, live, 0.0)
    seen = slope != 0
    mean = beta1 * tl.load(first + at, seen, 0.0) + (1 - beta1) * slope
    square = beta2 * tl.load(second + at, seen, 0.0) + (1 - beta2) * slope * slope
    tl.store(first + at, mean, seen)
    tl.store(second + at, square, seen)
    tl.store(parameter + at, kept * tl.load(parameter + at, seen, 0.0) - rate * mean / (tl.sqrt(square) + eps), seen)


def lazy_adam(
    parameter: Float[Tensor, "n ..."],
    gradient: Float[Tensor, "n ..."],
    first: Float[Tensor, "n ..."],
    second: Float[Tensor, "n ..."],
    settings: tuple[float, float, float, float, float],
) -> None:
    launch(_lazy_adam, parameter.numel(), parameter, floats(gradient.to_dense()), first, second, *map(float, settings))


@kernel
def _lower_odds(count: tl.int32, logits: tl.tensor, rows: tl.tensor, radii: tl.tensor, rate: tl.float32) -> None:
    at, live = own_rows(count)
    seen, own = tl.load(radii + at, live, 0) > 0, logits + tl.load(rows + at, live, 0)
    logit = tl.load(own, seen, 0.0)
    tl.store(own, logit - tl.log(1 + (tl.exp(at_most(logit, 20.0)) + 1) * rate), seen)


def lower_odds(
    logits: Float[Tensor, "n 1"], rows: Int[Tensor, " rows"], radii: Int[Tensor, " rows"], rate: float
) -> None:
    launch(_lower_odds, len(rows), logits, longs(rows), radii.contiguous(), rate)


@kernel
def _add_view(
    count: tl.int32,
    sums: tl.tensor,
    rows: tl.tensor,
    gradients: tl.tensor,
    centres: tl.tensor,
    radii: tl.tensor,
    photo: tl.tensor,
    usable: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    usable_row_gap: tl.int32,
    usable_column_gap: tl.int32,
) -> None:
    at, live = own_rows(count)
    radius = tl.load(radii + at, live, 0)
    seen, own = radius > 0, sums + 7 * tl.load(rows + at, live, 0)
    across, down = tl.load(gradients + 2 * at, seen, 0.0), tl.load(gradients + 2 * at + 1, seen, 0.0)
    norm = tl.sqrt(across * across + down * down)
    x = tl.minimum(tl.maximum(tl.load(centres + 2 * at, seen, 0.0).to(tl.int32), 0), width - 1)
    y = tl.minimum(tl.maximum(tl.load(centres + 2 * at + 1, seen, 0.0).to(tl.int32), 0), height - 1)
    influence = norm * radius.to(tl.float32)
    weight = tl.where(tl.load(usable + y * usable_row_gap + x * usable_column_gap, seen, 0) != 0, influence, 0.0)
    norms, views, peak = load3(own, seen)
    half_width = tl.maximum(height, width).to(tl.float32) * 0.5
    store3(own, norms + norm * half_width, views + 1, tl.maximum(peak, influence), seen)
    red, green, blue = load3(photo + 3 * (y * width + x), seen)
    reds, greens, blues = load3(own + 3, seen)
    store3(own + 3, reds + weight * red, greens + weight * green, blues + weight * blue, seen)
    tl.store(own + 6, tl.load(own + 6, seen, 0.0) + weight, seen)


def add_view(
    sums: Float[Tensor, "n 7"],
    rows: Int[Tensor, " rows"],
    gradients: Float[Tensor, "rows 2"],
    centres: Float[Tensor, "rows 2"],
    radii: Int[Tensor, " rows"],
    photo: Float[Tensor, "h w 3"],
    usable: Bool[Tensor, "#h #w 1"],
) -> None:
    size, screen = photo.shape[:2], (longs(rows), floats(gradients), floats(centres), radii.contiguous())
    launch(_add_view, len(rows), sums, *screen, floats(photo), usable, *size, *usable.expand(*size, 1).stride()[:2])
