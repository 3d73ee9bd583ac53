"""The Gaussians' parameters, under the names and activations that nerfstudio's exporter expects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from fsnerf_plugin.geometry.records import Points
from fsnerf_plugin.ops.contracts import Parameters, Splats
from fsnerf_plugin.ops.plain import contract

SH_C0 = 0.28209479177387814
START_OPACITY = 0.27
# As a logit.
TRANSPARENT = -20.0
SIGMA_PER_SPACING = 0.7
_MORTON_BITS = 10


def thinned(points: Points, count: int) -> Points:
    """Keep at most `count` of the points, with their spacings widened to cover as much."""
    kept = points[np.sort(np.random.default_rng(0).permutation(len(points))[:count])]
    return replace(kept, spacings=kept.spacings * np.sqrt(len(points) / max(len(kept), 1)))


def gaussians_at(points: Points, sh_degree: int) -> nn.ParameterDict:
    count = len(points)
    values = {
        "means": torch.from_numpy(points.positions),
        "scales": torch.from_numpy(SIGMA_PER_SPACING * points.spacings).clamp(min=1e-12).log()[:, None].repeat(1, 3),
        "quats": torch.tensor([1.0, 0.0, 0.0, 0.0]).repeat(count, 1),
        "features_dc": (torch.from_numpy(points.colors) - 0.5) / SH_C0,
        "features_rest": torch.zeros(count, (sh_degree + 1) ** 2 - 1, 3),
        "opacities": torch.full((count, 1), START_OPACITY).logit(),
    }
    return nn.ParameterDict({name: nn.Parameter(value.float().contiguous()) for name, value in values.items()})


class FrozenGaussians(nn.Module):
    """Gaussians that no optimiser sees."""

    def __init__(self, gaussians: nn.ParameterDict) -> None:
        super().__init__()
        for name, values in gaussians.items():
            self.register_buffer(name, values.detach())

    def __len__(self) -> int:
        return len(self.get_buffer("means"))


def parameters_of(gaussians: Mapping[str, Float[Tensor, "n ..."]] | nn.ParameterDict) -> Parameters:
    names = "means", "quats", "scales", "opacities", "features_dc", "features_rest"
    return Parameters(*(gaussians[name] for name in names))


def activated(gaussians: Mapping[str, Float[Tensor, "n ..."]] | nn.ParameterDict) -> Splats:
    return parameters_of(gaussians).activated()


def spatial_order(points: Float[Tensor, "n 3"]) -> Int[Tensor, " n"]:
    """Return the points' Morton order. Neighbours in space are in view together, and draw faster if close in memory."""
    cells = (contract(points.detach().float().nan_to_num(0.0)) * 2**_MORTON_BITS).long().clamp(0, 2**_MORTON_BITS - 1)
    numbers = torch.arange(2**_MORTON_BITS, device=points.device)
    spread = sum((numbers >> bit & 1) << 3 * bit for bit in range(_MORTON_BITS))
    x, y, z = cast(Tensor, spread)[cells].unbind(dim=1)
    return (x << 2 | y << 1 | z).argsort(stable=True)


def finite_rows(tensors: Mapping[str, Tensor]) -> Bool[Tensor, " n"]:
    return torch.stack([tensor.detach().flatten(1).sum(dim=1) for tensor in tensors.values()]).sum(dim=0).isfinite()
