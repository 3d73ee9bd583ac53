"""Each training photo's exposure and white balance as gains, which stereo fits first and the renders then refine."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from torch import Tensor, nn

from fsnerf_plugin import ops
from fsnerf_plugin.geometry.exposure import abrupt_part
from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.scene.devices import merge

# The share of the way to its best fit that a gain moves when its photo has been seen whole.
RATE = 0.3
# A fit is taken this much nearer to the expected gain, since a render can also be too dark for reasons of its own.
TOLERANCE = 0.02
# Over this part of the run, light that changes smoothly with the viewpoint is handed to the scene's view-dependent
# colour. Any sooner, it would be faked with half-transparent surfaces.
HANDOVER = (0.5, 0.75)
CLIPPED = 0.99
_MAX_LOG_GAIN = 1.5
_OPAQUE = 0.8
# Of a step, about this many are looked at. A quarter of them make a whole fit.
_PIXELS = 4096


class Exposure(nn.Module):
    """Gains are fitted in closed form. An optimiser would need more steps than each of many photos gets."""

    log_gains: Float[Tensor, "photos 3"]
    """Their mean is 0, so the scene has the photos' mean look. No rows if exposure is not learned."""
    at_start: Float[Tensor, "photos 3"]
    """As stereo found them."""
    abrupt: Float[Tensor, "photos 3"]
    """The part of those that the viewpoint does not explain."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("log_gains", "at_start", "abrupt"):
            self.register_buffer(name, torch.zeros(0, 3))

    def start_from(self, log_gains: Float[ndarray, "photos 3"], views: Sequence[View]) -> None:
        self.at_start = torch.from_numpy(log_gains).float()
        self.log_gains, self.abrupt = self.at_start.clone(), torch.from_numpy(abrupt_part(log_gains, views)).float()

    @property
    def is_learned(self) -> bool:
        return len(self.log_gains) > 0

    def evened(
        self, photo: Float[Tensor, "*batch 3"], views: Int[Tensor, "*batch"] | int, render: Float[Tensor, "*batch 3"]
    ) -> Float[Tensor, "*batch 3"]:
        """Divide the photo by its gains, which gives it the scene's look."""
        return undo_gains(photo, self.log_gains[views], render.detach(), CLIPPED)

    @torch.no_grad()
    def learn(
        self,
        photo: Float[Tensor, "*batch channels"],
        views: Int[Tensor, "*batch"] | int,
        mask: Bool[Tensor, "*batch 1"] | None,
        render: tuple[Float[Tensor, "*batch 3"], Float[Tensor, "*batch 1"], Float[Tensor, "*#batch 3"]],
        fraction: float,
    ) -> None:
        """Update the gains from one batch. `render` is the colour, the accumulation and the background."""
        views = photo.new_full((1,), views, dtype=torch.long) if isinstance(views, int) else views
        mask = photo.new_ones(1, dtype=torch.bool) if mask is None else mask.flatten()
        photo, rgb, opacity, background = (image.reshape(-1, image.shape[-1]) for image in (photo, *render))
        photos, stride = len(self.log_gains), len(photo) // _PIXELS | 1
        sums = color_sums(photo, rgb, opacity, background, views, mask, photos, stride, (CLIPPED, _OPAQUE))
        merge(sums)
        handover, limits = float(np.interp(fraction, HANDOVER, (0, 1))), (RATE, TOLERANCE, _MAX_LOG_GAIN)
        fit_gains(self.log_gains, sums, self.at_start, self.abrupt, handover, _PIXELS // 4, limits)


@ops.fusable
def undo_gains(
    photo: Float[Tensor, "*batch 3"],
    log_gains: Float[Tensor, "*#batch 3"],
    render: Float[Tensor, "*batch 3"],
    clipped: float,
) -> Float[Tensor, "*batch 3"]:
    """Divide a photo by its gains. A clipped pixel says only that the scene is at least that bright."""
    return torch.maximum(photo * log_gains.neg().exp(), render.clamp(max=1) * (photo > clipped))


@ops.fusable
def color_sums(
    photo: Float[Tensor, "n channels"],
    rgb: Float[Tensor, "n 3"],
    accumulation: Float[Tensor, "n 1"],
    background: Float[Tensor, "#n 3"],
    views: Int[Tensor, " #n"],
    mask: Bool[Tensor, " #n"],
    photos: int,
    stride: int,
    limits: tuple[float, float],
) -> Float[Tensor, "photos 7"]:
    """Sum each photo's colours, the render's, and their count, over every `stride`th pixel where both are opaque."""
    (clipped, opaque), count = limits, len(photo)
    photo, rgb, opacity, background, views, mask = (
        values.expand(count, *values.shape[1:])[::stride].contiguous()
        for values in (photo, rgb, accumulation, background, views, mask)
    )
    colors, render = photo[:, :3], (rgb - (1 - opacity) * background) / opacity
    usable = mask & (opacity[:, 0] > opaque) & (photo[:, 3:] == 1).all(dim=1)
    weights = (usable & (colors < clipped).all(dim=1) & render.isfinite().all(dim=1))[:, None]
    columns = torch.where(weights, torch.cat([colors, render, weights], dim=1), 0.0)
    return columns.new_zeros(photos, 7).index_add_(0, views, columns)


@ops.fusable
def fit_gains(
    log_gains: Float[Tensor, "photos 3"],
    sums: Float[Tensor, "photos 7"],
    at_start: Float[Tensor, "photos 3"],
    abrupt: Float[Tensor, "photos 3"],
    handover: float,
    pixels_per_fit: int,
    limits: tuple[float, float, float],
) -> None:
    """Move the gains towards those that make the render's sums the photo's. Fewer pixels move them less far."""
    (rate, tolerance, most), (photo_sums, render_sums, counts) = limits, sums.split([3, 3, 1], dim=1)
    fits = ((photo_sums + 0.01) / (render_sums.clamp(min=0) + 0.01)).log().clamp(-most, most)
    expected = torch.lerp(at_start, abrupt, handover)
    fits = expected + nn.functional.softshrink(fits - expected, tolerance)
    log_gains.lerp_(fits, rate * (counts / pixels_per_fit).clamp(max=1))
    log_gains -= log_gains.mean(dim=0)
