"""What keeps splats from fitting a few photos in ways that no other view bears out."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor


def drop_out(opacities: Float[Tensor, " n"], probability: float) -> Float[Tensor, " n"]:
    """Hide Gaussians at random and strengthen the rest, so that none can rely on another to cover for it."""
    if probability <= 0:
        return opacities
    return opacities * torch.rand_like(opacities).ge_(probability).div_(1 - probability)


@torch.no_grad()
def fade(logits: Float[Tensor, "n 1"], visible: Bool[Tensor, " n"], decay: float) -> None:
    """Scale opacity by 1 - decay, so that only what the photos keep asking for stays. What is out of view is spared."""
    if decay > 0:
        # In odds, o (1 - d) / (1 - o (1 - d)) is the old odds divided by 1 + d (1 + odds) / (1 - d).
        logits -= logits.clamp(max=20).exp_().add_(1).mul_(decay / (1 - decay)).log1p_().mul_(visible[:, None])
