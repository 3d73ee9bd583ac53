"""COLMAP's incremental structure from motion, led step by step so that it copes with a few photos far apart.

Photo i of the graph is COLMAP's image i + 1, and lengths are in pixels of the small copies.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap

from fsnerf_plugin.prepare.epipolar import MIN_MATCHES
from fsnerf_plugin.prepare.exif import Camera
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.photos import StagedPhoto

# More matches than this make the adjustment slower and hardly better. The few pairs of a small set keep all.
_MATCHES_IN_ALL, _FEWEST_KEPT_PER_PAIR = 60_000, 120
# Two photos fit almost any focal length, and the adjustment would run away with it.
_PHOTOS_TO_FREE_FOCAL, _PHOTOS_TO_FREE_DISTORTION = 3, 8
_GROWTH_BETWEEN_ADJUSTMENTS = 1.4
_MAX_STARTS = 6
# With this many, the lens is never in doubt, and each adjustment takes long.
MANY_PHOTOS = 20


@dataclass(frozen=True)
class Fit:
    scene: pycolmap.Reconstruction
    held_lenses: frozenset[int]
    free_distortion: bool
    error: float
    """The mean reprojection error."""


def exif_focal(photo: StagedPhoto) -> float | None:
    camera = photo.camera
    return camera.exif_focal and camera.exif_focal * max(photo.small_size) / camera.long_side


def placed_in(scene: pycolmap.Reconstruction) -> list[int]:
    return sorted(image_id - 1 for image_id in scene.reg_image_ids())


def lens_of(scene: pycolmap.Reconstruction, photo: int) -> pycolmap.Camera:
    return scene.camera(scene.image(photo + 1).camera_id)


def map_groups(graph: MatchGraph, focal: float, hold_focal: bool, work: Path) -> Iterator[pycolmap.Reconstruction]:
    """Yield groups of photos that fit together. Where EXIF is silent, assume `focal` times the long side."""
    pycolmap.set_random_seed(0)
    cache, options = _load(graph, focal, work / "matches.db"), _options()
    seen: set[int] = set()
    pairs = sorted(graph.matches, key=lambda pair: -graph.shared(*pair))
    starts = 0
    for first, second in pairs:
        if starts == _MAX_STARTS or graph.shared(first, second) < options.mapper.init_min_num_inliers:
            return
        if len(seen) >= max(MANY_PHOTOS, len(graph.photos) / 2):
            return  # Another start would only grow into the same group.
        if first in seen or second in seen:
            continue
        mapper, scene = pycolmap.IncrementalMapper(cache), pycolmap.Reconstruction()
        mapper.begin_reconstruction(scene)
        if _start(mapper, options, first + 1, second + 1):
            starts += 1
            _grow(mapper, options, hold_focal)
            seen.update(placed_in(scene))
        mapper.end_reconstruction(False)
        if scene.num_reg_images() >= 2 and scene.num_points3D():
            yield scene


def adjusted(
    scene: pycolmap.Reconstruction, held: Mapping[int, float], free_distortion: bool, iterations: int | None = None
) -> Fit:
    """Return a copy after bundle adjustment. `held` gives focal lengths to keep fixed, by COLMAP's camera id."""
    scene = copy.deepcopy(scene)
    lenses = {scene.image(image_id).camera_id for image_id in scene.reg_image_ids()}
    free_focal = not lenses <= held.keys()
    # pycolmap.bundle_adjustment would do, but it turns COLMAP's log back on.
    config = pycolmap.BundleAdjustmentConfig()
    for image_id in scene.reg_image_ids():
        config.add_image(image_id)
    for lens in lenses:
        camera = scene.camera(lens)
        focal, *centre, distortion = camera.params
        camera.params = [held.get(lens, focal), *centre, distortion if free_distortion else 0]
        if free_focal and lens in held:
            config.set_constant_cam_intrinsics(lens)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    # With few photos, the focal length and the angles between them trade off along a long, curved valley.
    iterations = iterations or int(np.clip(2000 / scene.num_reg_images(), 15, 300))
    adjustment = _adjustment(free_focal, free_distortion, iterations)
    pycolmap.create_default_bundle_adjuster(adjustment, config, scene).solve()
    scene.update_point_3d_errors()
    return Fit(scene, frozenset(held), free_distortion, scene.compute_mean_reprojection_error())


def with_free_centres(scene: pycolmap.Reconstruction, photos: Collection[int]) -> float:
    """Adjust a scene in which each photo has its own lens, and return the error. Only these photos' lenses change."""
    config, adjustment = pycolmap.BundleAdjustmentConfig(), _adjustment(True, False, 40)
    for image_id in scene.reg_image_ids():
        config.add_image(image_id)
        if image_id - 1 not in photos:
            config.set_constant_cam_intrinsics(scene.image(image_id).camera_id)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    adjustment.refine_principal_point = True
    pycolmap.create_default_bundle_adjuster(adjustment, config, scene).solve()
    scene.update_point_3d_errors()
    return scene.compute_mean_reprojection_error()


def remove(scene: pycolmap.Reconstruction, photos: Collection[int]) -> None:
    for photo in photos:
        scene.deregister_frame(scene.image(photo + 1).frame_id)


def _options() -> pycolmap.IncrementalPipelineOptions:
    options = pycolmap.IncrementalPipelineOptions(random_seed=0, num_threads=1)
    # With few photos, most points are seen by only two, from directions only a few degrees apart.
    options.triangulation.ignore_two_view_tracks = False
    options.mapper.init_min_tri_angle = 4
    options.mapper.init_min_num_inliers = 30
    # Ask fewer points of a new photo, and a closer fit in return.
    options.mapper.abs_pose_min_num_inliers = 12
    options.mapper.abs_pose_max_error = 6
    options.mapper.filter_max_reproj_error = 2
    return options


def _adjustment(free_focal: bool, free_distortion: bool, iterations: int) -> pycolmap.BundleAdjustmentOptions:
    options = pycolmap.BundleAdjustmentOptions(
        refine_focal_length=free_focal, refine_extra_params=free_distortion, print_summary=False
    )
    # Features are located to about a third of a pixel, and a robust loss keeps false matches from deciding.
    options.ceres.loss_function_type, options.ceres.loss_function_scale = pycolmap.LossFunctionType.CAUCHY, 0.7
    options.ceres.solver_options.max_num_iterations = iterations
    options.ceres.solver_options.function_tolerance = 1e-3 / iterations
    # Sums in a fixed order give the same cameras every time.
    options.ceres.solver_options.num_threads = 1
    return options


def _load(graph: MatchGraph, focal: float, path: Path) -> pycolmap.DatabaseCache:
    path.unlink(missing_ok=True)
    linked = {pair: matches for pair, matches in graph.matches.items() if len(matches)}
    most = max(_MATCHES_IN_ALL // max(len(linked), 1), _FEWEST_KEPT_PER_PAIR)
    camera_ids: dict[Camera, int] = {}
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for index, photo in enumerate(graph.photos):
            if photo.camera not in camera_ids:
                width, height = photo.small_size
                params = [
                    exif_focal(photo) or (photo.camera.guessed_focal or focal) * width,
                    *np.multiply(photo.camera.centre, photo.small_size),
                    0,
                ]
                model = "SIMPLE_RADIAL_FISHEYE" if photo.camera.is_fisheye else "SIMPLE_RADIAL"
                guess = pycolmap.Camera(model=model, width=width, height=height, params=params)
                guess.has_prior_focal_length = bool(photo.camera.exif_focal or photo.camera.guessed_focal)
                camera_ids[photo.camera] = database.write_camera(guess)
            image = pycolmap.Image(name=photo.small.name, camera_id=camera_ids[photo.camera], image_id=index + 1)
            database.write_image(image, use_image_id=True)
            database.write_keypoints(index + 1, graph.features[index].keypoints.astype(np.float32))
        for (first, second), matches in linked.items():
            # The most prominent keypoints are the same ones in every pair, so their tracks stay long.
            kept = matches[matches.sum(axis=1).argsort(kind="stable")[:most]].astype(np.uint32)
            geometry = pycolmap.TwoViewGeometry(inlier_matches=kept)
            geometry.config = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED
            database.write_matches(first + 1, second + 1, kept)
            database.write_two_view_geometry(first + 1, second + 1, geometry)
        return pycolmap.DatabaseCache.create(database, pycolmap.DatabaseCacheOptions(min_num_matches=MIN_MATCHES))


def _start(
    mapper: pycolmap.IncrementalMapper, options: pycolmap.IncrementalPipelineOptions, first_id: int, second_id: int
) -> bool:
    pose = mapper.estimate_initial_two_view_geometry(options.get_mapper(), first_id, second_id)
    if pose is None:
        return False
    mapper.register_initial_image_pair(options.get_mapper(), first_id, second_id, pose)
    for image_id in (first_id, second_id):
        mapper.triangulate_image(options.get_triangulation(), image_id)
    return mapper.reconstruction.num_points3D() >= MIN_MATCHES


def _grow(mapper: pycolmap.IncrementalMapper, options: pycolmap.IncrementalPipelineOptions, hold_focal: bool) -> None:
    scene, mapping, triangulation = mapper.reconstruction, options.get_mapper(), options.get_triangulation()

    def adjust_all() -> int:
        count = scene.num_reg_images()
        free_focal = count >= _PHOTOS_TO_FREE_FOCAL and not hold_focal
        iterations = 25 if count < 2 * MANY_PHOTOS else 8
        adjustment = _adjustment(free_focal, free_focal and count >= _PHOTOS_TO_FREE_DISTORTION, iterations)
        if count >= 2 and scene.num_points3D():
            mapper.iterative_global_refinement(2, 0.005, mapping, adjustment, triangulation)
        return count

    adjusted_at = adjust_all()
    while scene.num_points3D():
        image_id = _add_next(mapper, mapping)
        if image_id is not None:
            mapper.triangulate_image(triangulation, image_id)
            mapper.iterative_local_refinement(1, 0, mapping, _adjustment(False, False, 5), triangulation, image_id)
            if scene.num_reg_images() >= _GROWTH_BETWEEN_ADJUSTMENTS * adjusted_at:
                adjusted_at = adjust_all()
        elif scene.num_reg_images() > adjusted_at:
            adjusted_at = adjust_all()
        elif hold_focal and scene.num_reg_images() >= _PHOTOS_TO_FREE_FOCAL:
            hold_focal = False
            adjust_all()
        else:
            return


def _add_next(mapper: pycolmap.IncrementalMapper, options: pycolmap.IncrementalMapperOptions) -> int | None:
    """Register a photo by the points that it sees or, failing that, by its matches with those placed so far."""
    for without_points, add in ((False, mapper.register_next_image), (True, mapper.register_next_structure_less_image)):
        for image_id in mapper.find_next_images(options, without_points):
            if add(options, image_id):
                return image_id
    return None
