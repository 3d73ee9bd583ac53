"""A step of Adam that passes over numbers whose gradient is exactly zero, as those of a Gaussian out of view are."""

import numpy as np
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops.cpu.jit import kernel, share
from fsnerf_plugin.ops.cpu.simd import LANES, lane_bits, sqrt, where
from fsnerf_plugin.ops.cpu.tables import column, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count


@kernel
def _step(
    values: Float[np.ndarray, " n"],
    gradients: Float[np.ndarray, " n"],
    means: Float[np.ndarray, " n"],
    squares: Float[np.ndarray, " n"],
    factors: tuple[float, float, float, float, float],
    part: int,
    parts: int,
) -> None:
    rate, first_beta, second_beta, eps, shrinkage = factors
    first, last = share((len(values) + LANES - 1) // LANES, part, parts)
    for at in range(first * LANES, last * LANES, LANES):
        gradient = column(gradients, at)
        seen = abs(gradient) > 0.0
        if lane_bits(seen):
            value, mean, square = column(values, at), column(means, at), column(squares, at)
            mean = where(seen, mean * first_beta + gradient * (1 - first_beta), mean)
            square = where(seen, square * second_beta + gradient * gradient * (1 - second_beta), square)
            put(values, at, where(seen, value * shrinkage - mean * rate / (sqrt(square) + eps), value))
            put(means, at, mean)
            put(squares, at, square)


def adam_where_seen(
    values: Float[Tensor, "*shape"],
    gradients: Float[Tensor, "*shape"],
    means: Float[Tensor, "*shape"],
    squares: Float[Tensor, "*shape"],
    factors: tuple[float, float, float, float, float],
) -> None:
    flat = (tensor.detach().view(-1).numpy() for tensor in (values, gradients.contiguous(), means, squares))
    run_parallel(_step, thread_count(values.numel() // LANES), *flat, factors)
