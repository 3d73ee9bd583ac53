"""LLFF's `poses_bounds.npy`: one row a photo, in the order of the photos' names."""

import warnings
from pathlib import Path

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.capture.images import list_photos
from fsnerf_plugin.capture.layouts.finder import Finder, scaled_folders
from fsnerf_plugin.capture.layouts.masks import without_masks
from fsnerf_plugin.capture.layouts.text import reading
from fsnerf_plugin.capture.limits import check_photo_count
from fsnerf_plugin.capture.records import Calibration, Capture, Shot, rigid_pose
from fsnerf_plugin.errors import FsnerfError

_CURE = "Copy it again, or make it again with LLFF's imgs2poses.py."


def read_llff(path: Path) -> Capture:
    rows, finder = _read_rows(path), Finder(path.parent)
    listings = {folder: list_photos(folder) for folder in scaled_folders(path.parent, "images")}
    listings = {
        folder: found if len(found) == len(rows) else without_masks(found) for folder, found in listings.items()
    }
    complete = [photos for photos in listings.values() if len(photos) == len(rows)]
    if not complete:
        found = ", ".join(f"{folder} holds {len(photos)}" for folder, photos in listings.items())
        raise FsnerfError(
            f"{path} has poses for {len(rows)} photos, but {found or 'there is no `images` folder beside it'}. "
            "This layout pairs them by order, so put back exactly the photos that were posed."
        )
    views = []
    for row, (photo, *copies) in zip(rows, zip(*complete)):
        origin = f"{path}, row of {photo.name}"
        down, right, back, position, (height, width, focal) = row[:15].reshape(3, 5).T
        pose = rigid_pose(np.column_stack([right, -down, back, position]), origin)
        near, far = map(float, row[15:])
        if not 0 < near <= far < np.inf:
            raise FsnerfError(f"{origin}: the depth bounds {near:g} and {far:g} are not positive and in order. {_CURE}")
        calibration = Calibration(origin, (float(width), float(height)), fx=float(focal))
        mask = finder.mask_beside(photo, photo.parent)
        views.append(Shot(finder.name_of(photo), photo, pose, calibration, mask, (near, far), tuple(copies)))
    return Capture("LLFF", path.parent, path, views)


def _read_rows(path: Path) -> Float[np.ndarray, "photos 17"]:
    with reading(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            # Mapping trusts no size in the header, and refuses arrays of Python objects.
            rows = np.lib.format.open_memmap(path, mode="r")
        except (OSError, MemoryError):
            raise
        except Exception:  # numpy's header parser raises a wide range of types.
            raise FsnerfError(f"{path} is cut short, or is not a numpy array of numbers. {_CURE}") from None
    if rows.ndim != 2 or rows.shape[1] != 17 or len(rows) == 0 or rows.dtype.kind not in "fiu":
        raise FsnerfError(f"{path} holds {rows.dtype} of shape {rows.shape}, not 17 numbers for each photo. {_CURE}")
    check_photo_count(len(rows), path)
    return np.array(rows, dtype=np.float64)
