"""Which Gaussians go into a file."""

from collections.abc import Iterable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import Pinhole, Splats

# Renderers skip a Gaussian wherever it is fainter than this.
_LEAST_ALPHA = 1 / 255


def rows_of(splats: Splats, rows: Int[Tensor, " kept"]) -> Splats:
    return Splats(*(values[rows] for values in splats))


def drawable(splats: Splats) -> Splats:
    """Without those that no camera would draw, on the CPU."""
    splats = Splats(*(values.detach().cpu() for values in splats))
    finite = torch.column_stack([values.flatten(1) if values.ndim > 1 else values for values in splats]).isfinite()
    kept = finite.all(dim=1) & (splats.opacities >= _LEAST_ALPHA) & (splats.quats.norm(dim=1) > 0)
    return rows_of(splats, kept.nonzero()[:, 0])


@torch.enable_grad()
def contributions(splats: Splats, cameras: Iterable[Pinhole], antialiased: bool) -> Float[Tensor, " n"]:
    """Each Gaussian's blending weight over all pixels, up to a factor: the pictures' gradient in its colour."""
    total = torch.zeros(len(splats.means))
    for camera in cameras:
        placed = Splats(*(values.to(camera.viewmat.device) for values in splats))
        grey = torch.zeros_like(placed.sh_base, requires_grad=True)
        placed = placed._replace(sh_base=grey, sh_rest=placed.sh_rest[:, :0])
        picture = ops.backend_for(grey).rasterize(placed, camera, grey.new_zeros(3), antialiased, False).rgb
        total += torch.autograd.grad(picture.sum(), grey)[0][:, 0].cpu()
    return total
