"""Decides whether a step may be applied, and stops a run that has stalled."""

import math
from collections.abc import Iterable
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.console import warn

Fault = Literal["empty", "not finite"]


def all_finite(tensors: Iterable[Float[Tensor, "..."]]) -> bool:
    """Say whether every entry is finite, by sums: one bad term spoils a sum, which is much quicker to check."""
    return bool(torch.stack([tensor.detach().sum() for tensor in tensors]).isfinite().all())


def examine(
    loss: Float[Tensor, ""], parameters: Iterable[Float[Tensor, "..."]], seen: Float[Tensor, ""] | float
) -> tuple[bool, bool]:
    """Say whether the loss or a gradient is not finite, and whether anything was seen. Waits for the device once."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    numbers = ops.backend_for(loss).checksums([loss, *gradients])
    if isinstance(seen, Tensor):
        *sums, seen = torch.stack([*numbers, seen]).tolist()
    else:
        sums = torch.stack(numbers).tolist()
    return not all(map(math.isfinite, sums)), bool(seen > 0)


class Health:
    def __init__(self) -> None:
        self.skipped = {"empty": 0, "not finite": 0}
        self.streak = 0

    def note(self, step: int, fault: Fault | None) -> None:
        self.streak = 0 if fault is None else self.streak + 1
        if fault is not None:
            self.skipped[fault] += 1
            if self.skipped[fault] == 1:
                warn(f"step {step} was {fault} and has been skipped. Further ones are counted as skipped_steps.")
