"""What goes into geometry estimation, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8
from numpy import ndarray


@dataclass(frozen=True, eq=False)
class View:
    """A training photo and its pinhole camera, in OpenCV axes with pixel centres at +0.5."""

    rgb: UInt8[ndarray, "h w 3"]
    alpha: UInt8[ndarray, "h w"] | None
    mask: Bool[ndarray, "h w"] | None
    intrinsics: Float[ndarray, "3 3"]
    viewmat: Float[ndarray, "4 4"]
    depth_bounds: tuple[float, float] | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.rgb.shape[1], self.rgb.shape[0]

    @property
    def focal(self) -> float:
        return float(self.intrinsics[0, 0] + self.intrinsics[1, 1]) / 2

    @property
    def position(self) -> Float[ndarray, "3"]:
        return -self.viewmat[:3, 3] @ self.viewmat[:3, :3]

    @property
    def projection(self) -> Float[ndarray, "4 4"]:
        """The matrix from (x, y, z, 1) in the world to (column z, row z, z, 1)."""
        return np.vstack([self.intrinsics @ self.viewmat[:3], [0, 0, 0, 1]])

    def solid(self) -> Bool[ndarray, "h w"]:
        """Return the mask of the pixels that show a surface and are to be used."""
        solid = np.ones(self.rgb.shape[:2], bool) if self.alpha is None else self.alpha > 127
        return solid if self.mask is None else solid & self.mask

    def shrunk(self, factor: float) -> "View":
        size = max(1, round(self.size[0] / factor)), max(1, round(self.size[1] / factor))
        return self if factor <= 1 else self.resized(size)

    def resized(self, size: tuple[int, int]) -> "View":
        if size == self.size:
            return self
        return replace(
            self,
            rgb=cv2.resize(self.rgb, size, interpolation=cv2.INTER_AREA),
            alpha=None if self.alpha is None else cv2.resize(self.alpha, size, interpolation=cv2.INTER_AREA),
            mask=None if self.mask is None else cv2.resize(self.mask * 1.0, size, interpolation=cv2.INTER_AREA) > 0.999,
            intrinsics=np.diag([size[0] / self.size[0], size[1] / self.size[1], 1]) @ self.intrinsics,
        )

    def with_at_most(self, pixels: float) -> "View":
        return self.shrunk(np.sqrt(np.prod(self.size) / pixels))

    def divided_by(self, gains: Float[ndarray, "3"]) -> "View":
        return replace(self, rgb=cv2.transform(self.rgb, np.diag(1 / gains)))

    def pixel_centres(self) -> Float[ndarray, "h w 2"]:
        return np.dstack(np.meshgrid(*(np.arange(side) + 0.5 for side in self.size)))

    def unproject(
        self, pixels: Float[ndarray, "*batch 2"], depths: Float[ndarray, "*batch"]
    ) -> Float[ndarray, "*batch 3"]:
        on_plane = (pixels - self.intrinsics[:2, 2]) / self.intrinsics.diagonal()[:2]
        local = np.concatenate([on_plane * depths[..., None], depths[..., None]], axis=-1)
        return local @ self.viewmat[:3, :3] + self.position

    def project(self, points: Float[ndarray, "*batch 3"]) -> "Projection":
        matrix = self.projection[:3]
        scaled = points @ matrix[:, :3].T + matrix[:, 3]
        depths = scaled[..., 2]
        pixels = scaled[..., :2] / np.maximum(depths, 1e-12)[..., None]
        u, v = pixels[..., 0], pixels[..., 1]
        return Projection(pixels, depths, (depths > 0) & (u >= 0) & (u < self.size[0]) & (v >= 0) & (v < self.size[1]))


@dataclass(frozen=True, eq=False)
class Projection:
    pixels: Float[ndarray, "*batch 2"]
    depths: Float[ndarray, "*batch"]
    inside: Bool[ndarray, "*batch"]

    def look_up(self, image: Shaped[ndarray, "h w *channels"]) -> Shaped[ndarray, "..."]:
        """Read the pixel that each point falls in. It means nothing where `inside` is false."""
        columns = np.clip(self.pixels[..., 0], 0, image.shape[1] - 1).astype(np.intp)
        return image[np.clip(self.pixels[..., 1], 0, image.shape[0] - 1).astype(np.intp), columns]


@dataclass(frozen=True, eq=False)
class DepthMap:
    view: View
    """At the size of the map."""
    depths: Float[ndarray, "h w"]
    """Camera z."""
    confirmed: Bool[ndarray, "h w"]
    """Where another photo's depth agrees. The rest is filled in."""

    def positions(self) -> Float[ndarray, "h w 3"]:
        return self.view.unproject(self.view.pixel_centres(), self.depths)


@dataclass(frozen=True, eq=False)
class Points:
    positions: Float[ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3)))
    colors: Float[ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3)))
    spacings: Float[ndarray, "n"] = field(default_factory=lambda: np.zeros(0))
    """How far each point is from its neighbours."""
    views: Int[ndarray, "n"] = field(default_factory=lambda: np.zeros(0, np.int64))
    """The view that each point came from, or one that is near it."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Shaped[ndarray, "rows"]) -> "Points":
        return Points(*(column[rows] for column in vars(self).values()))

    @staticmethod
    def joined(parts: Sequence["Points"]) -> "Points":
        return Points(*map(np.concatenate, zip(*(vars(part).values() for part in [Points(), *parts]))))


@dataclass(frozen=True, eq=False)
class FreeSpace:
    """Cubic cells that are known to be empty."""

    cells: Bool[ndarray, "x y z"] = field(default_factory=lambda: np.zeros((1, 1, 1), bool))
    corner: Float[ndarray, "3"] = field(default_factory=lambda: np.zeros(3))
    cell_size: float = 1.0
    path: Float[ndarray, "n 3"] = field(default_factory=lambda: np.zeros((0, 3)))
    """Points along the way that the cameras took."""

    def holds(self, points: Float[ndarray, "n 3"]) -> Bool[ndarray, "n"]:
        places = (points - self.corner) / self.cell_size
        inside = ((places >= 0) & (places < self.cells.shape)).all(axis=1)
        return inside & self.cells[tuple((places * inside[:, None]).astype(np.intp).T)]

    def beyond(self, view: View, pixels: Float[ndarray, "n 2"], depths: Float[ndarray, "n"]) -> Float[ndarray, "n"]:
        """Move each depth back along its ray until it has left the free space."""
        depths, rows = depths.copy(), np.arange(len(depths))
        while len(rows := rows[self.holds(view.unproject(pixels[rows], depths[rows]))]):
            depths[rows] += self.cell_size / 2
        return depths


@dataclass(frozen=True, eq=False)
class Geometry:
    views: Sequence[View]
    surface: Points
    """On or around what the photos show. Never empty."""
    background: Float[ndarray, "3"]
    borders: Points = field(default_factory=Points)
    """Guesses at what lies just outside the photos."""
    depth_maps: dict[int, DepthMap] = field(default_factory=dict)
    hull: Points | None = None
    """For an object with silhouettes: the cells that it may fill. Everything else is empty."""
    free_space: FreeSpace = field(default_factory=FreeSpace)
    confirmed_share: float | None = None
    """Of the pixels that stereo looked at, if it ran."""
    log_gains: Float[ndarray, "photos 3"] | None = None
    """How each photo was exposed, if stereo could tell. The points and maps have the photos' mean look."""

    def distances(self) -> Float[ndarray, "n"]:
        """Return the distance from each surface point to its camera."""
        cameras = np.stack([view.position for view in self.views])
        return np.linalg.norm(self.surface.positions - cameras[self.surface.views], axis=1)

    def pixel_sizes(self) -> Float[ndarray, "n"]:
        """Return the width of a photo's pixel at each surface point."""
        return self.distances() / np.array([view.focal for view in self.views])[self.surface.views]
