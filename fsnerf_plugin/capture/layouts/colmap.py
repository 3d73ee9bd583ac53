"""A COLMAP model, binary or text, and the photos that go with it."""

from pathlib import Path

from fsnerf_plugin.capture.images import list_folder, list_photos
from fsnerf_plugin.capture.layouts import colmap_binary, colmap_text
from fsnerf_plugin.capture.layouts.finder import Finder, distinct_views, report_missing, scaled_folders
from fsnerf_plugin.capture.layouts.masks import report_unposed
from fsnerf_plugin.capture.layouts.ply import read_ply
from fsnerf_plugin.capture.records import Capture, ShippedCloud, Shot
from fsnerf_plugin.errors import FsnerfError

_MODEL_FOLDERS = ("sparse", "colmap/sparse", "dense/sparse", "dense/0/sparse", "colmap", "colmap_text", ".")
_PHOTO_FOLDERS = ("images", "input")
_READERS = {".bin": colmap_binary, ".txt": colmap_text}


def find_models(root: Path) -> list[Path]:
    """List the `images.bin` or `images.txt` of each model in the usual folders, best first."""
    models = []
    for name in _MODEL_FOLDERS:
        if (root / name).is_dir():
            numbered = [path for path in list_folder(root / name) if path.name.isdecimal()]
            files = [folder / f"images{suffix}" for folder in (*numbered, root / name) for suffix in _READERS]
            # Other tools write an `images.txt` too, so a text model counts only with its cameras.
            files = [f for f in files if f.is_file() and (f.suffix == ".bin" or f.with_stem("cameras").is_file())]
            # COLMAP numbers the pieces of a broken-up reconstruction in no order of size.
            models += sorted(files, key=_count_photos, reverse=True) if len(numbered) > 1 else files
    return models


def root_of_model(folder: Path) -> Path:
    """Find the capture's folder, for a user who points at the model inside it."""
    candidates = [folder, *folder.resolve().parents[:3]]
    for candidate in candidates:
        if any(scaled_folders(candidate, name) for name in _PHOTO_FOLDERS):
            return candidate
        name = candidate.resolve().name
        if not (name.isdecimal() or name in _MODEL_FOLDERS or (candidate == folder and _holds_no_photos(folder))):
            return candidate
    return folder


def _holds_no_photos(folder: Path) -> bool:
    return not list_photos(folder) and not any(path.is_dir() for path in list_folder(folder))


def read_colmap(images_file: Path, root: Path) -> Capture:
    reader, cameras_file = _READERS[images_file.suffix], images_file.with_stem("cameras")
    cameras, finder = reader.read_cameras(cameras_file), Finder(root)
    photo_folder = _photo_folder(images_file.parent, root)
    views, missing = [], []
    for image in reader.read_images(images_file):
        origin = f"{images_file}, image {image.name}"
        photo = finder.find(image.name, within=photo_folder) or finder.find(image.name, within=root)
        if photo is None:
            missing.append(image.name)
            continue
        if image.camera_id not in cameras:
            raise FsnerfError(f"{origin}: its camera {image.camera_id} is not in {cameras_file}. Export both again.")
        mask = finder.mask_beside(photo, photo_folder)
        views.append(Shot(finder.name_of(photo), photo, image.pose(origin), cameras[image.camera_id], mask))
    warnings = report_missing(views, missing, images_file) + report_unposed(views, images_file)
    views = sorted(distinct_views(views, images_file), key=lambda view: view.name)

    def read_points() -> ShippedCloud | None:
        for suffix, read in ((images_file.suffix, reader.read_points), (".ply", read_ply)):
            if (path := images_file.with_name(f"points3D{suffix}")).is_file():
                return read(path)
        return None

    return Capture("COLMAP", root, images_file, views, read_points=read_points, warnings=warnings)


def _photo_folder(model_folder: Path, root: Path) -> Path:
    """Find the nearest folder of photos above the model, since a dense workspace has its own undistorted ones."""
    above = [parent for parent in model_folder.parents if parent.is_relative_to(root) and parent != root]
    folders = (found for parent in (*above, root) for name in _PHOTO_FOLDERS for found in scaled_folders(parent, name))
    return next(folders, root)


def _count_photos(images_file: Path) -> int:
    try:
        return len(_READERS[images_file.suffix].read_images(images_file))
    except FsnerfError:
        return 1 << 62  # Tried first, so that the user hears what is wrong with it.
