"""Scores of a render against a photo."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from fsnerf_plugin.ops.plain import ssim_map


def on_background(image: Float[Tensor, "*batch channels"], background: Float[Tensor, "*#batch 3"]) -> Tensor:
    """RGB as it is, or RGBA blended over the background."""
    return image if image.shape[-1] == 3 else torch.lerp(background, image[..., :3], image[..., 3:])


def psnr(squared_error: Float[Tensor, ""]) -> Float[Tensor, ""]:
    """At most 100, since JSON has no infinity."""
    return -10 * squared_error.clamp(min=1e-10).log10()


def score(
    image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"], mask: Bool[Tensor, "h w 1"]
) -> dict[str, float]:
    """Over the pixels that the mask keeps. SSIM takes the windows centred on them, with the rest made equal."""
    image = torch.where(mask, image, target)
    similarity = ssim_map(image, target)
    top, left = ((outer - inner) // 2 for outer, inner in zip(image.shape[:2], similarity.shape))
    centres = mask[top : top + similarity.shape[0], left : left + similarity.shape[1], 0]
    return {
        "psnr": float(psnr((image - target).square().sum() / (3 * mask.sum()).clamp(min=1))),
        "ssim": float((similarity[centres] if centres.any() else similarity).mean()),
    }
