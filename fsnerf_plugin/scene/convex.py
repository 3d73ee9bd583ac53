"""Convex regions, as the planes that bound them, and the one that a rectangle in a picture covers."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

# Each row is a unit normal that points outwards, and an offset.
Planes = Float[ndarray, "planes 4"]

# This is where nerfstudio starts and ends a ray that misses.
MISS = 1e10


@dataclass(frozen=True, eq=False)
class Pyramid:
    eye: Float[ndarray, "3"]
    corners: Float[ndarray, "4 3"]
    """Of its base, in order."""
    endless: bool
    """Whether it goes on beyond its base."""

    def planes(self) -> Planes:
        edges, middle = self.corners - self.eye, (self.eye + self.corners.mean(axis=0)) / 2
        sides, base = np.cross(edges, np.roll(edges, 1, axis=0)), np.cross(edges[2] - edges[0], edges[3] - edges[1])
        normals = np.vstack([sides, base])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        planes = np.column_stack([normals, -(normals * self.corners[[0, 1, 2, 3, 0]]).sum(axis=1)])
        planes *= -np.sign(planes @ [*middle, 1])[:, None]
        return planes[:4] if self.endless else planes


def inside(planes: Planes, points: Float[ndarray, "n 3"]) -> Bool[ndarray, " n"]:
    return (points @ planes[:, :3].T + planes[:, 3] < 0).all(axis=1)


def stretches(
    planes: Planes, origin: Float[ndarray, "3"], directions: Float[ndarray, "*batch 3"]
) -> Float[ndarray, "2 *batch"]:
    """Return how far along each ray it enters and leaves the region. Both are `MISS` for a ray that does neither."""
    near, far = np.zeros(directions.shape[:-1]), np.full(directions.shape[:-1], MISS)
    for plane in planes:
        rates = directions @ plane[:3]
        crossings = -(origin @ plane[:3] + plane[3]) / np.where(rates == 0, 1e-30, rates)
        near, far = (
            np.where(rates < 0, np.maximum(near, crossings), near),
            np.where(rates < 0, far, np.minimum(far, crossings)),
        )
    return np.where(near < far, [near, far], MISS)
