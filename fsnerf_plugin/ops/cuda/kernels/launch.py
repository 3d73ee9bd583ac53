"""What the kernels share. A kernel's tensors are contiguous, and have the shapes that its caller gives."""

import math
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import Formula

BLOCK = tl.constexpr(512)
"""The rows that one program of a kernel takes."""
INFINITY = tl.constexpr(math.inf)


def kernel(function: Callable[..., None]) -> Any:
    """JIT a kernel once for all sizes. Triton would recompile for 1 or a multiple of 16, in training or the viewer."""
    sizes = [name for name, kind in function.__annotations__.items() if kind is tl.int32]
    return triton.jit(function, do_not_specialize=sizes)


def differentiable(function: Formula) -> Formula:
    """Mark a kernel as having a backward pass. For the others, plain torch serves whenever a gradient is wanted."""
    function.is_differentiable = True  # type: ignore[attr-defined]
    return function


def launch(function: Any, rows: int, *arguments: Any, across: int = 1, block: int = BLOCK.value) -> None:
    """Launch the kernel over the rows, if there are any. It gets their number as its first argument."""
    if rows:
        function[math.ceil(rows / block), across](rows, *arguments)


def floats(tensor: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    return tensor.float().contiguous()


def longs(tensor: Int[Tensor, "*shape"]) -> Int[Tensor, "*shape"]:
    return tensor.long().contiguous()


@triton.jit
def own_rows(count: tl.tensor) -> tuple:
    """Return this program's rows, and which of them exist."""
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return rows, rows < count


@triton.jit
def load3(at: tl.tensor, live: tl.tensor) -> tuple:
    return tl.load(at, live, 0), tl.load(at + 1, live, 0), tl.load(at + 2, live, 0)


@triton.jit
def store3(at: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, live: tl.tensor) -> None:
    tl.store(at, x, live)
    tl.store(at + 1, y, live)
    tl.store(at + 2, z, live)


@triton.jit
def normalized(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tuple:
    length = at_least(tl.sqrt(x * x + y * y + z * z), 1e-12)
    return x / length, y / length, z / length


@triton.jit
def add_total(at: tl.tensor, values: tl.tensor, live: tl.tensor) -> None:
    tl.atomic_add(at, tl.sum(tl.where(live, values, 0.0)), sem="relaxed")


@triton.jit
def is_finite(values: tl.tensor) -> tl.tensor:
    return tl.abs(values) < INFINITY


@triton.jit
def at_most(values: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """Clamp from above, keeping NaN for the health check as torch does. `tl.minimum` would drop it."""
    return tl.where(values > limit, limit, values)


@triton.jit
def at_least(values: tl.tensor, limit: tl.tensor) -> tl.tensor:
    return tl.where(values < limit, limit, values)
