"""Adam, with a learning rate that depends only on how far the run has come."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from nerfstudio.engine.optimizers import OptimizerConfig

_LEAST_LINEAR_DECAY = 0.01


@dataclass
class DecayingAdamConfig(OptimizerConfig):
    """nerfstudio's schedulers store their length, and numpy values that stop a checkpoint from loading."""

    _target: type = torch.optim.AdamW
    eps: float = 1e-15
    """Added to Adam's denominator."""
    weight_decay: float = 0.0
    """Decoupled weight decay. The NeRF raises it for a few photos of an outlined object."""
    final_lr_factor: float = 1.0
    """The learning rate falls exponentially to this share of itself at the last step."""
    cooling: float = 0.0
    """Over this last share of the run, the learning rate also has a linear decay, nearly to zero."""

    def setup(self, params: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        return self._target(params, self.lr, (0.9, 0.99), self.eps, self.weight_decay, fused=True)

    def lr_at(self, fraction: float) -> float:
        left = 1 - fraction
        linear_decay = max(left / self.cooling, _LEAST_LINEAR_DECAY) if left < self.cooling else 1.0
        return self.lr * self.final_lr_factor**fraction * linear_decay
