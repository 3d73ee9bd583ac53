"""Bundle adjustment that holds the cameras near their given poses, so that the world does not drift.

How loose those poses are, in direction and in position, is learned from the keypoints (MacKay's evidence rule). It is
written here because pycolmap cannot share a process with torch on macOS, and has no prior on directions.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

# The first guess at the poses' errors: in radians, and as a share of the distance to the points.
LOOSENESS = 0.01
FOCAL_LOOSENESS = 0.05
# Keypoints' errors are not independent, so they count as this many times larger than they are.
CAUTION = 6.0
# In pixels. Exact keypoints would make the prior count for nothing.
LEAST_NOISE = 0.05
# Of the Student's t prior, whose heavy tails let one bad pose move far while the good ones stay.
DEGREES_OF_FREEDOM = 4
_CAUCHY_SCALE = 3.0
_DAMPING = 1e-9
_TRACE_PROBES = 12


@dataclass(frozen=True, eq=False)
class Bundle:
    """Cameras in OpenCV's axes, and the points that they observed."""

    given_rotations: Float[ndarray, "photos 3 3"]
    """From each camera to the world."""
    given_positions: Float[ndarray, "photos 3"]
    photos: Int[ndarray, " observations"]
    tracks: Int[ndarray, " observations"]
    places: Float[ndarray, "observations 2"]
    """On the plane z = 1 of the given lens."""
    focals: Float[ndarray, " observations"]
    points: Float[ndarray, "points 3"]
    moves: Float[ndarray, "photos 3 3"]
    """In the world's axes: each camera's turn as a rotation vector, its shift, and its turn during the shutter."""
    times: Float[ndarray, " observations"]
    """When the shutter passed each, from -1/2 to 1/2."""
    log_zoom: float = 0.0
    """Of the factor on all focal lengths."""

    @property
    def rotations(self) -> Float[ndarray, "photos 3 3"]:
        return Rotation.from_rotvec(self.moves[:, 0]).as_matrix() @ self.given_rotations

    @property
    def positions(self) -> Float[ndarray, "photos 3"]:
        return self.given_positions + self.moves[:, 1]

    def offsets(self) -> Float[ndarray, "observations 3"]:
        offsets = self.points[self.tracks] - self.positions[self.photos]
        return offsets - np.cross(self.times[:, None] * self.moves[self.photos, 2], offsets)

    def local(self) -> Float[ndarray, "observations 3"]:
        return np.einsum("nij,ni->nj", self.rotations[self.photos], self.offsets())

    def residuals(self) -> Float[ndarray, "observations 2"]:
        """Return the reprojection errors in pixels. A point behind its camera has a huge one."""
        local = self.local()
        projected = np.exp(self.log_zoom) * local[:, :2] / np.maximum(local[:, 2:], 1e-9)
        return (projected - self.places) * self.focals[:, None]

    def errors(self) -> Float[ndarray, " observations"]:
        return np.linalg.norm(self.residuals(), axis=1)

    def distance(self) -> float:
        return float(np.median(np.linalg.norm(self.offsets(), axis=1)))


def triangulated(bundle: Bundle) -> Bundle:
    """Put each point where its rays pass nearest, and drop those that land behind a camera."""
    rays = np.column_stack([bundle.places * np.exp(-bundle.log_zoom), np.ones(len(bundle.places))])
    rays = np.einsum("nij,nj->ni", bundle.rotations[bundle.photos], rays / np.linalg.norm(rays, axis=1, keepdims=True))
    across = np.eye(3) - rays[:, :, None] * rays[:, None]
    normal = _summed(bundle.tracks, across) + 1e-10 * np.eye(3)
    points = np.linalg.solve(normal, _summed(bundle.tracks, across @ bundle.positions[bundle.photos, :, None]))[..., 0]
    bundle = replace(bundle, points=points)
    depths = bundle.local()[:, 2]
    kept = ~np.isin(bundle.tracks, bundle.tracks[depths <= 0.01 * np.median(np.abs(depths))])
    used, tracks = np.unique(bundle.tracks[kept], return_inverse=True)
    observed = {name: getattr(bundle, name)[kept] for name in ("photos", "places", "focals", "times")}
    return replace(bundle, tracks=tracks, points=points[used], **observed)


def with_best_points(bundle: Bundle, rounds: int = 3) -> Bundle:
    for _ in range(rounds):
        residuals, by_point, _ = _linearised(bundle)
        pulls = _summed(bundle.tracks, by_point.transpose(0, 2, 1) @ residuals[..., None])
        bundle = replace(bundle, points=bundle.points - (_point_covariances(bundle, by_point) @ pulls)[..., 0])
    return bundle


def adjusted(bundle: Bundle, rounds: int, free_zoom: bool = False) -> Bundle:
    """Run Gauss-Newton rounds on the cameras, with the points eliminated by their Schur complement."""
    count, rng = len(bundle.moves), np.random.default_rng(0)
    units = np.array([1.0, bundle.distance(), 1.0])
    variances, seen = (LOOSENESS * units) ** 2, np.bincount(bundle.photos, minlength=count) > 0
    for _ in range(rounds):
        residuals, by_point, by_camera = _linearised(bundle)
        cameras = _sparse(by_camera[..., :-1], bundle.photos, count)
        cameras = sparse.hstack([cameras, sparse.csr_array(by_camera[..., -1].reshape(-1, 1))], format="csr")
        points, spread = _sparse(by_point, bundle.tracks, len(bundle.points)), _point_covariances(bundle, by_point)
        coupling, inverse = (points.T @ cameras).tocsr(), _sparse(spread, np.arange(len(spread)), len(spread))
        eliminated, point_pulls = inverse @ coupling, points.T @ residuals.ravel()

        squares = np.square(bundle.moves).sum(axis=2)
        weights = (DEGREES_OF_FREEDOM + 3) / (DEGREES_OF_FREEDOM + squares / variances)
        priors = np.append((weights / variances).repeat(3), FOCAL_LOOSENESS**-2 if free_zoom else 1e18)
        solver = splu((cameras.T @ cameras - coupling.T @ eliminated + sparse.diags(priors)).tocsc())
        pulls = cameras.T @ residuals.ravel() - eliminated.T @ point_pulls
        step = -solver.solve(pulls + priors * np.append(bundle.moves, bundle.log_zoom))
        shifts = -(inverse @ point_pulls + eliminated @ step).reshape(-1, 3)
        moves, log_zoom = bundle.moves + step[:-1].reshape(-1, 3, 3), bundle.log_zoom + step[-1]
        bundle = with_best_points(replace(bundle, points=bundle.points + shifts, moves=moves, log_zoom=log_zoom), 1)

        # Hutchinson's estimate of how much of each number the prior decided. The keypoints decided the rest.
        probes = rng.choice([-1.0, 1.0], (len(priors), _TRACE_PROBES)) * np.sqrt(priors)[:, None]
        by_prior = (probes * solver.solve(probes)).mean(axis=1)[:-1].reshape(-1, 3, 3)
        measured = np.maximum((1 - by_prior[seen]).sum(axis=(0, 2)), 1)
        variances = np.maximum((weights * np.square(moves).sum(axis=2)).sum(axis=0) / measured, (1e-5 * units) ** 2)
    return bundle


def _linearised(
    bundle: Bundle,
) -> tuple[Float[ndarray, "n 2"], Float[ndarray, "n 2 3"], Float[ndarray, "n 2 10"]]:
    """Return the robustly weighted residuals, and their derivatives by the point and by the moves and the zoom."""
    local, residuals = bundle.local(), bundle.residuals()
    errors = np.linalg.norm(residuals, axis=1)
    noise = max(float(np.median(errors)), LEAST_NOISE)
    weights = (local[:, 2] > 1e-9) / (CAUTION * noise * np.hypot(1, errors / (_CAUCHY_SCALE * noise)))
    depths, gains = np.maximum(local[:, 2:], 1e-9), (weights * bundle.focals * np.exp(bundle.log_zoom))[:, None]
    on_plane, axes = local[:, :2] / depths, bundle.rotations[bundle.photos].transpose(0, 2, 1)
    by_point = (axes[:, :2] - on_plane[..., None] * axes[:, 2:]) * (gains / depths)[..., None]
    by_turn = np.cross(by_point, bundle.offsets()[:, None])
    return (
        residuals * weights[:, None],
        by_point,
        np.dstack([by_turn, -by_point, by_turn * bundle.times[:, None, None], gains * on_plane]),
    )


def _point_covariances(bundle: Bundle, by_point: Float[ndarray, "n 2 3"]) -> Float[ndarray, "points 3 3"]:
    """Invert each point's normal matrix, damped so that one with no parallax stays where it is."""
    normal = _summed(bundle.tracks, by_point.transpose(0, 2, 1) @ by_point)
    return np.linalg.inv(normal + (_DAMPING * np.trace(normal, axis1=1, axis2=2) + 1e-12)[:, None, None] * np.eye(3))


def _summed(groups: Int[ndarray, " n"], values: Float[ndarray, "n a b"]) -> Float[ndarray, "groups a b"]:
    columns = [np.bincount(groups, column) for column in values.reshape(len(values), -1).T]
    return np.stack(columns, axis=1).reshape(-1, *values.shape[1:])


def _sparse(blocks: Float[ndarray, "n a b"], columns: Int[ndarray, " n"], count: int) -> sparse.csr_array:
    """Build a matrix with one block in each row of blocks."""
    shape = len(blocks) * blocks.shape[1], count * blocks.shape[2]
    return sparse.bsr_array((blocks, columns, np.arange(len(blocks) + 1)), shape=shape).tocsr()
