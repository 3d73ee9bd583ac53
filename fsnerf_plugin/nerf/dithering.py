"""Most of the gain of half-size steps, at no cost: neighbouring pixels sample between each other's samples."""

import torch
from jaxtyping import Float
from torch import Tensor, nn


def checkerboard(height: int, width: int, device: torch.device) -> Float[Tensor, "h w"]:
    rows, columns = (torch.arange(side, device=device) % 2 for side in (height, width))
    return (rows[:, None] != columns).float()


def without_checkerboard(image: Float[Tensor, "h w channels"]) -> Float[Tensor, "h w channels"]:
    """Remove the finest diagonal pattern, leaving horizontal and vertical edges exactly as they are."""
    if min(image.shape[:2]) < 2:
        return image
    padded = nn.functional.pad(image[None, None], (0, 0, 1, 1, 1, 1), mode="reflect")[0, 0]
    return torch.sub(image, padded.diff(n=2, dim=0).diff(n=2, dim=1), alpha=1 / 16)
