"""Depth maps to a truncated signed distance field (Curless and Levoy 1996), through Open3D."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import open3d as o3d
from jaxtyping import Float, Int
from numpy import ndarray
from scipy import ndimage
from skimage.measure import marching_cubes

from fsnerf_plugin.geometry.records import View
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.surface.mesh import Mesh, open3d_tensor

# A view, and camera z at its pixels: 0 says nothing, and infinity that the ray meets nothing.
Depths = tuple[View, Float[ndarray, "h w"]]
Volume = Float[ndarray, "x y z"]

BLOCK = 8
_FAR = 1e6


@dataclass(frozen=True, eq=False)
class Grid:
    """Sample (i, j, k) lies at `corner + cell * axes @ (i, j, k)`."""

    corner: Float[ndarray, "3"]
    axes: Float[ndarray, "3 3"]
    cell: float
    shape: tuple[int, ...]

    @staticmethod
    def over(box: Box, cell: float) -> "Grid":
        """Cover a box with two cells to spare, in whole blocks even if every second sample is left out."""
        shape = 2 * BLOCK * np.ceil((box.sides / cell + 5) / (2 * BLOCK)).astype(int)
        return Grid(box.centre - box.axes @ (box.sides / 2 + 2 * cell), box.axes, cell, tuple(shape.tolist()))

    def positions(self, places: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch 3"]:
        return self.corner + self.cell * places @ self.axes.T

    def places(self, points: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch 3"]:
        return (points - self.corner) @ self.axes / self.cell


@dataclass(frozen=True, eq=False)
class Solid:
    grid: Grid
    field: Volume
    """Negative inside, and positive on the grid's faces."""

    def surface(self) -> Mesh:
        # A sample of 0 would put several vertices in one place.
        apart = np.where(self.field < 0, np.minimum(self.field, -0.01), np.maximum(self.field, 0.01))
        places, faces, *_ = marching_cubes(apart, 0.0)
        return Mesh(self.grid.positions(places), faces)

    def distances(self, points: Float[ndarray, "n 3"]) -> Float[ndarray, " n"]:
        """Return the distance from the solid, to within two cells: 0 inside it, and infinite off the grid."""
        outside = ndimage.distance_transform_edt(self.field[::2, ::2, ::2] >= 0, sampling=2 * self.grid.cell)
        return ndimage.map_coordinates(outside, self.grid.places(points).T / 2, order=0, cval=np.inf)


def fuse_everywhere(
    maps: Iterable[Depths], grid: Grid, band: float
) -> tuple[Float[ndarray, "x y z"], Float[ndarray, "x y z"]]:
    """Return each sample's mean distance to the surface over `band` cells, up to 1, and how many maps observed it."""
    counts = np.array(grid.shape) // BLOCK
    blocks = np.indices(counts).reshape(3, -1).T
    volume = _fused(maps, grid, blocks, band)
    rows = volume.hashmap().find(open3d_tensor(blocks, np.int32))[0].numpy()
    distances, weights = (
        volume.attribute(name).numpy()[rows].reshape(*counts, *[BLOCK] * 3).transpose(0, 5, 1, 4, 2, 3)
        for name in ("tsdf", "weight")
    )
    return distances.reshape(grid.shape), weights.reshape(grid.shape)


def fuse_near(maps: Iterable[Depths], points: Float[ndarray, "n 3"], cell: float, band: float) -> Mesh:
    """Mesh the surface around these points, wherever two maps show it."""
    grid = Grid.over(Box.around(points), cell)
    steps = 0.5 * band * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    blocks = np.floor((grid.places(points)[:, None] + steps) / BLOCK).reshape(-1, 3).clip(min=0).astype(np.int64)
    blocks = blocks[np.unique(blocks @ [1, 2**20, 2**40], return_index=True)[1]]
    mesh = _fused(maps, grid, blocks, band).extract_triangle_mesh(weight_threshold=1.5)
    return Mesh(grid.corner + mesh.vertex.positions.numpy(), mesh.triangle.indices.numpy())


def _fused(
    maps: Iterable[Depths], grid: Grid, blocks: Int[ndarray, "blocks 3"], band: float
) -> o3d.t.geometry.VoxelBlockGrid:
    kinds, channels = [o3d.core.float32] * 2, [o3d.core.SizeVector([1])] * 2
    volume = o3d.t.geometry.VoxelBlockGrid(("tsdf", "weight"), kinds, channels, grid.cell, BLOCK, 2 * len(blocks))
    keys, from_grid = open3d_tensor(blocks, np.int32), np.eye(4)
    from_grid[:3] = np.column_stack([grid.axes, grid.corner])
    for view, depths in maps:
        image = o3d.t.geometry.Image(open3d_tensor(np.minimum(depths, _FAR), np.float32))
        # Open3D cuts off a pixel's fraction, so its centres are at +0.5 like ours.
        matrices = open3d_tensor(view.intrinsics, np.float64), open3d_tensor(view.viewmat @ from_grid, np.float64)
        volume.integrate(keys, image, *matrices, depth_scale=1.0, depth_max=2 * _FAR, trunc_voxel_multiplier=band)
    return volume
