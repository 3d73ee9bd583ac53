"""Triangles, and what rays meet of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import open3d as o3d
from jaxtyping import Float, Int
from numpy import ndarray

from fsnerf_plugin.geometry.records import View


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Float[ndarray, "vertices 3"]
    faces: Int[ndarray, "faces 3"]
    """Anticlockwise, as seen from outside."""

    @cached_property
    def area_vectors(self) -> Float[ndarray, "faces 3"]:
        """Each face's normal, as long as the face is large."""
        first, second, third = self.vertices[self.faces.T]
        return np.cross(second - first, third - first) / 2

    @cached_property
    def normals(self) -> Float[ndarray, "vertices 3"]:
        sums = np.zeros_like(self.vertices)
        np.add.at(sums, self.faces, self.area_vectors[:, None])
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        return np.where(lengths > 0, sums / lengths.clip(min=1e-300), (0, 0, 1))

    @cached_property
    def _scene(self) -> o3d.t.geometry.RaycastingScene:
        scene = o3d.t.geometry.RaycastingScene()
        scene.add_triangles(self.vertices.astype(np.float32), self.faces.astype(np.uint32))
        return scene

    def cast(self, origins: Float[ndarray, "*#batch 3"], rays: Float[ndarray, "*#batch 3"]) -> dict[str, ndarray]:
        """Open3D's `t_hit`, which is infinite for a miss, `primitive_ids` and `primitive_uvs`."""
        both = np.concatenate(np.broadcast_arrays(origins, rays), axis=-1, dtype=np.float32)
        return {name: values.numpy() for name, values in self._scene.cast_rays(o3d.core.Tensor(both)).items()}

    def depths(self, view: View) -> Float[ndarray, "h w"]:
        rays = view.unproject(view.pixel_centres(), np.ones(view.size[::-1])) - view.position
        return self.cast(view.position, rays)["t_hit"]
