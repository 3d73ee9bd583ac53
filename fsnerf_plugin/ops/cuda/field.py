"""From samples to density and colour."""

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops import plain
from fsnerf_plugin.ops.contracts import Field, Samples
from fsnerf_plugin.ops.cuda.fusion import fused

hash_encode = fused(plain.hash_encode)
_locate, _activate = fused(plain.locate), fused(plain.activate)


def locate(
    origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples
) -> Float[Tensor, "samples 3"]:
    """The kernel has no backward, which only the refinement of poses asks for."""
    refining = torch.is_grad_enabled() and (origins.requires_grad or directions.requires_grad)
    return (plain.locate if refining else _locate)(origins, directions, samples)


def decode(
    features: Float[Tensor, "n levels*4"], directions: Float[Tensor, "n 3"], field: Field
) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
    return _activate(plain.layers(features, field), directions, field.view_dependence)
