"""Takes out of the staged photos what stays fixed in the frame, before they are matched."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
import pycolmap
from PIL import Image, ImageChops

from fsnerf_plugin.capture.records import some_of
from fsnerf_plugin.console import progress, say
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.prepare.fixed import Picture, Region, Stack
from fsnerf_plugin.prepare.mapping import lens_of, placed_in
from fsnerf_plugin.prepare.photos import Stage, StagedPhoto
from fsnerf_plugin.prepare.turntable import Frame, cut_out, find_turns, swept_cylinder

_SIDE = 512
_FEWEST, _SAMPLED = 3, 16
_FEWEST_IN_A_RING = 8


def trim(stage: Stage) -> list[list[int]]:
    """Crop bars and strips, cut out what turns on a turntable, and mask logos and stamps. Return each turn's photos."""
    rings: list[list[int]] = []
    groups: dict[tuple, list[int]] = {}
    for index, photo in enumerate(stage.photos):
        groups.setdefault((photo.camera.long_side, photo.camera.short_side, photo.portrait), []).append(index)
    for group in groups.values():
        if len(group) < _FEWEST or any(stage.photos[index].has_alpha for index in group):
            continue
        stack = _stack(stage, group)
        if (box := stack.inside_bars()) != (0, 0, 1, 1):
            _crop(stage, group, box)
            stack = _stack(stage, group)
        turns = list(find_turns(_picture(stage.photos[index]) for index in group))
        for run in turns:
            rings.append([group[frame.photo] for frame in run])
            _cut_out(stage, rings[-1], run)
        if not turns and not stack.is_of_one_view and (overlay := stack.overlay()).any():
            _mask(stage, group, overlay)
    return rings


def clip_to_what_turns(stage: Stage, rings: Sequence[Sequence[int]], scene: pycolmap.Reconstruction) -> None:
    """Cut off what lies under the turntable, which has its colours but no points, since it does not turn."""
    placed = set(placed_in(scene))
    largest = max(([index for index in ring if index in placed] for ring in rings), key=len)
    if len(largest) < _FEWEST_IN_A_RING:
        return
    centres = np.array([scene.image(index + 1).projection_center() for index in largest])
    rim = swept_cylinder(centres, np.array([point.xyz for point in scene.points3D.values()]))
    for index in placed.intersection(itertools.chain(*rings)):
        image, photo = scene.image(index + 1), stage.photos[index]
        pixels = np.asarray(lens_of(scene, index).img_from_cam(image.cam_from_world() * rim))
        if np.isfinite(pixels).all():
            outline = np.zeros(photo.small_size[::-1], np.uint8)
            cv2.fillConvexPoly(outline, cv2.convexHull(pixels.clip(-1e5, 1e5).astype(np.int32)), (1,))
            picture, mask = stage.reopened(index)
            inside = _enlarged(np.rot90(outline > 0, -photo.portrait), picture.size).convert("L")
            picture.putalpha(ImageChops.darker(picture.convert("RGBA").getchannel("A"), inside))
            stage.replace(index, picture, mask)


def _picture(photo: StagedPhoto) -> Picture:
    with Image.open(photo.small) as small:
        small.thumbnail((_SIDE, _SIDE), Image.Resampling.BOX)
        return np.asarray(small.transpose(Image.Transpose.ROTATE_270) if photo.portrait else small)


def _stack(stage: Stage, indices: Sequence[int]) -> Stack:
    return Stack([_picture(stage.photos[indices[place]]) for place in evenly_spread(len(indices), _SAMPLED)])


def _names(stage: Stage, indices: Sequence[int]) -> str:
    return some_of([stage.photos[index].name for index in indices])


def _crop(stage: Stage, group: Sequence[int], box: tuple[float, float, float, float]) -> None:
    for index in group:
        image, mask = stage.reopened(index)
        left, top, right, bottom = (round(share * side) for share, side in zip(box, 2 * image.size))
        image, mask = image.crop((left, top, right, bottom)), mask and mask.crop((left, top, right, bottom))
        stage.replace(index, image, mask, stage.photos[index].camera.cropped(*image.size))
    say(f"cropped a bar or a strip off {_names(stage, group)}, which leaves {image.width}x{image.height}")


def _enlarged(region: Region, size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(cv2.resize(cv2.GaussianBlur(255 * region.astype(np.uint8), (3, 3), 0), size) > 127)


def _mask(stage: Stage, group: Sequence[int], overlay: Region) -> None:
    for index in group:
        image, mask = stage.reopened(index)
        kept = _enlarged(~overlay, image.size)
        stage.replace(index, None, kept if mask is None else ImageChops.logical_and(mask, kept))
    say(f"masked a logo, a stamp or the like, which stays in one place in {_names(stage, group)}")


def _cut_out(stage: Stage, indices: Sequence[int], run: Sequence[Frame]) -> None:
    pictures = [_picture(stage.photos[index]) for index in indices]
    for index, subject in zip(progress(indices, "cutting out the subject"), cut_out(run, pictures)):
        image, mask = stage.reopened(index)
        image.putalpha(_enlarged(subject, image.size))
        stage.replace(index, image, mask)
    say(f"the background stays still, as on a turntable, so the subject is cut out of {_names(stage, indices)}")
