"""Scores of a render against a photo."""

import torch
from jaxtyping import Bool, Float
from nerfstudio.model_components.lib_bilagrid import color_correct
from torch import Tensor

from fsnerf_plugin.ops.plain import ssim_map

# The colour fit takes seconds for each million pixels, and this many give the same score to a few hundredths of a dB.
_PIXELS_IN_COLOR_FIT = 200_000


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


def psnr_after_color_fit(image: Float[Tensor, "pixels 3"], target: Float[Tensor, "pixels 3"]) -> float:
    """splatfacto's `cc_psnr`. Its fit ignores clipped pixels and can spoil them; then the image stands as it is."""
    rows = torch.randperm(len(image), generator=torch.Generator().manual_seed(0))[:_PIXELS_IN_COLOR_FIT]
    # On a GPU, least squares fails where the colours do not span all three channels, as in a grey photo.
    image, target = image.cpu(), target.cpu()
    errors = [(image - target).square().sum() / max(image.numel(), 1)]
    if len(rows):
        errors.append((color_correct(image[rows].nan_to_num(), target[rows]) - target[rows]).square().mean())
    return float(psnr(min(errors)))
