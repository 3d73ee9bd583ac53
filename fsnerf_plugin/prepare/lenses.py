"""Other lenses that the matches may ask for: one for each stretch of zoom, a fisheye, or those of cropped photos."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pycolmap

from fsnerf_plugin.prepare.exif import Camera
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.mapping import Fit, adjusted, lens_of, placed_in, with_free_centres
from fsnerf_plugin.prepare.trust import mean_errors

# With fewer photos, a lens for each fits anything.
_FEWEST_PHOTOS = 5
# Own focal lengths must leave less than this share of the error, and differ by this much.
_LEFT_BY_OWN_LENSES, _ZOOM = 0.9, 0.04
# Focal lengths within this of each other are one lens.
_ONE_LENS = 0.015
# A fisheye fitted as a pinhole has at least this much barrel distortion, as a share of the distance to the corner.
_BARREL = -0.04
_FISHEYE_FOCAL = 0.5
# A cropped photo has this many times the usual error, and its centre is off by this share of its sides or more.
_FITS_BADLY, _LEFT_BY_CENTRES, _OFF_CENTRE = 1.3, 0.97, 0.03


def other_lenses(fit: Fit, graph: MatchGraph) -> Iterator[list[Camera]]:
    """Yield a camera for each photo, for each guess that is worth placing them all again."""
    cameras, placed = [photo.camera for photo in graph.photos], placed_in(fit.scene)
    if len(placed) < _FEWEST_PHOTOS:
        return
    curved = {cameras[photo] for photo in placed if _barrel(lens_of(fit.scene, photo)) < _BARREL}
    if curved := {camera for camera in curved if not camera.is_fisheye}:
        fisheye = {"is_fisheye": True, "exif_focal": None, "guessed_focal": _FISHEYE_FOCAL}
        yield [replace(camera, **fisheye) if camera in curved else camera for camera in cameras]  # type: ignore[arg-type]
    if zoomed := _stretches(fit, cameras):
        yield zoomed
    if cropped := _off_centre(fit, graph, cameras):
        yield cropped


def _off_centre(fit: Fit, graph: MatchGraph, cameras: list[Camera]) -> list[Camera] | None:
    """Free the optical centre of the photos that fit worst, and of those that differ in size from most."""
    placed = placed_in(fit.scene)
    errors = mean_errors(fit.scene, graph)
    is_rare = [
        3 * cameras.count(cameras[photo]) < len(cameras) and cameras[photo].guessed_focal is None for photo in placed
    ]
    doubts = errors / np.median(errors) + np.array(is_rare)
    doubtful = [placed[place] for place in (-doubts).argsort()[: len(placed) // 3] if doubts[place] > _FITS_BADLY]
    if not doubtful or with_free_centres(own := _with_own_lenses(fit.scene), doubtful) > _LEFT_BY_CENTRES * fit.error:
        return None
    result = list(cameras)
    for photo in doubtful:
        lens = lens_of(own, photo)
        x, y = lens.params[1:3] / [lens.width, lens.height]
        if _OFF_CENTRE < np.hypot(*np.subtract((x, y), cameras[photo].centre)) < 1:
            focal = lens.focal_length / lens.width
            result[photo] = replace(cameras[photo], exif_focal=None, guessed_focal=focal, centre=(x, y))
    return result if result != cameras else None


def _barrel(lens: pycolmap.Camera) -> float:
    focal, x, y, distortion = lens.params
    return float(distortion * (x * x + y * y) / focal**2)


def _stretches(fit: Fit, cameras: list[Camera]) -> list[Camera] | None:
    placed = placed_in(fit.scene)
    own = adjusted(_with_own_lenses(fit.scene), {}, free_distortion=False, iterations=12)
    spare = 2 * fit.scene.compute_num_observations() - 3 * fit.scene.num_points3D()
    if own.error > (_LEFT_BY_OWN_LENSES - len(placed) / max(spare, 1)) * fit.error:
        return None
    lenses = [lens_of(own.scene, photo) for photo in placed]
    focals = np.array([lens.focal_length / lens.width for lens in lenses])
    result = list(cameras)
    for camera in dict.fromkeys(cameras[photo] for photo in placed):
        known = np.array([cameras[photo] == camera for photo in placed])
        if np.ptp(np.log(focals[known])) < _ZOOM:
            continue
        photos = np.flatnonzero([other == camera for other in cameras])
        # One that was not placed starts from the focal length of those before and after it.
        logs = np.log(np.interp(photos, np.array(placed)[known], focals[known]))
        order = logs.argsort()
        for stretch in np.split(order, 1 + np.flatnonzero(np.diff(logs[order]) > _ONE_LENS)):
            # A slow zoom has no gaps, so each of its photos gets a lens.
            for part in [stretch] if np.ptp(logs[stretch]) < _ZOOM else stretch[:, None]:
                for photo in photos[part]:
                    result[photo] = replace(camera, exif_focal=None, guessed_focal=float(np.exp(np.median(logs[part]))))
    return result if result != cameras else None


def _with_own_lenses(scene: pycolmap.Reconstruction) -> pycolmap.Reconstruction:
    apart, image_ids = pycolmap.Reconstruction(), scene.reg_image_ids()
    for image in map(scene.image, image_ids):
        lens, number = scene.camera(image.camera_id), image.image_id
        size = {"width": lens.width, "height": lens.height}
        apart.add_camera_with_trivial_rig(
            pycolmap.Camera(model=lens.model, params=lens.params, camera_id=number, **size)
        )
        keypoints = np.array([keypoint.xy for keypoint in image.points2D])
        copy = pycolmap.Image(name=image.name, keypoints=keypoints, camera_id=number, image_id=number)
        apart.add_image_with_trivial_frame(copy, image.cam_from_world())
    for point in scene.points3D.values():
        apart.add_point3D(point.xyz, point.track)
    return apart
