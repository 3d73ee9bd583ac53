"""Rays in the field's frame, from nerfstudio's bundles."""

from typing import NamedTuple

from jaxtyping import Float
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor, nn

from fsnerf_plugin import ops
from fsnerf_plugin.nerf.frame import Frame
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.scene.cameras import pixel_rays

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


def rays_in(frame: Frame, bundle: RayBundle, corrections: Float[Tensor, "cameras 3 4"] | None = None) -> Rays:
    """`corrections` move and turn the rays of each camera."""
    origins, directions = bundle.origins.reshape(-1, 3), bundle.directions.reshape(-1, 3)
    if corrections is not None and bundle.camera_indices is not None:
        # nerfstudio's own `apply_to_raybundle` changes the bundle, and fails on exactly one ray.
        own = corrections.index_select(0, bundle.camera_indices.view(-1))
        origins, directions = origins + own[:, :, 3], (own[:, :, :3] * directions[:, None]).sum(-1)
    if bundle.nears is None or bundle.fars is None:
        return Rays(frame(origins), directions, *(origins.new_full((len(origins),), limit) for limit in (NEAR, 1e10)))
    stretches, limits = (bundle.nears.reshape(-1), bundle.fars.reshape(-1)), (NEAR, PROBE_LENGTH, PROBE_MARGIN)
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


def pinhole_bundle(camera: Pinhole) -> RayBundle:
    """Several times quicker than nerfstudio's ray generation, which handles every kind of camera."""
    origin, rays = pixel_rays(camera)
    return RayBundle(origin.expand_as(rays), nn.functional.normalize(rays, dim=-1), pixel_area=None)
