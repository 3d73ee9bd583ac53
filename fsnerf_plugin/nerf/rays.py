"""Rays in the field's frame."""

from typing import NamedTuple

from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.nerf.frame import Frame

# Nothing is sampled closer to a camera than this.
NEAR = 0.05
# A mesh is textured with rays shorter than this, from just above it. They get this much more at both ends.
PROBE_LENGTH, PROBE_MARGIN = 0.25, 0.05


class Rays(NamedTuple):
    origins: Float[Tensor, "rays 3"]
    directions: Float[Tensor, "rays 3"]
    nears: Float[Tensor, " rays"]
    fars: Float[Tensor, " rays"]

    def rows(self, start: int, end: int) -> "Rays":
        return Rays(*(field[start:end] for field in self))


def rays_in(
    frame: Frame,
    origins: Float[Tensor, "*batch 3"],
    directions: Float[Tensor, "*batch 3"],
    nears: Float[Tensor, "*batch"] | None = None,
    fars: Float[Tensor, "*batch"] | None = None,
) -> Rays:
    """Move rays from the world into the frame."""
    origins, directions = origins.reshape(-1, 3), directions.reshape(-1, 3)
    if nears is None or fars is None:
        return Rays(frame(origins), directions, *(origins.new_full((len(origins),), limit) for limit in (NEAR, 1e10)))
    stretches, limits = (nears.reshape(-1), fars.reshape(-1)), (NEAR, PROBE_LENGTH, PROBE_MARGIN)
    origins, nears, fars = into_frame(origins, directions, *stretches, frame.centre, frame.unit, limits)
    return Rays(origins, directions, nears, fars)


@ops.fusable
def into_frame(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    centre: Float[Tensor, "3"],
    unit: Float[Tensor, ""] | float,
    limits: tuple[float, float, float],
) -> tuple[Float[Tensor, "rays 3"], Float[Tensor, " rays"], Float[Tensor, " rays"]]:
    (least_near, probe_length, probe_margin), nears, fars = limits, nears / unit, fars / unit
    probing = (nears == 0) & (fars > 0) & (fars < probe_length)
    origins = origins - directions * probing[:, None] * ((least_near + probe_margin) * unit)
    return (origins - centre) / unit, nears.clamp(min=least_near), fars + probing * (least_near + 2 * probe_margin)
