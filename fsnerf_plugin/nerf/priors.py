"""What stereo tells the field during training. It is all in buffers, so a resumed run needs no stereo."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from fsnerf_plugin import ops
from fsnerf_plugin.geometry.records import Geometry

TRUST_WHEN_UNCONFIRMED = 0.05


class DepthPrior(nn.Module):
    layout: Int[Tensor, "views 3"]
    """For each view, where its map starts, its width and its height. Views without one share a last, untrusted row."""
    distances: Float[Tensor, " pixels"]
    trust: Float[Tensor, " pixels"]

    def __init__(self, num_views: int) -> None:
        super().__init__()
        self.register_buffer("layout", torch.tensor([-1, 1, 1]).repeat(num_views, 1))
        self.register_buffer("distances", torch.zeros(0))
        self.register_buffer("trust", torch.zeros(0, dtype=torch.float16))

    def start_from(self, geometry: Geometry) -> None:
        distances, trust, start = [], [], 0
        for index, found in geometry.depth_maps.items():
            self.layout[index] = torch.tensor([start, *found.view.size])
            distances.append(np.linalg.norm(found.positions() - found.view.position, axis=-1).ravel())
            trust.append((np.where(found.confirmed, 1, TRUST_WHEN_UNCONFIRMED) * found.view.solid()).ravel())
            start += found.depths.size
        self.distances = torch.from_numpy(np.concatenate([*distances, [1.0]])).float()
        self.trust = torch.from_numpy(np.concatenate([*trust, [0.0]])).half()

    def forward(
        self, views: Int[Tensor, " rays"], places: Float[Tensor, "rays 2"]
    ) -> tuple[Float[Tensor, " rays"], Float[Tensor, " rays"]]:
        """Look up each ray's distance and how far to trust it. `places` are x and y in the photo, in [0, 1)."""
        return look_up_depth(views, places, self.layout, self.distances, self.trust)


@ops.fusable
def look_up_depth(
    views: Int[Tensor, " rays"],
    places: Float[Tensor, "rays 2"],
    layout: Int[Tensor, "views 3"],
    distances: Float[Tensor, " pixels"],
    trust: Float[Tensor, " pixels"],
) -> tuple[Float[Tensor, " rays"], Float[Tensor, " rays"]]:
    layout = layout[views]
    columns, rows = (places * layout[:, 1:]).long().unbind(dim=1)
    pixels = layout[:, 0] + rows * layout[:, 1] + columns
    return distances[pixels], trust[pixels].float()


class BorderRays(nn.Module):
    """Made-up rays just outside the photos, where the field would otherwise be what the tables happen to hold."""

    cameras: Float[Tensor, "views 3"]
    views: Int[Tensor, " n"]
    targets: Float[Tensor, "n 7"]
    """Position, colour and spacing."""

    def __init__(self, num_views: int) -> None:
        super().__init__()
        self.register_buffer("cameras", torch.zeros(num_views, 3))
        self.register_buffer("views", torch.zeros(0, dtype=torch.long))
        self.register_buffer("targets", torch.zeros(0, 7))

    def start_from(self, geometry: Geometry) -> None:
        borders = geometry.borders
        self.cameras.copy_(torch.from_numpy(np.stack([view.position for view in geometry.views])))
        self.views = torch.from_numpy(borders.views)
        self.targets = torch.from_numpy(np.column_stack([borders.positions, borders.colors, borders.spacings])).float()

    def forward(
        self, count: int
    ) -> tuple[Int[Tensor, " rays"], Float[Tensor, "rays 3"], Float[Tensor, "rays 3"], Float[Tensor, "rays 3"]]:
        """Sample random rays, and return each one's view, origin, end and colour. Without borders there are none."""
        rows = torch.randint(max(len(self.views), 1), (count if len(self.views) else 0,), device=self.views.device)
        noise = torch.rand(len(rows), 3, device=rows.device)
        return jittered_rays(rows, noise, self.views, self.cameras, self.targets)


@ops.fusable
def jittered_rays(
    rows: Int[Tensor, " rays"],
    noise: Float[Tensor, "rays 3"],
    views: Int[Tensor, " n"],
    cameras: Float[Tensor, "views 3"],
    targets: Float[Tensor, "n 7"],
) -> tuple[Int[Tensor, " rays"], Float[Tensor, "rays 3"], Float[Tensor, "rays 3"], Float[Tensor, "rays 3"]]:
    positions, colors, spacings = targets[rows].split([3, 3, 1], dim=1)
    origins = cameras[views[rows]]
    heading = nn.functional.normalize(positions - origins, dim=1)
    jitter = (noise - 0.5) * 1.5 * spacings
    return views[rows], origins, positions + jitter - heading * (jitter * heading).sum(1, keepdim=True), colors


@ops.fusable
def with_borders(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    views: Int[Tensor, " rays"],
    image: Float[Tensor, "rays channels"],
    distances: Float[Tensor, " rays"],
    trust: Float[Tensor, " rays"],
    borders: tuple[Int[Tensor, " n"], Float[Tensor, "n 3"], Float[Tensor, "n 3"], Float[Tensor, "n 3"]],
    limits: tuple[float, float],
) -> tuple[Tensor, ...]:
    """Append the border rays to the first six arguments, and return those with every ray's near and far."""
    (border_views, cameras, ends, colors), (start, border_trust) = borders, limits
    lengths = (ends - cameras).norm(dim=1)
    return (
        torch.cat([origins, cameras]),
        torch.cat([directions, (ends - cameras) / lengths[:, None]]),
        torch.cat([views, border_views]),
        torch.cat([image, nn.functional.pad(colors, (0, image.shape[1] - 3), value=1.0)]),
        torch.cat([distances, lengths]),
        torch.cat([trust, torch.full_like(lengths, border_trust)]),
        torch.cat([torch.zeros_like(distances), start * lengths]),
        lengths.new_full((len(distances) + len(lengths),), 1e10),
    )
