"""Adam, with a learning rate that depends only on how far the run has come."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from nerfstudio.engine.optimizers import OptimizerConfig
from torch import Tensor

from fsnerf_plugin import ops

_LEAST_LINEAR_DECAY = 0.01
_BETAS = 0.9, 0.99
# Momentum that waits for a number's next gradient is soon out of date.
_LAZY_BETAS = 0.75, 0.99


@ops.fusable
def lazy_adam(
    parameter: Float[Tensor, "n ..."],
    gradient: Float[Tensor, "n ..."],
    first: Float[Tensor, "n ..."],
    second: Float[Tensor, "n ..."],
    settings: tuple[float, float, float, float, float],
) -> None:
    """Update the moments and the parameter wherever the gradient is not zero."""
    (rate, beta1, beta2, eps, kept), gradient = settings, gradient.to_dense()
    seen = (gradient != 0).to(gradient.dtype)
    first.lerp_(gradient, seen * (1 - beta1))
    second.lerp_(gradient * gradient, seen * (1 - beta2))
    parameter -= seen * ((1 - kept) * parameter + rate * first / (second.sqrt() + eps))


class LazyAdam(torch.optim.Optimizer):
    """AdamW for gradients that are mostly zero, dense or sparse. Its state has the keys of torch's."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state, (beta1, beta2) = self.state[parameter], group["betas"]
                if not state:
                    moments = torch.zeros_like(parameter), torch.zeros_like(parameter)
                    state.update(step=torch.zeros(()), exp_avg=moments[0], exp_avg_sq=moments[1])
                step = float(state["step"].add_(1))
                # Both corrections for the moments' start at zero are folded into the rate and eps.
                root, kept = (1 - beta2**step) ** 0.5, 1 - group["lr"] * group["weight_decay"]
                settings = group["lr"] * root / (1 - beta1**step), beta1, beta2, group["eps"] * root, kept
                lazy_adam(parameter, parameter.grad, state["exp_avg"], state["exp_avg_sq"], settings)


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
    lazy: bool = False
    """Leave alone each number whose gradient is zero, and its moments, so that a step costs only what it has seen."""

    def setup(self, params: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        if self.lazy:
            return LazyAdam(
                params, {"lr": self.lr, "betas": _LAZY_BETAS, "eps": self.eps, "weight_decay": self.weight_decay}
            )
        return self._target(params, self.lr, _BETAS, self.eps, self.weight_decay, fused=True)

    def lr_at(self, fraction: float) -> float:
        left = 1 - fraction
        linear_decay = max(left / self.cooling, _LEAST_LINEAR_DECAY) if left < self.cooling else 1.0
        return self.lr * self.final_lr_factor**fraction * linear_decay
