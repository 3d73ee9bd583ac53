"""What the models of several devices tell each other, so that they stay the same."""

from typing import Literal

import torch.distributed as dist
from jaxtyping import Shaped
from torch import Tensor


def is_shared() -> bool:
    return dist.is_available() and dist.is_initialized()


def merge(values: Shaped[Tensor, "*shape"], how: Literal["SUM", "MAX"] = "SUM") -> None:
    """Reduce in place over all devices. Call it only where all of them come: after the trainer has judged the step."""
    if is_shared():
        dist.all_reduce(values, getattr(dist.ReduceOp, how))
