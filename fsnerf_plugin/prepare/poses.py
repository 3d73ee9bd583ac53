"""Structure from motion by COLMAP, set for a few photos that are far apart and not for hundreds that are close."""

import copy
import os
from pathlib import Path

import pycolmap

from fsnerf_plugin.console import progress, say
from fsnerf_plugin.prepare.exif import Camera
from fsnerf_plugin.prepare.parallax import has_parallax
from fsnerf_plugin.prepare.photos import StagedPhoto

# A phone's main camera, as a multiple of the long side. COLMAP's own first guess is 1.2.
_USUAL_FOCAL = 0.8
# EXIF's focal lengths stand unless they raise the reprojection error by more than this factor.
_EXIF_TOLERANCE = 1.02
_MAX_PHOTOS_AT_ONCE = 8


def match_photos(photos: list[StagedPhoto], database: Path) -> None:
    """Fill a new database with every photo's features and every pair's matches."""
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    camera_ids = _write_cameras(photos, database)
    extraction = pycolmap.FeatureExtractionOptions()
    # Faint features are all that a painted wall has.
    extraction.sift.peak_threshold = 0.002
    extraction.sift.max_num_features = 4096
    matching = pycolmap.FeatureMatchingOptions()
    matching.sift.max_ratio = 0.85
    verification = pycolmap.TwoViewGeometryOptions()
    verification.ransac.max_error = 2
    verification.ransac.random_seed = 0

    # COLMAP gives a photo one core, and skips the pairs that it has matched. Batches use all cores and show progress.
    batch_size = extraction.num_threads = min(os.cpu_count() or 1, _MAX_PHOTOS_AT_ONCE)
    batch: list[str] = []
    for photo in progress(photos, "matching each photo with the others"):
        # Not sooner: a photo that is listed without features is recorded as matching nothing.
        reader = pycolmap.ImageReaderOptions(existing_camera_id=camera_ids[photo.camera])
        pycolmap.import_images(database, photo.small.parent, image_names=[photo.small.name], options=reader)
        batch.append(photo.small.name)
        if len(batch) == batch_size or photo is photos[-1]:
            cpu = pycolmap.Device.cpu
            pycolmap.extract_features(database, photo.small.parent, batch, extraction_options=extraction, device=cpu)
            pycolmap.match_exhaustive(database, matching, verification_options=verification, device=cpu)
            batch = []


def place_photos(photos: list[StagedPhoto], database: Path) -> pycolmap.Reconstruction | None:
    """The largest group of photos that fit together, in pixels of the small copies. None if no two do."""
    say("placing the cameras ...")
    options = pycolmap.IncrementalPipelineOptions(min_model_size=2, random_seed=0)
    # With few photos, most points are seen by only two, from directions only a few degrees apart.
    options.triangulation.ignore_two_view_tracks = False
    options.mapper.init_min_tri_angle = 4
    options.mapper.init_min_num_inliers = 50
    # Ask fewer points of a new photo, and a closer fit in return.
    options.mapper.abs_pose_min_num_inliers = 15
    options.mapper.abs_pose_max_error = 6
    options.mapper.filter_max_reproj_error = 2
    groups = pycolmap.incremental_mapping(database, photos[0].small.parent, database.with_name("groups"), options)
    scenes = [scene for scene in groups.values() if scene.num_points3D() and has_parallax(scene, database)]
    if not scenes:
        return None
    return _prefer_exif(max(scenes, key=lambda scene: (scene.num_reg_images(), scene.num_points3D())), photos)


def _small_exif_focal(photo: StagedPhoto) -> float | None:
    camera = photo.camera
    return camera.exif_focal and camera.exif_focal * max(photo.small_size) / camera.long_side


def _write_cameras(photos: list[StagedPhoto], database: Path) -> dict[Camera, int]:
    camera_ids = {}
    with pycolmap.Database.open(database) as opened:
        for camera, photo in {photo.camera: photo for photo in photos}.items():
            width, height = photo.small_size
            focal = _small_exif_focal(photo) or _USUAL_FOCAL * max(width, height)
            guess = pycolmap.Camera(
                model="SIMPLE_RADIAL",
                width=width,
                height=height,
                params=[focal, width / 2, height / 2, 0],
                has_prior_focal_length=camera.exif_focal is not None,
            )
            camera_ids[camera] = opened.write_camera(guess)
    return camera_ids


def _prefer_exif(scene: pycolmap.Reconstruction, photos: list[StagedPhoto]) -> pycolmap.Reconstruction:
    """A few photos that face one way fit a wide range of focal lengths equally well, and then EXIF knows better.

    It is not simply trusted, since it is rounded, and wrong after a crop.
    """
    if all(photo.camera.exif_focal is None for photo in photos):
        return scene
    free_error = _adjust(scene, refine_focal_length=True)
    held = copy.deepcopy(scene)
    for photo in photos:
        image, focal = held.find_image_with_name(photo.small.name), _small_exif_focal(photo)
        if image is not None and focal is not None:
            held.camera(image.camera_id).focal_length = focal
    return held if _adjust(held, refine_focal_length=False) <= _EXIF_TOLERANCE * free_error else scene


def _adjust(scene: pycolmap.Reconstruction, refine_focal_length: bool) -> float:
    """Bundle adjustment in place. Returns the mean reprojection error."""
    # pycolmap.bundle_adjustment would do, but it turns COLMAP's log back on.
    config = pycolmap.BundleAdjustmentConfig()
    for image_id in scene.reg_image_ids():
        config.add_image(image_id)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    options = pycolmap.BundleAdjustmentOptions(refine_focal_length=refine_focal_length, print_summary=False)
    pycolmap.create_default_bundle_adjuster(options, config, scene).solve()
    scene.update_point_3d_errors()
    return scene.compute_mean_reprojection_error()
