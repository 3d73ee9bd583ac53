"""Tell photos that were all taken from one spot. COLMAP can place those, with a made-up focal length and depth."""

from pathlib import Path

import numpy as np
import pycolmap
from jaxtyping import Float
from scipy.optimize import minimize_scalar
from scipy.spatial.transform import Rotation

# Features are located to about a third of this.
_MIN_PARALLAX_PIXELS = 1.0
# The focal lengths found for such photos may be wrong by any factor in this range.
_FOCAL_FACTORS = (0.3, 3.0)


def has_parallax(scene: pycolmap.Reconstruction, database: Path) -> bool:
    """Whether any two of the placed photos differ by more than a turn of the camera."""
    with pycolmap.Database.open(database) as opened:
        for pair_id, geometry in zip(*opened.read_two_view_geometries()):
            image_ids = pycolmap.pair_id_to_image_pair(pair_id)
            if len(geometry.inlier_matches) == 0 or not set(image_ids) <= set(scene.reg_image_ids()):
                continue
            cameras = [scene.camera(scene.image(image_id).camera_id) for image_id in image_ids]
            first, second = (
                camera.cam_from_img(opened.read_keypoints(image_id)[matched, :2].astype(float))
                for image_id, camera, matched in zip(image_ids, cameras, geometry.inlier_matches.T)
            )
            if _unexplained_by_turning(first, second) * cameras[0].focal_length > _MIN_PARALLAX_PIXELS:
                return True
    return False


def _unexplained_by_turning(first: Float[np.ndarray, "matches 2"], second: Float[np.ndarray, "matches 2"]) -> float:
    """The median miss of the best pure rotation. Points and result are in focal lengths."""

    def miss(focal: float) -> float:
        rays = np.dstack([np.stack([first, second]), np.full((2, len(first)), focal)])
        target, source = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
        turned = Rotation.align_vectors(target, source)[0].apply(source)
        return focal * float(np.median(np.linalg.norm(turned - target, axis=-1)))

    return float(minimize_scalar(miss, bounds=_FOCAL_FACTORS).fun)
