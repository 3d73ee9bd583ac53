"""Several devices that train one model. Each is a process, a rank, which nerfstudio's launcher has started.

Every rank draws a batch of its own, and all apply the sum of their gradients. torch's DistributedDataParallel cannot
serve: densification replaces the parameters that it holds.
"""

import contextlib
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from fsnerf_plugin.errors import FsnerfError

# The first rank may be scoring or saving, or paused in the viewer. This is nerfstudio's own limit.
_POLL_LIMIT = timedelta(minutes=30)
# Sums follow `any_rank`, which all have just answered.
_SUM_LIMIT = timedelta(minutes=2)
# The first rank's viewer stays open after the run.
_BARRIER_LIMIT = timedelta(days=20)


class RankLostError(FsnerfError):
    """Another rank has ended, or has stopped answering."""


class Ranks:
    """With one rank, nothing here does anything."""

    def __init__(self, count: int) -> None:
        self.several, self.own = count > 1, dist.get_rank() if count > 1 else 0
        if self.several:
            # Between the hosts: gloo notices at once that a process has ended, where NCCL would wait for it.
            self._hosts: Any = dist.new_group(backend="gloo", timeout=_POLL_LIMIT)
            self._ending: Any = dist.new_group(backend="gloo", timeout=_BARRIER_LIMIT)

    def broadcast_model(self, model: nn.Module) -> None:
        """Copy the first rank's model to all. The others have other seeds, and may round stereo differently."""
        if self.several:
            state = [{name: tensor.cpu() for name, tensor in model.state_dict().items()} if self.own == 0 else None]
            dist.broadcast_object_list(state, group=self._hosts)
            model.load_state_dict(state[0])  # type: ignore[arg-type]
            # Its public name is newer than some torches that we run on.
            dist.distributed_c10d._set_pg_timeout(_SUM_LIMIT)

    def any_rank(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether any rank has it set."""
        if not self.several:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        try:
            dist.all_reduce(counts, group=self._hosts)
        except RuntimeError as error:
            raise RankLostError(
                "another device has left the run; its own output says why. Resume with --load-dir, on any number of "
                "devices."
            ) from error
        return counts.bool().tolist()

    def sum_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Sum the ranks' gradients in one message. A rank that has no gradient for a parameter adds zeros."""
        if self.several:
            learned = [parameter for parameter in parameters if parameter.numel()]
            flat = torch.cat(
                [(torch.zeros_like(p) if p.grad is None else p.grad.to_dense()).flatten() for p in learned]
            )
            dist.all_reduce(flat)
            for parameter, gradient in zip(learned, flat.split([p.numel() for p in learned])):
                parameter.grad = gradient.view_as(parameter)

    def barrier(self) -> None:
        """Wait until all have finished: the launcher ends every rank as soon as one has left with an error status."""
        if self.several:
            with contextlib.suppress(RuntimeError):
                dist.all_reduce(torch.zeros(1), group=self._ending)
