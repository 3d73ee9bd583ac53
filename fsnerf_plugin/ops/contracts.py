"""What both back ends promise. Every op computes in float32, whatever autocast says."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

FEATURES_PER_LEVEL = 4
HASH_PRIMES = (1, 2654435761, 805459861)
SSIM_WINDOW = 11
SSIM_SIGMA = 1.5
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2
NEAR_PLANE = 0.01
BLUR = 0.3
# Past this, a sample is opaque to float32. Clamping keeps an infinite density out of the sums.
MAX_OPTICAL_DEPTH = 80.0
MAX_LOG_DENSITY = 12.0
# A picture's ray stops with less than this share of its light left.
MIN_LIGHT = 2e-3

Formula = TypeVar("Formula", bound=Callable[..., Any])


class Samples(NamedTuple):
    """Intervals along rays, packed: ray r owns the rows from offsets[r] up to offsets[r + 1], front to back."""

    ray_indices: Int[Tensor, " samples"]
    t_starts: Float[Tensor, " samples"]
    t_ends: Float[Tensor, " samples"]
    offsets: Int[Tensor, " rays_plus_1"]

    @property
    def num_rays(self) -> int:
        return len(self.offsets) - 1

    def midpoints(self) -> Float[Tensor, " samples"]:
        return (self.t_starts + self.t_ends) * 0.5


def offsets_from_counts(counts: Int[Tensor, " rays"]) -> Int[Tensor, " rays_plus_1"]:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


class Composite(NamedTuple):
    """Weighted sums along each ray: no background is added, and depth is not divided by accumulation."""

    rgb: Float[Tensor, "rays 3"]
    depth: Float[Tensor, " rays"]
    accumulation: Float[Tensor, " rays"]
    weights: Float[Tensor, " samples"]


class Sums(NamedTuple):
    """A `Composite` without what each sample gave."""

    rgb: Float[Tensor, "rays 3"]
    depth: Float[Tensor, " rays"]
    accumulation: Float[Tensor, " rays"]


class Field(NamedTuple):
    """A hash grid, and the two layers that `plain.decode` puts its features through."""

    tables: Float[Tensor, "levels entries 4"]
    resolutions: Float[Tensor, " levels"]
    hidden_weight: Float[Tensor, "width levels*4"]
    hidden_bias: Float[Tensor, " width"]
    head_weight: Float[Tensor, "7 width"]
    head_bias: Float[Tensor, " 7"]
    view_dependence: float


class Splats(NamedTuple):
    """Gaussians as a renderer takes them: scales and opacities activated, quaternions wxyz of any length."""

    means: Float[Tensor, "n 3"]
    quats: Float[Tensor, "n 4"]
    scales: Float[Tensor, "n 3"]
    opacities: Float[Tensor, " n"]
    sh_base: Float[Tensor, "n 3"]
    sh_rest: Float[Tensor, "n bases 3"]


class Pinhole(NamedTuple):
    """A camera in OpenCV axes, with pixel centres at +0.5. `viewmat` is a rigid map from world to camera."""

    viewmat: Float[Tensor, "4 4"]
    intrinsics: Float[Tensor, "3 3"]
    width: int
    height: int
    blur: float = BLUR
    """The variance, in pixels squared, that is added to each splat on the screen."""


class Raster(NamedTuple):
    """A picture of splats. `depth` is the weighted sum of camera z. Rows of `means2d` with radius 0 mean nothing."""

    rgb: Float[Tensor, "h w 3"]
    depth: Float[Tensor, "h w 1"]
    accumulation: Float[Tensor, "h w 1"]
    means2d: Float[Tensor, "1 n 2"]
    radii: Int[Tensor, " n"]


def check_tables(tables: Float[Tensor, "levels entries 4"], resolutions: Float[Tensor, " levels"]) -> None:
    levels, entries, width = tables.shape
    if entries.bit_count() != 1 or width != FEATURES_PER_LEVEL or resolutions.shape != (levels,):
        raise ValueError(f"hash tables must be levels x 2^k x 4, with a resolution a level; got {tuple(tables.shape)}")


def check_images(image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> None:
    if image.shape != target.shape or image.shape[2:] != (3,):
        raise ValueError(f"SSIM needs two images of one shape h x w x 3; got {image.shape} and {target.shape}")


class Backend(Protocol):
    def march(
        self,
        origins: Float[Tensor, "rays 3"],
        directions: Float[Tensor, "rays 3"],
        nears: Float[Tensor, " rays"],
        fars: Float[Tensor, " rays"],
        occupied: Bool[Tensor, "levels res res res"],
        step_size: float,
        cone_angle: float,
    ) -> Samples:
        """Intervals of length max(step_size, t * cone_angle) whose midpoints lie in occupied cells.

        Level i of the grid spans [-2^i, 2^i]^3, and the finest level that holds a point decides. Rays that are not
        finite or have no direction get no samples. Not differentiable.
        """

    def locate(
        self, origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples
    ) -> Float[Tensor, "samples 3"]:
        """The samples' midpoints, contracted into the unit cube. Differentiable in origins and directions."""

    def hash_encode(
        self,
        points: Float[Tensor, "n 3"],
        tables: Float[Tensor, "levels entries 4"],
        resolutions: Float[Tensor, " levels"],
    ) -> Float[Tensor, "n levels*4"]:
        """Trilinear hashed features of points in the unit cube. Differentiable in points and tables."""

    def decode(
        self, features: Float[Tensor, "n levels*4"], directions: Float[Tensor, "n 3"], field: Field
    ) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
        """Density and colour. Differentiable in the features, the directions and the field's layers."""

    def composite(
        self, densities: Float[Tensor, " samples"], colors: Float[Tensor, "samples 3"], samples: Samples
    ) -> Composite:
        """Volume rendering. Every output is differentiable in densities and colours."""

    def draw(
        self, origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples, field: Field
    ) -> Sums:
        """Locate, encode, decode and composite, leaving out what lies behind `MIN_LIGHT`. Not differentiable."""

    def rasterize(
        self, splats: Splats, camera: Pinhole, background: Float[Tensor, " 3"], antialiased: bool, absgrad: bool
    ) -> Raster:
        """gsplat 1.4.0's `rasterization`, differentiable in the splats and the view matrix.

        With `absgrad`, backward leaves the summed absolute per-pixel gradients in `means2d.absgrad`.
        """

    def l1_and_ssim(self, image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> Float[Tensor, " 2"]:
        """Mean absolute error, and mean SSIM over the windows that lie inside the image. Differentiable in `image`."""

    def checksums(self, tensors: Sequence[Float[Tensor, "..."]]) -> list[Float[Tensor, ""]]:
        """A number for each tensor, which is not finite if any of its entries is not."""

    def fused(self, formula: Formula) -> Formula:
        """The quickest way to compute a function that `ops.fusable` marks."""
