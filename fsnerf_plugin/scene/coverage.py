"""How many training photos saw the surface at each pixel."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.scene.cameras import pixel_rays, resized

FULL_COVERAGE = 10
MAX_PHOTOS = 32
MAP_SIDE = 64
# Coverage is worked out on a grid of at most this many pixels a side, so that it costs the viewer little.
GRID_SIDE = 128
_DEPTH_TOLERANCE = 1.05


class Coverage(nn.Module):
    """Keeps a small depth map of the model from each photo's camera, to tell what was hidden from it."""

    viewmats: Float[Tensor, "photos 4 4"]
    intrinsics: Float[Tensor, "photos 3 3"]
    depths: Float[Tensor, "photos side side"]
    usable: Float[Tensor, "photos side side"]
    num_photos: Float[Tensor, ""]

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("viewmats", torch.zeros(0, 4, 4))
        self.register_buffer("intrinsics", torch.zeros(0, 3, 3))
        self.register_buffer("depths", torch.zeros(0, MAP_SIDE, MAP_SIDE))
        self.register_buffer("usable", torch.zeros(0, MAP_SIDE, MAP_SIDE, dtype=torch.bool))
        self.register_buffer("num_photos", torch.ones(()))

    def start_from(self, views: Sequence[View]) -> None:
        """Keep the cameras and masks of the views. An even sample of a large capture stands for all of it."""
        self.num_photos.fill_(len(views))
        views = [views[i] for i in evenly_spread(len(views), MAX_PHOTOS)]
        cameras = [Pinhole(torch.tensor(v.viewmat).float(), torch.tensor(v.intrinsics).float(), *v.size) for v in views]
        self.viewmats = torch.stack([camera.viewmat for camera in cameras])
        self.intrinsics = torch.stack([resized(camera, MAP_SIDE, MAP_SIDE).intrinsics for camera in cameras])
        masks = [torch.ones(1, 1, 1) if view.mask is None else torch.tensor(view.mask[None]).float() for view in views]
        self.usable = torch.cat([nn.functional.adaptive_avg_pool2d(mask, MAP_SIDE) > 0.5 for mask in masks])
        self.depths = torch.zeros(len(views), MAP_SIDE, MAP_SIDE)

    @torch.no_grad()
    def refresh(self, render_z: Callable[[Pinhole], Float[Tensor, "h w"]]) -> None:
        cameras = [Pinhole(*matrices, MAP_SIDE, MAP_SIDE) for matrices in zip(self.viewmats, self.intrinsics)]
        if cameras:
            # The farthest depth nearby, so that a slanted surface does not hide itself.
            depths = nn.functional.max_pool2d(torch.stack([render_z(camera) for camera in cameras]), 3, 1, 1)
            self.depths = depths * self.usable

    def forward(
        self, points: Float[Tensor, "rows columns 3"], accumulation: Float[Tensor, "h w 1"]
    ) -> Float[Tensor, "h w 1"]:
        """Give 0 where no photo saw the surface, and 1 where all did, or ten. `points` lie on a grid over the image."""
        projections = self.intrinsics @ self.viewmats[:, :3]
        x, y, z = (projections[..., :3] @ points.reshape(-1, 3).T + projections[..., 3:]).unbind(dim=1)
        places = torch.stack([x, y], dim=-1) * (2 / MAP_SIDE / z.clamp(min=1e-9))[..., None] - 1
        surfaces = nn.functional.grid_sample(self.depths[:, None], places[:, None], "nearest", align_corners=False)
        counts = ((z > 0) & (z < surfaces[:, 0, 0] * _DEPTH_TOLERANCE)).sum(dim=0)
        shares = counts * (self.num_photos / max(len(self.depths), 1) / self.num_photos.clamp(max=FULL_COVERAGE))
        shares = shares.clamp(max=1).view(1, 1, *points.shape[:2])
        full_size = nn.functional.interpolate(shares, accumulation.shape[:2], mode="bilinear")
        return full_size[0, 0, :, :, None] * (accumulation > 0.5)

    def in_view(
        self, camera: Pinhole, z: Float[Tensor, "h w 1"], accumulation: Float[Tensor, "h w 1"]
    ) -> Float[Tensor, "h w 1"]:
        coarse = on_grid(z)
        origin, rays = pixel_rays(resized(camera, coarse.shape[1], coarse.shape[0]))
        return self(origin + rays * coarse, accumulation)


def on_grid(image: Float[Tensor, "h w channels"]) -> Float[Tensor, "rows columns channels"]:
    """Pick the pixels that coverage is worked out for."""
    stride = -(-max(image.shape[:2]) // GRID_SIDE)
    return image[min(stride, len(image)) // 2 :: stride, min(stride, image.shape[1]) // 2 :: stride]
