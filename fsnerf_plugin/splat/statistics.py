"""What the steps since the last refinement have shown of each Gaussian."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from fsnerf_plugin.ops import fusable
from fsnerf_plugin.ops.contracts import TrainingRaster
from fsnerf_plugin.scene.devices import merge


@fusable
def add_view(
    sums: Float[Tensor, "n 7"],
    rows: Int[Tensor, " rows"],
    gradients: Float[Tensor, "rows 2"],
    centres: Float[Tensor, "rows 2"],
    radii: Int[Tensor, " rows"],
    photo: Float[Tensor, "h w 3"],
    usable: Bool[Tensor, "#h #w 1"],
) -> None:
    """Add to the columns: gradient, views, peak influence, and the photo's colour by influence with that weight."""
    (height, width, _), visible, own = photo.shape, radii > 0, sums[rows]
    norms = torch.where(visible, gradients.norm(dim=1), 0.0)
    x, y = (centres[:, k].nan_to_num(0.0).clamp(0, side - 1).long() for k, side in enumerate((width, height)))
    influences = norms * radii
    weights = (influences * usable.expand(height, width, 1)[y, x, 0])[:, None]
    gathered = own[:, 0] + norms * (max(height, width) / 2), own[:, 1] + visible, own[:, 2].maximum(influences)
    sums[rows] = torch.column_stack([*gathered, own[:, 3:6] + weights * photo[y, x], own[:, 6:] + weights])


class Summary(NamedTuple):
    gradients: Float[Tensor, " n"]
    """How much the loss changes, in the mean view, as the Gaussian moves half the image's width."""
    views: Float[Tensor, " n"]
    influences: Float[Tensor, " n"]
    """The most that the loss of one view changes as it moves by its own radius. A hidden or faint one has little."""
    colors: Float[Tensor, "n 3"]
    """What the photos show at its centre, where it has influence. NaN if it had none."""


class Statistics(nn.Module):
    """The sums are a buffer, so that a resumed run has them."""

    sums: Float[Tensor, "n 7"]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(0, 7))

    def reset(self, means: Float[Tensor, "n 3"]) -> None:
        self.sums = means.new_zeros(len(means), 7)

    @torch.no_grad()
    def add(self, raster: TrainingRaster, photo: Float[Tensor, "h w 3"], usable: Bool[Tensor, "#h #w 1"]) -> None:
        """Add a view, if a backward pass went through its screen-space means."""
        gradients = getattr(raster.means2d, "absgrad", None)
        if gradients is not None and raster.means2d.retains_grad:
            add_view(self.sums, raster.rows, gradients[0], raster.means2d[0], raster.radii, photo, usable)

    def collect(self) -> Summary:
        """Sum up over all devices, and start afresh."""
        sums = self.sums
        self.sums = torch.zeros_like(sums)
        merge(sums)
        views = sums[:, 1].contiguous()
        return Summary(sums[:, 0] / views.clamp(min=1), views, sums[:, 2], sums[:, 3:6] / sums[:, 6:])
