"""Keeps what the photos hardly see calm and plain.

Adam moves a Gaussian as fast whether it fills a photo or only grazes one. So those at the edge of what was seen take
on extreme colours and shapes, which flare from any other place.
"""

import math
from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import softshrink

from fsnerf_plugin.splat.gaussians import SH_C0

# How far a colour may be from what the photos show at its centre: in brightness, and beyond that in one channel.
MAX_SHADE, MAX_TINT = 0.5, 0.06
# The same for a channel of a harmonic, from the mean of the three. Highlights are nearly grey.
MAX_HARMONIC_TINT = 0.05
# The factor on both tints at the most slack.
LOOSEST = 3
# A little over white, so that a half-transparent surface can still be white.
BRIGHTEST = 1.2
# Of the longest axis to the second. Needles look like hair from the side.
MAX_ELONGATION = 8


@torch.no_grad()
def keep_plain(
    gaussians: Mapping[str, Float[Tensor, "n ..."]], shown: Float[Tensor, "n 3"], slack: float = 0.0
) -> None:
    """Bring colours and shapes back within their limits. `shown` is the photos' colour at each Gaussian, or NaN."""
    base, rest, scales = gaussians["features_dc"], gaussians["features_rest"], gaussians["scales"]
    gaps = (base * SH_C0 + 0.5 - shown).nan_to_num_(0.0, 0.0, 0.0)
    shades, looseness = _grey(gaps), LOOSEST**slack
    excess = softshrink(shades, MAX_SHADE) + softshrink(gaps - shades, looseness * MAX_TINT)
    base.sub_(excess, alpha=1 / SH_C0).clamp_(-0.5 / SH_C0, (BRIGHTEST - 0.5) / SH_C0)
    rest -= softshrink(rest - _grey(rest), looseness * MAX_HARMONIC_TINT)
    a, b, c = scales.unbind(dim=1)
    middle = torch.maximum(torch.minimum(a, b), torch.minimum(torch.maximum(a, b), c))
    scales.clamp_(max=middle[:, None] + math.log(MAX_ELONGATION))


def _grey(colors: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
    """Put the channels' mean in each channel. A product is several times quicker than a mean over three numbers."""
    return colors @ colors.new_full((3, 3), 1 / 3)
