"""Unwraps a mesh with xatlas, and paints its texture."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xatlas
from jaxtyping import Float, Int, UInt8
from numpy import ndarray
from scipy import ndimage

from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.painter import Painter

# About the most texels on a side, and the fewest.
_LARGEST, _SMALLEST = 1800, 128
# xatlas's time grows faster than the number of faces that it is given at once.
_FACES_AT_ONCE = 1000
_TEXELS_AT_ONCE = 500_000


class Texture(NamedTuple):
    vertices: Int[ndarray, " corners"]
    """The mesh's vertex at each corner. One on a seam has several."""
    uvs: Float[ndarray, "corners 2"]
    """From 0 to 1, and from the image's top left."""
    faces: Int[ndarray, "faces 3"]
    """Of corners."""
    image: UInt8[ndarray, "h w 3"]


def texture_of(mesh: Mesh, painter: Painter) -> Texture:
    area = np.linalg.norm(mesh.area_vectors, axis=1).sum()
    # Texels are as large as the photos' pixels, and charts fill some 70% of an atlas.
    side = np.clip(np.sqrt(area / 0.7) / painter.pixel, _SMALLEST, _LARGEST)
    vertices, uvs, faces, size = _unwrapped(mesh, side / np.sqrt(area / 0.7))
    flat = Mesh(np.column_stack([uvs * size, np.zeros(len(uvs))]), faces)
    values = np.hstack([mesh.vertices, painter.nearby_colors(mesh.vertices)]).astype(np.float32)[vertices]
    image, painted = np.zeros((size[0] * size[1], 3), np.uint8), np.zeros(size[0] * size[1], bool)
    for start in range(0, len(image), _TEXELS_AT_ONCE):
        texels = np.arange(start, min(start + _TEXELS_AT_ONCE, len(image)))
        above = np.column_stack([texels % size[0] + 0.5, texels // size[0] + 0.5, np.ones(len(texels))])
        hit, inside = flat.interpolated(values, flat.cast(above, np.array([0, 0, -1])))
        image[texels[hit]] = (255 * painter.colors(inside[:, :3], inside[:, 3:])).round()
        painted[texels[hit]] = True
    # A chart may be too small to hold a texel's centre.
    columns, rows = (uvs * size).astype(int).clip(0, np.array(size) - 1).T
    bare = ~ndimage.binary_dilation(painted.reshape(size[::-1]), np.ones((3, 3)))[rows, columns]
    texels = (rows * size[0] + columns)[bare]
    image[texels], painted[texels] = (255 * painter.colors(values[bare, :3], values[bare, 3:])).round(), True
    # Filtering reaches beyond a chart's edge, and far beyond it in a small picture.
    nearest = ndimage.distance_transform_edt(~painted.reshape(size[::-1]), return_distances=False, return_indices=True)
    return Texture(vertices, uvs, faces, image.reshape(*size[::-1], 3)[tuple(nearest)])


def _unwrapped(
    mesh: Mesh, texels_per_unit: float
) -> tuple[Int[ndarray, " corners"], Float[ndarray, "corners 2"], Int[ndarray, "faces 3"], tuple[int, int]]:
    atlas, used = xatlas.Atlas(), []
    for rows in _patches(np.arange(len(mesh.faces)), mesh.vertices[mesh.faces].mean(axis=1)):
        own, faces = np.unique(mesh.faces[rows], return_inverse=True)
        # In texels, since xatlas leaves out faces whose area is small in absolute terms.
        positions = texels_per_unit * (mesh.vertices[own] - mesh.vertices[own[0]])
        atlas.add_mesh(positions.astype(np.float32), faces.reshape(-1, 3).astype(np.uint32))
        used.append(own)
    charts, packing = xatlas.ChartOptions(), xatlas.PackOptions()
    charts.max_iterations, packing.texels_per_unit, packing.padding, packing.blockAlign = 0, 1.0, 2, True
    atlas.generate(charts, packing)
    vertices, faces, uvs = zip(*(atlas[index] for index in range(len(used))))
    starts = np.cumsum([0, *map(len, vertices)])
    return (
        np.concatenate([own[rows] for own, rows in zip(used, vertices)]),
        np.concatenate(uvs),
        np.concatenate([part + start for part, start in zip(faces, starts)]),
        (atlas.width, atlas.height),
    )


def _patches(rows: Int[ndarray, " n"], centres: Float[ndarray, "faces 3"]) -> Iterator[Int[ndarray, " some"]]:
    if len(rows) <= _FACES_AT_ONCE:
        yield rows
        return
    longest = np.ptp(centres[rows], axis=0).argmax()
    for half in np.array_split(rows[centres[rows, longest].argsort()], 2):
        yield from _patches(half, centres)
