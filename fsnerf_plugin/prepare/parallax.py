"""Tell photos that were all taken from one spot. COLMAP can place those, with a made-up focal length and depth."""

import itertools

import numpy as np
import pycolmap
from jaxtyping import Float
from scipy.optimize import minimize_scalar
from scipy.spatial.transform import Rotation

from fsnerf_plugin.prepare.epipolar import MIN_MATCHES
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.mapping import lens_of, placed_in
from fsnerf_plugin.prepare.pairs import Pair

# Features are located to about a third of this.
_MIN_PARALLAX_PIXELS = 1.0
# The focal lengths found for such photos may be wrong by any factor in this range.
_FOCAL_FACTORS = (0.3, 3.0)


def has_parallax(scene: pycolmap.Reconstruction, graph: MatchGraph) -> bool:
    for pair in itertools.combinations(placed_in(scene), 2):
        if graph.shared(*pair):
            first, second = undistorted_matches(scene, graph, pair)
            focal = lens_of(scene, pair[0]).focal_length
            if len(first) >= MIN_MATCHES and _rotation_residual(first, second) * focal > _MIN_PARALLAX_PIXELS:
                return True
    return False


def undistorted_matches(
    scene: pycolmap.Reconstruction, graph: MatchGraph, pair: Pair
) -> Float[np.ndarray, "2 matches 2"]:
    """Return a pair's matches in normalized coordinates, without those that a wild distortion leaves no ray for."""
    flat = np.stack([lens_of(scene, photo).cam_from_img(at) for photo, at in zip(pair, graph.places(pair))])
    return flat[:, np.isfinite(flat).all(axis=(0, 2))]


def _rotation_residual(first: Float[np.ndarray, "matches 2"], second: Float[np.ndarray, "matches 2"]) -> float:
    """Return the median residual of the best pure rotation. Points and result are in focal lengths."""

    def residual(focal: float) -> float:
        rays = np.dstack([np.stack([first, second]), np.full((2, len(first)), focal)])
        target, source = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
        turned = Rotation.align_vectors(target, source)[0].apply(source)
        return focal * float(np.median(np.linalg.norm(turned - target, axis=-1)))

    return float(minimize_scalar(residual, bounds=_FOCAL_FACTORS).fun)
