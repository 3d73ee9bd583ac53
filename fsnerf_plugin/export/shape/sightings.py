"""What each training photo says about the scene's shape: how far its pixels are, and which show none of the subject."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped
from nerfstudio.cameras.rays import RayBundle
from numpy import ndarray

from fsnerf_plugin.export.run import FinishedRun
from fsnerf_plugin.export.selection import drawable
from fsnerf_plugin.export.shape.splat_depth import splat_depth
from fsnerf_plugin.geometry.confirmation import confirmed_by
from fsnerf_plugin.geometry.planning import spread_views
from fsnerf_plugin.geometry.records import DepthMap, View
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.scene.cameras import pixel_rays, to_pinhole
from fsnerf_plugin.splat.gaussians import activated
from fsnerf_plugin.training.comparison import training_camera

Track = Callable[[Sequence[Any], str], Iterable[Any]]

MOST_PHOTOS = 32
_DEPTH_PIXELS = 80_000
_WITNESSES = 10


@dataclass(frozen=True, eq=False)
class Sighting:
    photo: View
    """At the size that it was trained at, with its exposure evened out."""
    drawn: DepthMap
    """The model's depth, smaller. It is infinite where the model is empty."""
    clear: Bool[ndarray, "h w"] | None = None
    """At the photo's size: where it shows that the subject is not."""


def sight(run: FinishedRun, track: Track) -> list[Sighting]:
    photos, depth_of = _spread_photos(run), _depth_renderer(run)
    maps = []
    for photo in track(photos, "finding the surfaces"):
        small = photo.with_at_most(_DEPTH_PIXELS)
        depths = depth_of(small)
        maps.append(DepthMap(small, depths, np.isfinite(depths) & small.solid()))
    return [Sighting(photo, drawn) for photo, drawn in zip(photos, cross_checked(maps))]


def cross_checked(maps: Sequence[DepthMap]) -> list[DepthMap]:
    """A depth stays confirmed if that of one of the nearest photos agrees."""
    positions = np.array([own.view.position for own in maps])
    nearest = np.linalg.norm(positions[:, None] - positions, axis=2).argsort(axis=1, kind="stable")
    finite = [replace(own, depths=np.where(own.confirmed, own.depths, 0)) for own in maps]
    return [
        replace(own, confirmed=confirmed_by([finite[i]], [finite[j] for j in others[:_WITNESSES] if j != i]).confirmed)
        for i, (own, others) in enumerate(zip(maps, nearest))
    ]


def resampled(image: Shaped[ndarray, "h w"], source: View, target: View) -> Shaped[ndarray, "rows columns"]:
    """From the pixels of one view to those of another size or crop of the same photo."""
    to_source = source.intrinsics @ np.linalg.inv(target.intrinsics)
    columns, rows = (
        (to_source[axis, axis] * (np.arange(side) + 0.5) + to_source[axis, 2]).astype(int).clip(0, limit - 1)
        for axis, (side, limit) in enumerate(zip(target.size, source.size))
    )
    return image[np.ix_(rows, columns)]


def pinhole_of(view: View, device: torch.device | str = "cpu") -> Pinhole:
    viewmat, intrinsics = (torch.from_numpy(matrix).float().to(device) for matrix in (view.viewmat, view.intrinsics))
    return Pinhole(viewmat, intrinsics, *view.size)


def _spread_photos(run: FinishedRun) -> list[View]:
    """Only these are read, since all the photos of a large capture would fill a gigabyte."""
    dataset, unread = run.pipeline.datamanager.train_dataset, []
    for index in range(len(dataset)):
        viewmat, intrinsics, *_ = to_pinhole(training_camera(run.pipeline, index), torch.device("cpu"))
        unread.append(
            View(np.zeros((1, 1, 3), np.uint8), None, None, intrinsics.double().numpy(), viewmat.double().numpy())
        )
    photos, exposure = [], run.model.exposure
    for index in spread_views(unread, MOST_PHOTOS):
        photo = dataset.photo(index)
        alpha, mask = (None if part is None else part.numpy() for part in (photo.alpha, photo.mask))
        view = replace(unread[index], rgb=photo.rgb.numpy(), alpha=alpha, mask=mask)
        photos.append(view.divided_by(exposure.at_start[index].exp().cpu().numpy()) if exposure.is_learned else view)
    return photos


def _depth_renderer(run: FinishedRun) -> Callable[[View], Float[ndarray, "h w"]]:
    model = run.model
    if model.method_name == "fsnerf-splat":
        splats, antialiased = drawable(activated(model.all_gaussians())), run.is_antialiased
        return lambda view: cv2.medianBlur(splat_depth(splats, view, antialiased), 3)

    def nerf_depth(view: View) -> Float[ndarray, "h w"]:
        origin, rays = pixel_rays(pinhole_of(view, model.device))
        lengths = rays.norm(dim=-1, keepdim=True)
        outputs = model.get_outputs_for_camera_ray_bundle(RayBundle(origin.expand_as(rays), rays / lengths, None))
        depths = torch.where(outputs["accumulation"] > 0.5, outputs["depth"] / lengths, torch.inf)
        return cv2.medianBlur(depths[..., 0].cpu().numpy(), 3)

    return nerf_depth
