"""Random rays from the training photos, without nerfstudio's per-step cost of cameras of every kind."""

import math
from functools import lru_cache
from typing import Any

import torch
from jaxtyping import Float, Int
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.capture.dataset import PhotoDataset

# As a power: how much of a tile's extra chance its rays' weights take back.
UNDONE = 0.5
# As shares of the mean chance. No tile is forgotten, and none that cannot be fitted takes all the rays.
LEAST_CHANCE, MOST_CHANCE = 0.2, 5.0
# Without an error map, a photo is cut into this many tiles a side, so that few rays fall where it is masked out.
_PLAIN_SIDE = 16


class PixelTable:
    """The pixels of all photos end to end, whatever their sizes."""

    def __init__(self, dataset: PhotoDataset, device: torch.device) -> None:
        photos, cameras = [dataset.photo(index) for index in range(len(dataset))], dataset.cameras
        self.sizes = torch.cat([cameras.width, cameras.height], dim=1)
        counts = self.sizes.prod(dim=1)
        channels = 4 if any(photo.alpha is not None for photo in photos) else 3
        self.starts = counts.cumsum(0) - counts
        self.colors = torch.full((int(counts.sum()), channels), 255, dtype=torch.uint8)
        self._masks = [photo.mask for photo in photos]
        masked = any(mask is not None for mask in self._masks)
        self.usable = torch.ones(len(self.colors), dtype=torch.bool) if masked else None
        for photo, start, count in zip(photos, self.starts, counts):
            self.colors[start : start + count, :3] = photo.rgb.reshape(-1, 3)
            if photo.alpha is not None:
                self.colors[start : start + count, 3] = photo.alpha.flatten()
            if self.usable is not None and photo.mask is not None:
                self.usable[start : start + count] = photo.mask.flatten()
        self.shares = (counts * torch.tensor(dataset.corrections.visits(len(photos)))).float()
        self.origins = cameras.camera_to_worlds[:, :, 3]
        opencv_axes = cameras.camera_to_worlds[:, :, :3] * torch.tensor([1.0, -1.0, -1.0])
        self.pixel_to_world = opencv_axes @ cameras.get_intrinsics_matrices().inverse()
        for name, table in vars(self).items():
            if isinstance(table, Tensor):
                setattr(self, name, table.to(device))
        self._tiles, self._chances = lru_cache(1)(self._find_tiles), lru_cache(1)(self._find_chances)

    def _find_tiles(self, side: int) -> tuple[Float[Tensor, " tiles"], Int[Tensor, " tiles"]]:
        """Give each tile its share of evenly drawn rays, and a usable pixel. One that is all masked has no share."""
        masks = (torch.ones(1, 1) if mask is None else mask.float() for mask in self._masks)
        pooled = (torch.nn.functional.adaptive_max_pool2d_with_indices(mask[None], (side, side)) for mask in masks)
        used, pixels = (torch.cat(parts).flatten(1).to(self.shares.device) for parts in zip(*pooled))
        shares = (used * self.shares[:, None]).flatten()
        return shares / shares.sum(), pixels.flatten()

    def _find_chances(self, errors: Float[Tensor, " tiles"] | None) -> tuple[int, Tensor, Tensor]:
        """Return the tiles on a side, the running sum of their chances, and the weight of a ray from each."""
        if errors is None or not len(errors):
            errors = self.shares.new_ones(len(self.shares) * _PLAIN_SIDE**2)
        side = math.isqrt(len(errors) // len(self.shares))
        shares, roots = self._tiles(side)[0], errors.sqrt() + 1e-6
        factors = (roots / roots.dot(shares)).clamp(LEAST_CHANCE, MOST_CHANCE)
        chances, weights = (shares * factors).double().cumsum(0), factors**-UNDONE
        return side, chances / chances[-1], weights * chances[-1].float() / (shares * factors).dot(weights)

    def sample(self, count: int, errors: Float[Tensor, " tiles"] | None = None) -> tuple[RayBundle, dict[str, Any]]:
        """Draw rays, more of them where `errors` is high. None goes through a masked pixel."""
        side, chances, weights = self._chances(errors)
        # One from each equal stretch, so that neighbouring rays read neighbouring memory.
        steps = torch.arange(count, device=chances.device) + torch.rand(count, device=chances.device).double()
        tiles = torch.searchsorted(chances[:-1], steps / count, right=True)
        views, within = tiles // side**2, torch.stack([tiles % side, tiles // side % side], dim=1)
        sizes = self.sizes[views]
        places = (within + torch.rand(count, 2, device=tiles.device)) / side
        columns, rows = torch.minimum((places * sizes).long(), sizes - 1).unbind(dim=1)
        pixels, weights = rows * sizes[:, 0] + columns, weights[tiles]
        if self.usable is not None:
            # Dropping those rays would make a GPU wait for their number, so they move aside and count for nothing.
            is_usable = self.usable[self.starts[views] + pixels]
            pixels, weights = torch.where(is_usable, pixels, self._tiles(side)[1][tiles]), weights * is_usable
        directions, places = rays_through(views, pixels, self.sizes, self.pixel_to_world)
        bundle = RayBundle(self.origins[views], directions, pixel_area=None, camera_indices=views[:, None])
        image = self.colors[self.starts[views] + pixels] / 255
        return bundle, {"image": image, "places": places, "tiles": tiles, "weights": weights}


@ops.fusable
def rays_through(
    views: Int[Tensor, " rays"],
    pixels: Int[Tensor, " rays"],
    sizes: Int[Tensor, "views 2"],
    pixel_to_world: Float[Tensor, "views 3 3"],
) -> tuple[Float[Tensor, "rays 3"], Float[Tensor, "rays 2"]]:
    """Return the direction through each pixel's centre, and where that is in its photo, from 0 to 1."""
    sizes, matrices = sizes[views], pixel_to_world[views]
    centres = torch.stack([pixels % sizes[:, 0], pixels // sizes[:, 0]], dim=1) + 0.5
    directions = matrices[..., 0] * centres[:, :1] + matrices[..., 1] * centres[:, 1:] + matrices[..., 2]
    return torch.nn.functional.normalize(directions, dim=1), centres / sizes
