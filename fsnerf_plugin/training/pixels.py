"""Random rays from the training photos, without nerfstudio's per-step cost of cameras of every kind."""

from typing import Any

import torch
from jaxtyping import Float, Int
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor

from fsnerf_plugin import ops
from fsnerf_plugin.capture.dataset import PhotoDataset


class PixelTable:
    """The pixels of all photos end to end, whatever their sizes. Pixels that are masked out are not in it."""

    def __init__(self, dataset: PhotoDataset, device: torch.device) -> None:
        photos, cameras = [dataset.photo(index) for index in range(len(dataset))], dataset.cameras
        counts = torch.tensor([int(p.rgb[..., 0].numel() if p.mask is None else p.mask.sum()) for p in photos])
        channels = 4 if any(photo.alpha is not None for photo in photos) else 3
        self.device, self.starts = device, counts.cumsum(0) - counts
        self.colors = torch.full((int(counts.sum()), channels), 255, dtype=torch.uint8)
        masked = any(photo.mask is not None for photo in photos)
        self.pixels = torch.empty(len(self.colors), dtype=torch.int32) if masked else None
        for photo, start, count in zip(photos, self.starts, counts):
            kept = torch.arange(int(count)) if photo.mask is None else photo.mask.flatten().nonzero()[:, 0]
            self.colors[start : start + count, :3] = photo.rgb.reshape(-1, 3)[kept]
            if photo.alpha is not None:
                self.colors[start : start + count, 3] = photo.alpha.flatten()[kept]
            if self.pixels is not None:
                self.pixels[start : start + count] = kept
        visits = torch.tensor(dataset.corrections.visits(len(photos)))
        # Draws are spread over a table in which each pixel stands once for each visit to its photo.
        self.visits, self.draws = visits if visits.max() > 1 else None, int(counts @ visits)
        self.first_draws = (counts * visits).cumsum(0) - counts * visits
        self.sizes = torch.cat([cameras.width, cameras.height], dim=1)
        self.origins = cameras.camera_to_worlds[:, :, 3]
        opencv_axes = cameras.camera_to_worlds[:, :, :3] * torch.tensor([1.0, -1.0, -1.0])
        self.pixel_to_world = opencv_axes @ cameras.get_intrinsics_matrices().inverse()
        for name, table in vars(self).items():
            if isinstance(table, Tensor):
                setattr(self, name, table.to(device))

    def sample(self, count: int) -> tuple[RayBundle, dict[str, Any]]:
        # Sorted, so that neighbouring rays read neighbouring memory.
        rows = torch.randint(self.draws, (count,), device=self.device).sort().values
        views = torch.searchsorted(self.first_draws[1:], rows, right=True)
        if self.visits is not None:
            rows = self.starts[views] + (rows - self.first_draws[views]) // self.visits[views]
        pixels = rows - self.starts[views] if self.pixels is None else self.pixels[rows]
        directions, places = rays_through(views, pixels, self.sizes, self.pixel_to_world)
        bundle = RayBundle(self.origins[views], directions, pixel_area=None, camera_indices=views[:, None])
        return bundle, {"image": self.colors[rows] / 255, "places": places}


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
