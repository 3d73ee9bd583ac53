"""How far the cameras could be moved and still fit their points: the covariance of the bundle adjustment."""

from dataclasses import dataclass

import numpy as np
import pycolmap
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy import sparse

from fsnerf_plugin.prepare.mapping import Fit, placed_in

# What is held fixed in the adjustment is not exact, by these standard deviations: EXIF's focal length as a share of
# itself, the distortion as a share of the distance to the corner, and the optical centre as a share of the long side.
_HELD_FOCAL, _HELD_DISTORTION, _HELD_CENTRE = 0.01, 0.005, 0.01
# An optical centre that is off turns each camera about its own axes, which shows between those that face each other.
_REAL_DISTORTION, _REAL_CENTRE_DEGREES = 0.013, 0.6
_MIN_NOISE_PIXELS = 0.15


@dataclass(frozen=True)
class Uncertainty:
    """Standard deviations, for each placed photo. Poses are relative to the camera that sees the most."""

    degrees: Float[ndarray, "placed"]
    position: Float[ndarray, "placed"]
    """As a share of the distance to what the camera sees, or to that first camera if it is farther."""
    focal: Float[ndarray, "placed"]
    """As a share of itself."""


@dataclass(frozen=True)
class _Observations:
    photo: Int[ndarray, "observations"]
    point: Int[ndarray, "observations"]
    xyz: Float[ndarray, "observations 3"]
    pixel: Float[ndarray, "observations 2"]


def stated_accuracy(fit: Fit, uncertainty: Uncertainty) -> tuple[float, float]:
    """Return what the user is told: two standard deviations, in degrees between two cameras and in focal length.

    They allow for more than the checks do, since real lenses are more distorted and off-centre than they need be.
    """
    if not fit.free_distortion:
        uncertainty = measure_uncertainty(fit, _REAL_DISTORTION)
    axes = np.array([fit.scene.image(photo + 1).viewing_direction() for photo in placed_in(fit.scene)])
    chord = np.sqrt(max(2 - 2 * (axes @ axes.T).min(), 0))
    return 2 * float(np.hypot(uncertainty.degrees.max(), _REAL_CENTRE_DEGREES * chord)), 2 * float(
        uncertainty.focal.max()
    )


def measure_uncertainty(fit: Fit, held_distortion: float | None = None) -> Uncertainty:
    # pycolmap.estimate_ba_covariance takes a held focal length as exact, and gives nothing if one camera is loose.
    scene = fit.scene
    images = [scene.image(photo + 1) for photo in placed_in(scene)]
    seen, count = _observations(scene, images), len(images)
    lenses, lens_of = np.unique([image.camera_id for image in images], return_inverse=True)
    values = np.stack([scene.camera(image.camera_id).params for image in images])
    centres = np.stack([image.projection_center() for image in images])
    by_cameras, by_points, residuals = _jacobians(images, lens_of, values, seen)

    # The Schur complement eliminates the points, which leaves what the observations tell about the cameras.
    of_points = (by_points.T @ by_points).tobsr((3, 3))
    of_points.data = np.linalg.pinv(of_points.data, hermitian=True)
    coupling = by_cameras.T @ by_points
    information = (by_cameras.T @ by_cameras - coupling @ of_points.tocsr() @ coupling.T).toarray()
    spare = max(residuals.size - by_points.shape[1] - 6 * count, 1)
    information /= max(np.square(residuals).sum() / spare, _MIN_NOISE_PIXELS**2)

    # One camera fixes the world's place, and its distance from a close partner fixes the scale.
    anchor = int(np.bincount(seen.photo).argmax())
    apart = np.linalg.norm(centres - centres[anchor], axis=1)
    shared = np.bincount(seen.photo[np.isin(seen.point, seen.point[seen.photo == anchor])], minlength=count)
    partner = int((shared * apart).argmax())
    along, place = (centres[partner] - centres[anchor]) / apart[partner] ** 2, slice(6 * partner + 3, 6 * partner + 6)
    information[place, place] += 1e8 * np.outer(along, along)

    free_in_lenses = [(lens not in fit.held_lenses, fit.free_distortion, False, False) for lens in lenses]
    is_free = np.r_[np.repeat(np.arange(count) != anchor, 6), np.ravel(free_in_lenses)]
    in_lens = [_HELD_FOCAL, held_distortion or _HELD_DISTORTION, _HELD_CENTRE, _HELD_CENTRE]
    held = np.r_[np.zeros(6 * count), in_lens * len(lenses)]
    variances = _variances(information, is_free, held)
    poses, focal = variances[: 6 * count].reshape(count, 2, 3).sum(axis=2), variances[6 * count :: 4]
    distances = np.linalg.norm(seen.xyz - centres[seen.photo], axis=1)
    reach = np.maximum([np.median(distances[seen.photo == photo]) for photo in range(count)], apart)
    return Uncertainty(np.degrees(np.sqrt(poses[:, 0])), np.sqrt(poses[:, 1]) / reach, np.sqrt(focal[lens_of]))


def _variances(
    information: Float[ndarray, "values values"], is_free: Bool[ndarray, "values"], held: Float[ndarray, "values"]
) -> Float[ndarray, "values"]:
    """Return the variances due to the observations' noise and to the errors `held` in the fixed values."""
    free = information[np.ix_(is_free, is_free)]
    # The ridge gives a direction that nothing fixes a huge variance instead of an error.
    covariance = np.linalg.inv(free + np.diag(1e-10 * np.abs(np.diag(free)) + 1e-9))
    dragged = covariance @ information[np.ix_(is_free, ~is_free)] * held[~is_free]
    variances = held**2
    variances[is_free] = np.abs(np.diag(covariance)) + np.square(dragged).sum(axis=1)
    return variances


def _observations(scene: pycolmap.Reconstruction, images: list[pycolmap.Image]) -> _Observations:
    rows = np.array(
        [
            (photo, keypoint.point3D_id, *keypoint.xy)
            for photo, image in enumerate(images)
            for keypoint in image.get_observation_points2D()
        ]
    )
    ids, point = np.unique(rows[:, 1].astype(int), return_inverse=True)
    xyz = np.array([scene.point3D(point_id).xyz for point_id in ids])
    return _Observations(rows[:, 0].astype(int), point, xyz[point], rows[:, 2:])


def _jacobians(
    images: list[pycolmap.Image],
    lens_of: Int[ndarray, "placed"],
    lens_values: Float[ndarray, "placed 4"],
    seen: _Observations,
) -> tuple[sparse.csr_array, sparse.csr_array, Float[ndarray, "observations 2"]]:
    """Return the Jacobians of the projected pixels by the cameras' values and by the points, and the residuals.

    Each photo has three values for its rotation and three for its position. Then each lens has one for its focal
    length, one for its distortion and two for its centre.
    """
    rotations = np.stack([image.cam_from_world().rotation.matrix() for image in images])[seen.photo]
    offsets = seen.xyz - np.stack([image.projection_center() for image in images])[seen.photo]
    focal, centre, distortion = np.split(lens_values[seen.photo], [1, 3], 1)
    local = np.einsum("nij,nj->ni", rotations, offsets)
    flat = local[:, :2] / local[:, 2:]
    models = [image.camera.model_name if image.camera else "" for image in images]
    is_fisheye = np.array(["FISHEYE" in model for model in models])[seen.photo, None]
    radius = np.linalg.norm(flat, axis=1, keepdims=True) + 1e-12
    bent = np.where(is_fisheye, np.arctan(radius), radius)
    pixels = focal * flat * bent / radius * (1 + distortion * bent**2)

    # Distortion is left out here: it changes these derivatives by a few percent.
    across = np.concatenate([np.broadcast_to(np.eye(2), (len(flat), 2, 2)), -flat[..., None]], axis=2)
    outwards = flat[:, :, None] * flat[:, None] / radius[..., None] ** 2
    squeeze = (bent / radius)[..., None] * (np.eye(2) - outwards) + outwards / (1 + is_fisheye * radius**2)[..., None]
    by_point = (focal / local[:, 2:])[..., None] * squeeze @ across @ rotations
    by_pose = np.concatenate([np.cross(by_point, offsets[:, None]), -by_point], axis=2)
    by_distortion = pixels * np.square(pixels).sum(axis=1, keepdims=True) / np.square(centre).sum(axis=1, keepdims=True)
    # A shifted centre is nearly a turn of the camera, which does no harm. This is what the turn leaves over.
    by_centre = 2 * centre[:, :1, None] * flat[:, :, None] * flat[:, None]
    by_lens = np.dstack([pixels, by_distortion, by_centre])
    by_cameras = sparse.hstack([_blocks(by_pose, seen.photo), _blocks(by_lens, lens_of[seen.photo])], format="csr")
    return by_cameras, _blocks(by_point, seen.point), pixels + centre - seen.pixel


def _blocks(values: Float[ndarray, "observations 2 width"], columns: Int[ndarray, "observations"]) -> sparse.csr_array:
    return sparse.bsr_array((values, columns, np.arange(len(values) + 1))).tocsr()
