"""What each training photo says about the scene's shape: how far its pixels are, and which show none of the subject."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Shaped
from numpy import ndarray

from fsnerf_plugin.console import progress
from fsnerf_plugin.geometry.confirmation import confirmed_by
from fsnerf_plugin.geometry.planning import spread_views
from fsnerf_plugin.geometry.records import DepthMap, View
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.scene import Scene, to_bytes
from fsnerf_plugin.scene.drawable import Drawable

if TYPE_CHECKING:
    from fsnerf_plugin.capture.dataset import PhotoDataset

MOST_PHOTOS = 32
_DEPTH_PIXELS = 80_000
_NEIGHBOURS = 10


@dataclass(frozen=True, eq=False)
class Observation:
    photo: View
    """At the size that it was trained at, with its exposure evened out."""
    drawn: DepthMap
    """The model's depth, smaller. It is infinite where the model is empty."""
    clear: Bool[ndarray, "h w"] | None = None
    """At the photo's size: where it shows that the subject is not."""


def observe(drawable: Drawable, photos: Sequence[View]) -> list[Observation]:
    maps = []
    for photo in progress(photos, "finding the surfaces"):
        small = photo.with_at_most(_DEPTH_PIXELS)
        depths = cv2.medianBlur(drawable.surface_depth(pinhole_of(small)).numpy(), 3)
        maps.append(DepthMap(small, depths, np.isfinite(depths) & small.solid()))
    return [Observation(photo, drawn) for photo, drawn in zip(photos, cross_checked(maps))]


def cross_checked(maps: Sequence[DepthMap]) -> list[DepthMap]:
    """Keep a depth confirmed only if that of one of the nearest photos agrees."""
    positions = np.array([own.view.position for own in maps])
    nearest = np.linalg.norm(positions[:, None] - positions, axis=2).argsort(axis=1, kind="stable")
    finite = [replace(own, depths=np.where(own.confirmed, own.depths, 0)) for own in maps]
    return [
        replace(own, confirmed=confirmed_by([finite[i]], [finite[j] for j in others[:_NEIGHBOURS] if j != i]).confirmed)
        for i, (own, others) in enumerate(zip(maps, nearest))
    ]


def resampled(image: Shaped[ndarray, "h w"], source: View, target: View) -> Shaped[ndarray, "rows columns"]:
    """Resample an image from the pixels of one view to those of another size or crop of the same photo."""
    to_source = source.intrinsics @ np.linalg.inv(target.intrinsics)
    columns, rows = (
        (to_source[axis, axis] * (np.arange(side) + 0.5) + to_source[axis, 2]).astype(int).clip(0, limit - 1)
        for axis, (side, limit) in enumerate(zip(target.size, source.size))
    )
    return image[np.ix_(rows, columns)]


def pinhole_of(view: View) -> Pinhole:
    viewmat, intrinsics = (torch.from_numpy(matrix).float() for matrix in (view.viewmat, view.intrinsics))
    return Pinhole(viewmat, intrinsics, *view.size)


def spread_photos(scene: Scene, dataset: "PhotoDataset | None") -> list[View]:
    """Read a few well-spread photos in the scene's look, since all could fill a gigabyte. Without any, draw them."""
    blank = np.zeros((1, 1, 3), np.uint8)
    unread = [
        View(blank, None, None, one.intrinsics.double().numpy(), one.viewmat.double().numpy()) for one in scene.cameras
    ]
    photos = []
    for index in spread_views(unread, MOST_PHOTOS):
        if dataset is None:
            rgb, _, opacity = scene.render(scene.cameras[index])
            photos.append(replace(unread[index], rgb=to_bytes(rgb), alpha=to_bytes(opacity[..., 0].clamp(0, 1))))
            continue
        photo, gains = dataset.photo(index), scene.log_gains[index].exp().numpy()
        alpha, mask = (None if part is None else part.numpy() for part in (photo.alpha, photo.mask))
        photos.append(replace(unread[index], rgb=photo.rgb.numpy(), alpha=alpha, mask=mask).divided_by(gains))
    return photos
