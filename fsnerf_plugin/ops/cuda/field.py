"""From samples to density and colour."""

from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.ops import plain
from fsnerf_plugin.ops.contracts import Field
from fsnerf_plugin.ops.cuda.fusion import fused

hash_encode, locate, _activate = fused(plain.hash_encode), fused(plain.locate), fused(plain.activate)


def decode(
    features: Float[Tensor, "n levels*4"], directions: Float[Tensor, "n 3"], field: Field
) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
    return _activate(plain.layers(features, field), directions, field.view_dependence)
