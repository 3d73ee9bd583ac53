"""The NeRF's losses. Each is a sum over rays or samples, so with none it is a connected zero."""

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.nerf.frame import squash
from fsnerf_plugin.ops.contracts import Samples

# In squashed distance. Weight farther than this from the prior costs no more, so a wrong prior does bounded harm.
DEPTH_TOLERANCE = 0.05


def color_loss(
    squared_errors: Float[Tensor, " rays"], weights: Float[Tensor, " rays"] | float, softness: float
) -> Float[Tensor, ""]:
    """Return Charbonnier's loss, scaled to equal the squared error while that is well below 1 / `softness`."""
    losses = 2 * squared_errors / (1 + (1 + softness * squared_errors).sqrt())
    return (weights * losses).sum() / max(len(losses), 1)


def depth_loss(
    weights: Float[Tensor, " samples"], samples: Samples, priors: Float[Tensor, " rays"], trust: Float[Tensor, " rays"]
) -> Float[Tensor, ""]:
    return torch.dot(weights, costs_of_depth(priors, trust, samples, DEPTH_TOLERANCE)) / max(samples.num_rays, 1)


@ops.fusable
def costs_of_depth(
    priors: Float[Tensor, " rays"], trust: Float[Tensor, " rays"], samples: Samples, tolerance: float
) -> Float[Tensor, " samples"]:
    errors = (squash(samples.midpoints()) - squash(priors).index_select(0, samples.ray_indices)) / tolerance
    return errors.square().clamp(max=1) * trust.index_select(0, samples.ray_indices)


def occlusion_loss(densities: Float[Tensor, " samples"], samples: Samples, reach: Float[Tensor, ""]) -> Tensor:
    """Return FreeNeRF's occlusion loss (Yang et al. 2023): the optical depth within `reach` of the cameras."""
    lengths = (samples.t_ends - samples.t_starts) * (samples.midpoints() < reach)
    return torch.dot(densities, lengths) / max(samples.num_rays, 1)
