"""Each training photo's exposure and white balance, as a gain on each channel."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.distributed
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from torch import Tensor, nn

from fsnerf_plugin.geometry.exposure import abrupt_part
from fsnerf_plugin.geometry.records import View

# The share of the way to its best fit that a gain moves when its photo has been seen whole.
RATE = 0.3
# A fit is taken this much nearer to the expected gain, since a render can also be too dark for reasons of its own.
TOLERANCE = 0.02
# Over this part of the run, light that changes smoothly with the viewpoint is handed to the scene's view-dependent
# colour. Any sooner, it would be faked with half-transparent surfaces.
HANDOVER = (0.5, 0.75)
CLIPPED = 0.99
_MAX_LOG_GAIN = 1.5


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
        """The photo in the scene's look. A clipped pixel says only that the scene is at least that bright."""
        evened = photo * self.log_gains[views].neg().exp()
        return torch.maximum(evened, render.detach().clamp(max=1) * (photo > CLIPPED))

    @torch.no_grad()
    def learn(
        self,
        photo: Float[Tensor, "n 3"],
        views: Int[Tensor, " n"],
        render: Float[Tensor, "n 3"],
        usable: Bool[Tensor, " n"],
        pixels_per_fit: int,
        fraction: float,
    ) -> None:
        """Move the gains towards those that make the render's sums the photo's. Fewer pixels move them less far."""
        weights = (usable & (photo < CLIPPED).all(dim=1) & render.isfinite().all(dim=1))[:, None]
        columns = torch.where(weights, torch.cat([photo, render, weights], dim=1), 0.0)
        sums = columns.new_zeros(len(self.log_gains), 7).index_add_(0, views, columns)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.all_reduce(sums)
        photo_sums, render_sums, counts = sums.split([3, 3, 1], dim=1)
        fits = ((photo_sums + 0.01) / (render_sums.clamp(min=0) + 0.01)).log().clamp(-_MAX_LOG_GAIN, _MAX_LOG_GAIN)
        expected = torch.lerp(self.at_start, self.abrupt, float(np.interp(fraction, HANDOVER, (0, 1))))
        fits = expected + nn.functional.softshrink(fits - expected, TOLERANCE)
        self.log_gains.lerp_(fits, RATE * (counts / pixels_per_fit).clamp(max=1))
        self.log_gains -= self.log_gains.mean(dim=0)
