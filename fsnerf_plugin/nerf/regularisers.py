"""Losses on where along a ray the weight lies. Each is a sum over samples, so with none it is a connected zero."""

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.nerf.frame import squash
from fsnerf_plugin.ops.contracts import Samples

# In squashed distance. Weight farther than this from the prior costs no more, so a wrong prior does bounded harm.
DEPTH_TOLERANCE = 0.05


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
