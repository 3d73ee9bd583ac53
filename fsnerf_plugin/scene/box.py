"""A box in a run's world."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from fsnerf_plugin.scene.convex import Planes

_MARGIN = 0.06


@dataclass(frozen=True, eq=False)
class Box:
    centre: Float[ndarray, "3"]
    sides: Float[ndarray, "3"]
    axes: Float[ndarray, "3 3"] = field(default_factory=lambda: np.eye(3))
    """As columns."""

    @staticmethod
    def from_viewer(numbers: Sequence[float]) -> "Box":
        """Read the crop's center and scale, and perhaps its rotation: roll, pitch and yaw in radians."""
        turn = Rotation.from_euler("xyz", numbers[6:] or (0, 0, 0))
        return Box(np.array(numbers[:3], float), np.array(numbers[3:6], float), turn.as_matrix())

    @staticmethod
    def around(points: Float[ndarray, "n 3"], up: Float[ndarray, "3"] | None = None) -> "Box":
        """Enclose the points with some room to spare, and with the third axis along `up`."""
        axes = np.eye(3) if up is None else Rotation.align_vectors([up], [(0, 0, 1)])[0].as_matrix()
        low, high = (points @ axes).min(axis=0), (points @ axes).max(axis=0)
        return Box(axes @ (low + high) / 2, high - low + 2 * _MARGIN * (high - low).max(), axes)

    def corners(self) -> Float[ndarray, "8 3"]:
        return self.centre + (np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * self.sides) @ self.axes.T

    def beyond(self, points: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch"]:
        """Return how far each point is outside its farthest face, which is negative inside."""
        return (np.abs((points - self.centre) @ self.axes) - self.sides / 2).max(axis=-1)

    def planes(self) -> Planes:
        normals = np.vstack([self.axes.T, -self.axes.T])
        return np.column_stack([normals, -normals @ self.centre - np.tile(self.sides, 2) / 2])
