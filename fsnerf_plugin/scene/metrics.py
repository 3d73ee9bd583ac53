"""Scores of a render against a photo."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import SSIM_WINDOW
from fsnerf_plugin.ops.plain import ssim_map

# SSIM of a whole photo at once would set the peak of a run's memory.
_ROWS_AT_ONCE = 64
# The colour fit takes a second for each million pixels, and this many give the same score to a few hundredths of a dB.
_PIXELS_IN_COLOR_FIT = 200_000
_COLOR_FIT_ROUNDS = 5
_CLIPPED_WITHIN = 0.5 / 255


def on_background(image: Float[Tensor, "*batch channels"], background: Float[Tensor, "*#batch 3"]) -> Tensor:
    """Blend RGBA over the background, and leave RGB as it is."""
    return image if image.shape[-1] == 3 else torch.lerp(background, image[..., :3], image[..., 3:])


def psnr(squared_error: Float[Tensor, ""]) -> Float[Tensor, ""]:
    """Return the PSNR, capped at 100 since JSON has no infinity."""
    return -10 * squared_error.clamp(min=1e-10).log10()


def score(
    image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"], mask: Bool[Tensor, "h w 1"]
) -> dict[str, float]:
    """Score the pixels that the mask keeps. SSIM takes the windows centred on them, with the rest made equal."""
    image = torch.where(mask, image, target)
    overlap = min(SSIM_WINDOW, *image.shape[:2]) - 1
    bands = (slice(top, top + _ROWS_AT_ONCE + overlap) for top in range(0, len(image) - overlap, _ROWS_AT_ONCE))
    similarity = torch.cat([ssim_map(image[band], target[band]) for band in bands])
    top, left = ((outer - inner) // 2 for outer, inner in zip(image.shape[:2], similarity.shape))
    centres = mask[top : top + similarity.shape[0], left : left + similarity.shape[1], 0]
    return {
        "psnr": float(psnr((image - target).square().sum() / (3 * mask.sum()).clamp(min=1))),
        "ssim": float((similarity[centres] if centres.any() else similarity).mean()),
    }


def psnr_after_color_fit(image: Float[Tensor, "pixels 3"], target: Float[Tensor, "pixels 3"]) -> float:
    """Return splatfacto's `cc_psnr`, or plain PSNR if the fit spoils the clipped pixels that it ignores."""
    rows = torch.randperm(len(image), generator=torch.Generator().manual_seed(0))[:_PIXELS_IN_COLOR_FIT]
    image, target = image.cpu(), target.cpu()
    errors = [(image - target).square().sum() / max(image.numel(), 1)]
    if len(rows):
        errors.append((_color_fitted(image[rows].nan_to_num(), target[rows]) - target[rows]).square().mean())
    return float(psnr(min(errors)))


def _color_fitted(image: Float[Tensor, "pixels 3"], target: Float[Tensor, "pixels 3"]) -> Float[Tensor, "pixels 3"]:
    """Apply the quadratic fit of Mip-NeRF 360. nerfstudio's raises an error where colours hardly vary, as in fog."""

    def unclipped(colors: Float[Tensor, "pixels 3"]) -> Bool[Tensor, "pixels 3"]:
        return (colors - 0.5).abs() <= 0.5 - _CLIPPED_WITHIN

    fitted, usable = image.double(), unclipped(image) & unclipped(target)
    first, second = torch.triu_indices(4, 4)
    for _ in range(_COLOR_FIT_ROUNDS):
        padded = torch.nn.functional.pad(fitted, (0, 1), value=1.0)
        terms, channels = padded[:, first] * padded[:, second], []
        for kept, wanted in zip((usable & unclipped(fitted)).T, target.double().T):
            weighted = terms.T * kept
            channels.append(terms @ (torch.linalg.pinv(weighted @ terms, rtol=1e-12) @ (weighted @ wanted)))
        fitted = torch.stack(channels, dim=1).clamp(0, 1)
    return fitted.float()
