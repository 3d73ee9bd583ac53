"""Keep only the cameras that the photos bear out. A wrong camera spoils a scene; a missing one leaves a gap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pycolmap
from jaxtyping import Float

from fsnerf_plugin.prepare.epipolar import sampson_errors
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.mapping import MANY_PHOTOS, Fit, adjusted, exif_focal, lens_of, placed_in, remove
from fsnerf_plugin.prepare.pairs import Pair
from fsnerf_plugin.prepare.parallax import has_parallax, undistorted_matches
from fsnerf_plugin.prepare.uncertainty import Uncertainty, measure_uncertainty

# Standard deviations, in the units of `Uncertainty`.
_MAX_DEGREES, _MAX_POSITION, _MAX_FOCAL = 1.2, 0.05, 0.05
_MIN_POINTS = 20
SAME_FOCAL, _CLEARLY_CLOSER = 0.1, 0.8
_CLOSER, _MOST = 0.93, 0.7
_MIN_INLIER_RATIO, _INLIER_PIXELS = 0.7, 4
# A floor alone fits three photos in more than one way, and only the few matches off it tell which is right.
_MIN_INLIER_RATIO_OF_THREE = 0.82
# As a multiple of the long side, from an action camera's lens to a long telephoto.
_POSSIBLE_FOCAL = (0.25, 10.0)
# A lens gets a further free value only if that lowers the error by this share. Among few photos, distortion can stand
# in for a wrong focal length.
_WORTH_LEAVING_EXIF, _WORTH_DISTORTION = 0.02, 0.08


class Doubt(Enum):
    NO_PARALLAX = auto()
    FOCAL_LENGTH = auto()
    CONTRADICTED = auto()
    LOOSE = auto()


@dataclass(frozen=True)
class Placement:
    fit: Fit
    uncertainty: Uncertainty

    @property
    def photos(self) -> list[int]:
        return placed_in(self.fit.scene)


def vet(scene: pycolmap.Reconstruction, graph: MatchGraph) -> tuple[Placement | None, dict[int, Doubt]]:
    """Take out the doubtful cameras, the worst first. Return what is left, and why each was taken out."""
    doubts: dict[int, Doubt] = {}
    while len(photos := placed_in(scene)) >= 2:
        if bare := [photo for photo in photos if scene.image(photo + 1).num_points3D < _MIN_POINTS]:
            found = {min(bare, key=lambda photo: scene.image(photo + 1).num_points3D): Doubt.LOOSE}
        elif not has_parallax(scene, graph):
            found = dict.fromkeys(photos, Doubt.NO_PARALLAX)
        else:
            placement = _settle_lenses(scene, graph)
            scene, found = placement.fit.scene, _most_doubtful(placement, graph)
            if not found:
                return placement, doubts
        doubts |= found
        remove(scene, found)
    return None, doubts | dict.fromkeys(photos, next(reversed(doubts.values()), Doubt.LOOSE))


def better_of(first: Placement, second: Placement, graph: MatchGraph) -> Placement:
    """Return the larger placement or, if they disagree about a lens, the one that better fits their shared matches."""
    smaller, larger = sorted((first, second), key=_rank)
    common, scenes = set(first.photos) & set(second.photos), (smaller.fit.scene, larger.fit.scene)
    focals = ([lens_of(scene, photo).focal_length for scene in scenes] for photo in common)
    if all(math.isclose(ours, theirs, rel_tol=SAME_FOCAL) for ours, theirs in focals):
        return larger
    ours, theirs = (sum(np.minimum(errors, 1).sum() for _, errors in _errors(scene, graph, common)) for scene in scenes)
    # Fewer cameras fit their own matches more easily.
    return smaller if ours < (1 if len(first.photos) == len(second.photos) else _CLEARLY_CLOSER) * theirs else larger


def fits_clearly_better(new: Placement, old: Placement, graph: MatchGraph) -> bool:
    """Compare other lenses by the errors of the matches, up to a pixel each, among the photos that both placed."""
    common = set(new.photos) & set(old.photos)
    ours, theirs = (
        sum(np.minimum(errors, 1).sum() for _, errors in _errors(one.fit.scene, graph, common)) for one in (new, old)
    )
    is_as_large = len(new.photos) >= len(old.photos)
    return len(common) >= _MOST * len(old.photos) and ours < (_CLOSER if is_as_large else _CLEARLY_CLOSER) * theirs


def mean_errors(scene: pycolmap.Reconstruction, graph: MatchGraph) -> Float[np.ndarray, "placed"]:
    """Measure each camera by all its matches, since its points are only those that it fits."""
    photos, (sums, counts) = placed_in(scene), np.zeros((2, len(graph.photos)))
    for pair, errors in _errors(scene, graph, set(photos)):
        sums[list(pair)] += np.minimum(errors, _INLIER_PIXELS).sum()
        counts[list(pair)] += len(errors)
    return sums[photos] / np.maximum(counts[photos], 1)


def _rank(placement: Placement) -> tuple[int, float]:
    """Rank by photos, then by observations that fit closely. One that is off by a pixel counts for nothing."""
    return len(placement.photos), placement.fit.scene.compute_num_observations() * (1 - placement.fit.error)


def _settle_lenses(scene: pycolmap.Reconstruction, graph: MatchGraph) -> Placement:
    """Choose the lenses. A few photos fit many equally well; then EXIF and no distortion are the best guess.

    EXIF is not simply trusted, since it is rounded, and wrong after a crop.
    """
    photos = placed_in(scene)
    # Among few points, any further value lowers the error a little.
    by_chance = 4 / scene.num_points3D()
    if len(photos) >= MANY_PHOTOS:
        free = adjusted(scene, {}, free_distortion=True)
    else:
        plain = adjusted(scene, {}, free_distortion=False)
        distorted = adjusted(plain.scene, {}, free_distortion=True)
        free = distorted if (1 + _WORTH_DISTORTION + by_chance) * distorted.error < plain.error else plain
    estimated = Placement(free, measure_uncertainty(free))

    lenses = [scene.image(photo + 1).camera_id for photo in photos]
    exif = {lens: focal for lens, photo in zip(lenses, photos) if (focal := exif_focal(graph.photos[photo]))}
    if not exif:
        return estimated
    held = adjusted(scene, exif, free.free_distortion)
    is_contradicted = (1 + _WORTH_LEAVING_EXIF + by_chance) * free.error < held.error and any(
        abs(free.scene.camera(lens).focal_length / exif[lens] - 1) > 2 * deviation
        for lens, deviation in zip(lenses, estimated.uncertainty.focal)
        if lens in exif
    )
    return estimated if is_contradicted else Placement(held, measure_uncertainty(held))


def _most_doubtful(placement: Placement, graph: MatchGraph) -> dict[int, Doubt]:
    scene, uncertainty, photos = placement.fit.scene, placement.uncertainty, np.array(placement.photos)
    cameras = [lens_of(scene, photo) for photo in photos]
    focal = np.array([camera.focal_length / camera.width for camera in cameras])
    is_possible = (_POSSIBLE_FOCAL[0] < focal) & (focal < _POSSIBLE_FOCAL[1]) & (placement.fit.error < _INLIER_PIXELS)
    least_ratio = _MIN_INLIER_RATIO if len(photos) > 3 else _MIN_INLIER_RATIO_OF_THREE
    # Each is over 1 where the camera fails.
    measures = {
        Doubt.CONTRADICTED: (1 - _inlier_ratios(scene, graph)) / (1 - least_ratio),
        Doubt.FOCAL_LENGTH: np.where(is_possible, uncertainty.focal / _MAX_FOCAL, np.inf),
        Doubt.LOOSE: np.maximum(uncertainty.degrees / _MAX_DEGREES, uncertainty.position / _MAX_POSITION),
    }
    for doubt, measure in measures.items():
        measure = np.nan_to_num(measure, nan=np.inf, posinf=np.inf)
        if measure.max() > 1:
            # One bad camera makes its neighbours look bad. Only among many is it too slow to go one by one.
            at_once = len(photos) >= MANY_PHOTOS or doubt is Doubt.FOCAL_LENGTH
            return dict.fromkeys(photos[measure > 1 if at_once else [measure.argmax()]].tolist(), doubt)
    return {}


def _inlier_ratios(scene: pycolmap.Reconstruction, graph: MatchGraph) -> Float[np.ndarray, "placed"]:
    """Return, for each camera, the share of its matches with other placed photos that the poses explain."""
    photos = placed_in(scene)
    inliers, total = np.zeros((2, len(graph.photos)))
    for pair, errors in _errors(scene, graph, set(photos)):
        inliers[list(pair)] += np.count_nonzero(errors < _INLIER_PIXELS)
        total[list(pair)] += graph.shared(*pair)
    return inliers[photos] / np.maximum(total[photos], 1)


def _errors(
    scene: pycolmap.Reconstruction, graph: MatchGraph, photos: set[int]
) -> Iterator[tuple[Pair, Float[np.ndarray, "matches"]]]:
    """Yield each linked pair of these photos, with its matches' Sampson errors under its poses, in pixels."""
    for pair in graph.matches:
        if graph.shared(*pair) and photos.issuperset(pair):
            first, second = (scene.image(photo + 1) for photo in pair)
            essential = pycolmap.essential_matrix_from_pose(second.cam_from_world() * first.cam_from_world().inverse())
            lens, places = lens_of(scene, pair[0]), undistorted_matches(scene, graph, pair)
            errors = lens.focal_length * sampson_errors(essential, places)
            if "FISHEYE" in lens.model_name:
                # Undistorting stretches a fisheye's rim, and its errors with it.
                errors /= (1 + np.square(places).sum(axis=2).mean(axis=0)) ** 0.75
            yield pair, errors
