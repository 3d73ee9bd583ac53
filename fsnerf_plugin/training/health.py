"""Decides whether a step may be applied, and stops a run that has stalled."""

from collections.abc import Iterable
from typing import Literal

import torch
import torch.distributed
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.console import warn

Fault = Literal["empty", "not finite"]


def all_finite(tensors: Iterable[Float[Tensor, "..."]]) -> bool:
    """A sum is NaN or infinite if any term is, and is much quicker than looking at each."""
    return bool(torch.stack([tensor.detach().sum() for tensor in tensors]).isfinite().all())


def find_fault(loss: Float[Tensor, ""], parameters: Iterable[Tensor], saw_nothing: bool, shared: bool) -> Fault | None:
    """With `shared`, all ranks get one answer: their gradients are averaged, so they must step or skip together."""
    broken = not all_finite([loss, *(parameter.grad for parameter in parameters if parameter.grad is not None)])
    if shared:
        flags = torch.tensor([broken, not saw_nothing], dtype=torch.int32, device=loss.device)
        torch.distributed.all_reduce(flags)
        broken, saw_nothing = bool(flags[0]), not flags[1]
    return "not finite" if broken else "empty" if saw_nothing else None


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
