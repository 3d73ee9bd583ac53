"""Triangles, and what rays meet of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import open3d as o3d
from jaxtyping import Bool, Float, Int, Shaped
from numpy import ndarray
from trimesh import Trimesh
from trimesh.graph import connected_component_labels

from fsnerf_plugin.geometry.records import View

# Of the largest piece's faces.
_LEAST_PIECE = 0.02


def open3d_tensor(values: Shaped[ndarray, "*shape"], kind: type) -> o3d.core.Tensor:
    return o3d.core.Tensor.from_numpy(np.ascontiguousarray(values, kind))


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
        normals = Trimesh(self.vertices, self.faces, process=False).vertex_normals
        # A vertex whose faces have no area gets zeros, which glTF forbids.
        return np.where(normals.any(axis=1, keepdims=True), normals, (0, 0, 1))

    @cached_property
    def _scene(self) -> o3d.t.geometry.RaycastingScene:
        scene = o3d.t.geometry.RaycastingScene()
        scene.add_triangles(open3d_tensor(self.vertices, np.float32), open3d_tensor(self.faces, np.uint32))
        return scene

    def cast(self, origins: Float[ndarray, "*#batch 3"], rays: Float[ndarray, "*#batch 3"]) -> dict[str, ndarray]:
        """Cast rays, and return Open3D's `t_hit`, which is infinite for a miss, `primitive_ids` and `primitive_uvs`."""
        both = np.concatenate(np.broadcast_arrays(origins, rays), axis=-1, dtype=np.float32)
        return {name: values.numpy() for name, values in self._scene.cast_rays(open3d_tensor(both, np.float32)).items()}

    def interpolated(
        self, values: Float[ndarray, "vertices channels"], hits: dict[str, ndarray]
    ) -> tuple[Bool[ndarray, "*batch"], Float[ndarray, "hits channels"]]:
        """Return which rays hit, and the vertices' values interpolated where they did."""
        hit = np.isfinite(hits["t_hit"])
        (first, second, third), uvs = values[self.faces[hits["primitive_ids"][hit]].T], hits["primitive_uvs"][hit]
        return hit, first + uvs[:, :1] * (second - first) + uvs[:, 1:] * (third - first)

    def with_faces(self, kept: Bool[ndarray, " faces"]) -> "Mesh":
        used, faces = np.unique(self.faces[kept], return_inverse=True)
        return Mesh(self.vertices[used], faces.reshape(-1, 3))

    def without_specks(self) -> "Mesh":
        edges = Trimesh(self.vertices, self.faces, process=False).edges
        pieces = connected_component_labels(edges, len(self.vertices))[self.faces[:, 0]]
        sizes = np.bincount(pieces)
        return self.with_faces(sizes[pieces] >= _LEAST_PIECE * sizes.max())

    def is_closed(self) -> bool:
        """Tell whether each edge joins two faces, even to a reader that merges vertices in one place."""
        places, rows = np.unique(self.vertices.astype(np.float32), axis=0, return_inverse=True)
        merged = Trimesh(places, rows.reshape(-1)[self.faces], process=False)
        return merged.is_watertight and merged.is_winding_consistent

    def depths(self, view: View) -> Float[ndarray, "h w"]:
        rays = view.unproject(view.pixel_centres(), np.ones(view.size[::-1])) - view.position
        return self.cast(view.position, rays)["t_hit"]
