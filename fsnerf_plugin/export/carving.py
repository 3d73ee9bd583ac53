"""Cuts regions out of a closed mesh, which stays closed."""

from collections.abc import Sequence

import numpy as np
from manifold3d import Manifold
from manifold3d import Mesh as ManifoldMesh

from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.convex import Planes, Pyramid
from fsnerf_plugin.surface.mesh import Mesh


def carved(mesh: Mesh, boxes: Sequence[Box], erased: Sequence[Pyramid]) -> Mesh:
    """Keep what lies in all the boxes, and in none of the pyramids."""
    solid = Manifold(ManifoldMesh(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32)))
    around = Manifold.hull_points(Box.around(mesh.vertices).corners())
    for box in boxes:
        solid ^= _within(around, box.planes())
    for pyramid in erased:
        solid -= _within(around, pyramid.planes())
    # A cut leaves slivers, whose corners would fall together in a file's precision.
    result = solid.simplify(1e-5 * float(np.ptp(mesh.vertices, axis=0).max())).to_mesh()
    return Mesh(np.array(result.vert_properties, float), np.array(result.tri_verts, np.int64))


def _within(solid: Manifold, planes: Planes) -> Manifold:
    for x, y, z, offset in planes.tolist():
        solid = solid.trim_by_plane((-x, -y, -z), offset)
    return solid
