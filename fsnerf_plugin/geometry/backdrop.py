"""The farthest that things are likely to be: the floor and walls that stereo found, and a ball around it all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.fitting import plane_through
from fsnerf_plugin.geometry.records import View

MAX_PLANES = 4
# Of the confirmed points, a plane must hold at least the first share and have at most the second behind it.
MIN_SHARE_ON_PLANE, MAX_SHARE_BEHIND = 0.04, 0.04
# As a share of a point's distance from the cameras.
PLANE_THICKNESS = 0.012
# Photos whose directions all lie within this angle of each other show the scene from one side.
ONE_SIDE_DEGREES = 40
_POINTS, _TRIALS = 4000, 600


@dataclass(frozen=True, eq=False)
class Backdrop:
    planes: Float[ndarray, "planes 4"]
    """A normal towards the cameras, and an offset: positive in front."""
    centre: Float[ndarray, "3"]
    radius: float
    draws_guesses: bool
    """A ball alone only keeps guesses out of views from other sides. With no such views, it does harm."""

    def depths(self, view: View, pixels: Float[ndarray, "*batch 2"]) -> Float[ndarray, "*batch"]:
        rays, offset = view.unproject(pixels, np.ones(pixels.shape[:-1])) - view.position, view.position - self.centre
        lengths, along = (rays**2).sum(axis=-1), rays @ offset
        inverse = lengths / (np.sqrt(along**2 + lengths * (self.radius**2 - offset @ offset)) - along)
        for plane in self.planes:
            inverse = np.maximum(inverse, -(rays @ plane[:3]) / (view.position @ plane[:3] + plane[3]))
        return 1 / inverse


def fit_backdrop(surface: Float[ndarray, "n 3"], views: Sequence[View]) -> Backdrop:
    rng, cameras = np.random.default_rng(0), np.stack([view.position for view in views])
    points, centre = surface[rng.permutation(len(surface))[:_POINTS]], cameras.mean(axis=0)
    distances = np.linalg.norm(points - centre, axis=1)
    radius = max(1.1 * np.percentile(distances, 97), 2 * np.linalg.norm(cameras - centre, axis=1).max())
    thickness = PLANE_THICKNESS * np.linalg.norm(points - cameras[rng.integers(len(cameras), size=len(points))], axis=1)
    planes: list[Float[ndarray, "4"]] = []
    unexplained = np.ones(len(points), bool)
    while len(planes) < MAX_PLANES and unexplained.mean() > MIN_SHARE_ON_PLANE:
        trials = _trial_planes(points[unexplained], centre, rng)
        heights = (trials[:, :3] @ points.T + trials[:, 3:]) / thickness
        on_plane = (np.abs(heights) < 1) & unexplained
        encloses = ((heights < -4).mean(axis=1) < MAX_SHARE_BEHIND) & (
            (trials[:, :3] @ cameras.T + trials[:, 3:]).min(axis=1) > 4 * np.median(thickness)
        )
        shares = on_plane.mean(axis=1) * encloses
        if shares.max() < MIN_SHARE_ON_PLANE:
            break
        planes.append(plane_through(points[on_plane[shares.argmax()]], trials[shares.argmax(), :3]))
        unexplained &= points @ planes[-1][:3] + planes[-1][3] > 4 * thickness
    headings = np.stack([view.viewmat[2, :3] for view in views])
    one_sided = (headings @ headings.T).min() > np.cos(np.radians(ONE_SIDE_DEGREES))
    return Backdrop(np.array(planes).reshape(-1, 4), centre, float(radius), bool(planes) or not one_sided)


def _trial_planes(
    points: Float[ndarray, "n 3"], facing: Float[ndarray, "3"], rng: np.random.Generator
) -> Float[ndarray, "trials 4"]:
    """Sample planes, each through a point and two nearby ones, which are likelier than any two to be coplanar."""
    firsts, others = (
        points[rng.integers(len(points), size=_TRIALS)],
        points[rng.integers(len(points), size=(_TRIALS, 16))],
    )
    edges = others - firsts[:, None]
    edges = np.take_along_axis(edges, np.linalg.norm(edges, axis=2).argsort(axis=1)[:, :2, None], axis=1)
    normals = np.cross(edges[:, 0], edges[:, 1])
    normals *= (np.sign(((facing - firsts) * normals).sum(axis=1)) / (np.linalg.norm(normals, axis=1) + 1e-30))[:, None]
    return np.column_stack([normals, -(normals * firsts).sum(axis=1)])
