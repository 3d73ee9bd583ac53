"""Fewer faces, by quadric error (Garland and Heckbert 1997)."""

import manifold3d
import numpy as np
import open3d as o3d
from jaxtyping import Float

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.surface.mesh import Mesh

# The sole's faces look down this squarely, and lie within this share of the mesh's size of its lowest point.
_SOLE_COSINE, _SOLE_BAND = 0.98, 0.015


def simplified(mesh: Mesh, faces: int) -> Mesh:
    """Simplify the mesh to at most that many faces. A closed mesh stays closed."""
    if len(mesh.faces) <= faces:
        return mesh
    given = o3d.utility.Vector3dVector(mesh.vertices), o3d.utility.Vector3iVector(mesh.faces)
    fewer = o3d.geometry.TriangleMesh(*given).simplify_quadric_decimation(faces)
    result = Mesh(np.array(fewer.vertices), np.array(fewer.triangles))
    result = result.with_faces(np.linalg.norm(result.area_vectors, axis=1) > 0)
    # Open3D meets the count in one go, but may pinch a thin part off.
    return _still_closed(mesh, faces) if mesh.is_closed() and not result.is_closed() else result


def with_flat_sole(mesh: Mesh, up: Float[np.ndarray, "3"]) -> Mesh:
    """Flatten the underside, which simplifying bends a little towards its rounded rim, so that a print cannot rock."""
    heights, shadows = mesh.vertices @ up, -mesh.area_vectors @ up
    is_low = (heights[mesh.faces] < heights.min() + _SOLE_BAND * np.ptp(mesh.vertices, axis=0).max()).all(axis=1)
    in_sole = is_low & (shadows > _SOLE_COSINE * np.linalg.norm(mesh.area_vectors, axis=1))
    if not in_sole.any():
        return mesh
    level = np.average(heights[mesh.faces[in_sole]].mean(axis=1), weights=shadows[in_sole])
    moved = (heights < level) | np.isin(np.arange(len(heights)), mesh.faces[in_sole])
    flat = Mesh(mesh.vertices + np.outer((level - heights) * moved, up), mesh.faces)
    return flat if flat.is_closed() else mesh


def _still_closed(mesh: Mesh, faces: int) -> Mesh:
    solid = manifold3d.Manifold(manifold3d.Mesh(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32)))
    size = float(np.ptp(mesh.vertices, axis=0).max())
    tolerance = 1e-4 * size
    while tolerance < size:
        fewer = solid.simplify(tolerance).to_mesh()
        result = Mesh(np.array(fewer.vert_properties, float), np.array(fewer.tri_verts, np.int64))
        if 0 < len(result.faces) <= faces and result.is_closed():
            return result
        tolerance *= float(np.clip(len(result.faces) / faces, 1.2, 8))
    raise FsnerfError(f"--faces is {faces}, which is too few to keep this mesh closed. Give more.")
