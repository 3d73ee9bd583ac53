"""Keeps Gaussians out of the cameras' way. One that few photos see can drift or grow there at no cost."""

from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.scene.empty_cells import EmptyCells
from fsnerf_plugin.splat.gaussians import TRANSPARENT

# Of a standard deviation, as a share of the distance from the cameras' path. Beside a camera, the projection smears a
# longer Gaussian over the whole picture.
LONGEST_AXIS = 0.1


@torch.no_grad()
def clear_floaters(gaussians: Mapping[str, Float[Tensor, "n ..."]], empty: EmptyCells) -> None:
    """Make the floaters in free space transparent, for pruning to remove, and shorten Gaussians that are too long."""
    means, scales = gaussians["means"], gaussians["scales"]
    gaussians["opacities"][empty(means)] = TRANSPARENT
    scales.clamp_(max=(LONGEST_AXIS * empty.distance_to_path(means)).clamp(min=1e-12).log()[:, None])
