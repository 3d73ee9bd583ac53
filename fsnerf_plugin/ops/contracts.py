"""What both back ends promise. Every op computes in float32, whatever autocast says.

The tests run the examples, each after these lines:

    >>> import torch
    >>> from fsnerf_plugin import ops
    >>> backend = ops.backend_for(torch.zeros(0))
"""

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
# The factors on a training step's opacities come in multiples of this, so that they fill whole vectors.
FACTORS_MULTIPLE = 16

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


class Sampler(NamedTuple):
    """Where rays are sampled: the arguments of `march`, and the transmittance below which a ray ends."""

    occupied: Bool[Tensor, "levels res res res"]
    step_size: float
    cone_angle: float
    cutoff: float


class Traced(NamedTuple):
    samples: Samples
    features: Float[Tensor, "samples levels*4"]


class Splats(NamedTuple):
    """Gaussians as a renderer takes them: scales and opacities activated, quaternions wxyz of any length."""

    means: Float[Tensor, "n 3"]
    quats: Float[Tensor, "n 4"]
    scales: Float[Tensor, "n 3"]
    opacities: Float[Tensor, " n"]
    sh_base: Float[Tensor, "n 3"]
    sh_rest: Float[Tensor, "n bases 3"]

    def rows(self, chosen: Int[Tensor, " kept"] | Bool[Tensor, " n"]) -> "Splats":
        return Splats(*(field[chosen] for field in self))


class Parameters(NamedTuple):
    """Gaussians as they are trained."""

    means: Float[Tensor, "n 3"]
    quats: Float[Tensor, "n 4"]
    log_scales: Float[Tensor, "n 3"]
    logits: Float[Tensor, "n 1"]
    sh_base: Float[Tensor, "n 3"]
    sh_rest: Float[Tensor, "n bases 3"]

    def activated(self) -> Splats:
        return Splats(self.means, self.quats, self.log_scales.exp(), self.logits.view(-1).sigmoid(), *self[4:])


class Pinhole(NamedTuple):
    """A camera in OpenCV axes, with pixel centres at +0.5. `viewmat` is a rigid map from world to camera."""

    viewmat: Float[Tensor, "4 4"]
    intrinsics: Float[Tensor, "3 3"]
    width: int
    height: int
    blur: float = BLUR
    """The variance, in pixels squared, that is added to each splat on the screen."""
    tolerance: float = 0.0
    """To save time, a back end may skip a splat where its alpha, or twice the transmittance, is below this."""

    def to(self, device: torch.device | str) -> "Pinhole":
        return self._replace(viewmat=self.viewmat.to(device), intrinsics=self.intrinsics.to(device))


class Raster(NamedTuple):
    """A picture of splats. `depth` is the weighted sum of camera z. Rows of `means2d` with radius 0 mean nothing."""

    rgb: Float[Tensor, "h w 3"]
    depth: Float[Tensor, "h w 1"]
    accumulation: Float[Tensor, "h w 1"]
    means2d: Float[Tensor, "1 n 2"]
    radii: Int[Tensor, " n"]


class TrainingRaster(NamedTuple):
    """A `Raster` whose `means2d` and `radii` are those of `rows`, which rise and include every Gaussian in view."""

    rgb: Float[Tensor, "h w 3"]
    depth: Float[Tensor, "h w 1"]
    accumulation: Float[Tensor, "h w 1"]
    means2d: Float[Tensor, "1 rows 2"]
    radii: Int[Tensor, " rows"]
    rows: Int[Tensor, " rows"]
    size: Float[Tensor, ""]
    """The size prior: the sum of the Gaussians' axes in pixels, per pixel."""


def check_tables(tables: Float[Tensor, "levels entries 4"], resolutions: Float[Tensor, " levels"]) -> None:
    levels, entries, width = tables.shape
    if entries.bit_count() != 1 or width != FEATURES_PER_LEVEL or resolutions.shape != (levels,):
        raise ValueError(f"hash tables must be levels x 2^k x 4, with a resolution a level; got {tuple(tables.shape)}")


def check_images(image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> None:
    if image.shape != target.shape or image.shape[2:] != (3,):
        raise ValueError(f"SSIM needs two images of one shape h x w x 3; got {image.shape} and {target.shape}")


class Backend(Protocol):
    """The ops of one kind of device, as `ops.backend_for` returns them."""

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
        """Step along each ray, and keep the intervals whose midpoints lie in occupied cells. Not differentiable.

            t_end = t_start + max(step_size, t_start * cone_angle)

        Level i of the grid spans [-2^i, 2^i]^3, and the finest level that holds a point decides. Rays that are not
        finite or have no direction get no samples.

        >>> origins, directions = torch.tensor([[0.5, 0.5, -2.0]]), torch.tensor([[0.0, 0.0, 1.0]])
        >>> occupied = torch.ones(1, 2, 2, 2, dtype=torch.bool)
        >>> backend.march(origins, directions, torch.zeros(1), torch.tensor([9.0]), occupied, 0.5, 0.0).t_starts
        tensor([1.0000, 1.5000, 2.0000, 2.5000])
        """

    def locate(
        self, origins: Float[Tensor, "rays 3"], directions: Float[Tensor, "rays 3"], samples: Samples
    ) -> Float[Tensor, "samples 3"]:
        """Return the samples' midpoints, contracted into the unit cube. Differentiable in origins and directions.

            x = origin + direction * (t_start + t_end) / 2
            r = max(|x_1|, |x_2|, |x_3|, 1)
            point = 1/2 + (2 - 1/r) * x / (4 r)

        This is Mip-NeRF 360's contraction, in the maximum norm.

        >>> t = torch.tensor([0.0, 1.0, 3.0])
        >>> samples = ops.Samples(torch.tensor([0, 0]), t[:-1], t[1:], offsets=torch.tensor([0, 2]))
        >>> backend.locate(torch.zeros(1, 3), torch.tensor([[1.0, 0.0, 0.0]]), samples)
        tensor([[0.6250, 0.5000, 0.5000],
                [0.8750, 0.5000, 0.5000]])
        """

    def hash_encode(
        self,
        points: Float[Tensor, "n 3"],
        tables: Float[Tensor, "levels entries 4"],
        resolutions: Float[Tensor, " levels"],
    ) -> Float[Tensor, "n levels*4"]:
        """Encode points in the unit cube with Instant-NGP's hash grid. Differentiable in points and tables.

        For each level, with x = point * resolution, the sum runs over the eight whole-number corners c around x:

            features = sum_c table[hash(c) mod entries] * prod_k (1 - |x_k - c_k|)
            hash(c) = c_1 xor (2654435761 c_2) xor (805459861 c_3)

        >>> tables = torch.arange(32.0).view(1, 8, 4)
        >>> backend.hash_encode(torch.tensor([[0.25, 0.0, 0.0]]), tables, torch.tensor([2.0]))  # between rows 0 and 1
        tensor([[2., 3., 4., 5.]])
        """

    def decode(
        self, features: Float[Tensor, "n levels*4"], directions: Float[Tensor, "n 3"], field: Field
    ) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
        """Compute density and view-dependent colour. Differentiable in features, directions and the field's layers.

            (s, c, v) = head(relu(hidden(features))), of 1, 3 and 3 numbers
            density = exp(min(s, MAX_LOG_DENSITY))
            colour = sigmoid(c + view_dependence * dot(v, direction))

        >>> hidden, head = (torch.zeros(8, 4), torch.zeros(8)), (torch.zeros(7, 8), torch.eye(7)[6])  # v is +z
        >>> field = ops.Field(torch.zeros(1, 8, 4), torch.ones(1), *hidden, *head, view_dependence=1.0)
        >>> densities, colors = backend.decode(torch.zeros(2, 4), torch.tensor([[0.0, 0, 1], [0.0, 0, -1]]), field)
        >>> densities, colors[:, 0]
        (tensor([1., 1.]), tensor([0.7311, 0.2689]))
        """

    def composite(
        self, densities: Float[Tensor, " samples"], colors: Float[Tensor, "samples 3"], samples: Samples
    ) -> Composite:
        """Volume-render the samples along each ray. Every output is differentiable in densities and colours.

            alpha_i = 1 - exp(-density_i * (t_end_i - t_start_i))
            weight_i = alpha_i * prod_{j < i} (1 - alpha_j)
            (rgb, depth, accumulation) = sum_i weight_i * (colour_i, (t_start_i + t_end_i) / 2, 1)

        >>> t = torch.tensor([0.0, 1.0, 2.0])
        >>> samples = ops.Samples(torch.tensor([0, 0]), t[:-1], t[1:], offsets=torch.tensor([0, 2]))
        >>> half_opaque, red_then_green = torch.tensor([2.0, 2.0]).log(), torch.eye(3)[:2]
        >>> ray = backend.composite(half_opaque, red_then_green, samples)
        >>> ray.rgb, ray.depth, ray.accumulation
        (tensor([[0.5000, 0.2500, 0.0000]]), tensor([0.6250]), tensor([0.7500]))
        """

    def trace(
        self,
        origins: Float[Tensor, "rays 3"],
        directions: Float[Tensor, "rays 3"],
        nears: Float[Tensor, " rays"],
        fars: Float[Tensor, " rays"],
        sampler: Sampler,
        field: Field,
    ) -> Traced:
        """Find the samples that show, and encode them. The features are differentiable in the rays and the tables.

            features = hash_encode(locate(samples))

        The samples are those of `march` that a transmittance of at least `cutoff` reaches. Where steps lengthen, a
        back end may place them up to half a step from where `march` does.

        >>> layers = torch.zeros(8, 4), torch.zeros(8), torch.zeros(7, 8), torch.zeros(7)  # grey fog of density 1
        >>> field = ops.Field(torch.zeros(1, 8, 4), torch.ones(1), *layers, view_dependence=0.0)
        >>> ray = torch.tensor([[0.5, 0.5, -2.0]]), torch.tensor([[0.0, 0.0, 1.0]]), torch.zeros(1), torch.tensor([9.0])
        >>> sampler = ops.Sampler(torch.ones(1, 2, 2, 2, dtype=torch.bool), 0.5, 0.0, cutoff=0.5)
        >>> backend.trace(*ray, sampler, field).samples.t_starts
        tensor([1.0000, 1.5000])
        """

    def draw(
        self,
        origins: Float[Tensor, "rays 3"],
        directions: Float[Tensor, "rays 3"],
        nears: Float[Tensor, " rays"],
        fars: Float[Tensor, " rays"],
        sampler: Sampler,
        field: Field,
    ) -> Sums:
        """Composite the samples of `trace`, for pictures. Not differentiable.

        >>> layers = torch.zeros(8, 4), torch.zeros(8), torch.zeros(7, 8), torch.zeros(7)  # grey fog of density 1
        >>> field = ops.Field(torch.zeros(1, 8, 4), torch.ones(1), *layers, view_dependence=0.0)
        >>> ray = torch.tensor([[0.5, 0.5, -2.0]]), torch.tensor([[0.0, 0.0, 1.0]]), torch.zeros(1), torch.tensor([9.0])
        >>> sampler = ops.Sampler(torch.ones(1, 2, 2, 2, dtype=torch.bool), 0.5, 0.0, cutoff=0.01)
        >>> backend.draw(*ray, sampler, field).accumulation.round(decimals=2)  # 1 - 1/e^2
        tensor([0.8600])
        """

    def rasterize(
        self, splats: Splats, camera: Pinhole, background: Float[Tensor, " 3"], antialiased: bool, absgrad: bool
    ) -> Raster:
        """Draw splats as gsplat 1.4.0's `rasterization` does. Differentiable in the splats and the view matrix.

        At a pixel p, over the Gaussians from near to far, with m_i and S_i their projected means and covariances:

            alpha_i = min(opacity_i * exp(-(p - m_i)^T (S_i + blur I)^-1 (p - m_i) / 2), 0.999)
            weight_i = alpha_i * prod_{j < i} (1 - alpha_j)
            colour_i = max(harmonics_i(direction from the camera) + 1/2, 0)
            rgb = sum_i weight_i * colour_i + (1 - sum_i weight_i) * background

        An alpha below 1/255 is skipped. `antialiased` multiplies opacity_i by sqrt(det S_i / det(S_i + blur I)).
        With `absgrad`, backward leaves the summed absolute per-pixel gradients in `means2d.absgrad`.

        >>> ahead, unturned = torch.tensor([[0.0, 0.0, 2.0]]), torch.tensor([[1.0, 0.0, 0.0, 0.0]])
        >>> grey = torch.zeros(1, 3), torch.zeros(1, 0, 3)
        >>> splats = ops.Splats(ahead, unturned, torch.full((1, 3), 0.1), torch.tensor([0.8]), *grey)
        >>> camera = ops.Pinhole(torch.eye(4), torch.tensor([[9.0, 0, 4.5], [0, 9.0, 4.5], [0, 0, 1]]), 9, 9)
        >>> raster = backend.rasterize(splats, camera, torch.ones(3), antialiased=False, absgrad=False)
        >>> raster.rgb[4, 4], raster.depth[4, 4], raster.accumulation[4, 4]
        (tensor([0.6000, 0.6000, 0.6000]), tensor([1.6000]), tensor([0.8000]))
        """

    def rasterize_parameters(
        self,
        parameters: Parameters,
        factors: Float[Tensor, " period"],
        camera: Pinhole,
        background: Float[Tensor, " 3"],
        antialiased: bool,
        absgrad: bool,
    ) -> TrainingRaster:
        """Draw a training step, at a cost that follows what is in view. The parameters' gradients may be sparse.

        This is `rasterize`, of scales exp(log_scales_i) and opacities sigmoid(logit_i) * factors[i mod period].

            size = sum_i radius_i * sum_k scale_ik / (3 * max_k scale_ik * width * height)

        That sum is over the Gaussians centred in the picture whose radius is above 2. Its gradient holds each radius
        and longest scale fixed, so that it shortens every axis in proportion to its length on the screen.

        >>> shape = torch.tensor([[0.0, 0, 2]]), torch.eye(4)[:1], torch.full((1, 3), 0.1).log()
        >>> half_opaque = ops.Parameters(*shape, torch.zeros(1, 1), torch.zeros(1, 3), torch.zeros(1, 0, 3))
        >>> camera = ops.Pinhole(torch.eye(4), torch.tensor([[9.0, 0, 4.5], [0, 9.0, 4.5], [0, 0, 1]]), 9, 9)
        >>> factors = torch.full((16,), 1.5)
        >>> raster = backend.rasterize_parameters(half_opaque, factors, camera, torch.ones(3), False, False)
        >>> raster.accumulation[4, 4], raster.rows, raster.radii, 81 * raster.size
        (tensor([0.7500]), tensor([0]), tensor([3], dtype=torch.int32), tensor(3.))
        """

    def blend_weights(
        self, splats: Splats, camera: Pinhole, antialiased: bool, values: Float[Tensor, "h w"]
    ) -> Float[Tensor, " n"]:
        """Sum `values` over the pixels for each Gaussian, by its weight_i in `rasterize`. Not differentiable.

        >>> shape = torch.tensor([[0.0, 0, 2], [0, 0, 3]]), torch.eye(4)[:2], torch.full((2, 3), 0.1)
        >>> splats = ops.Splats(*shape, torch.tensor([0.2, 0.5]), torch.zeros(2, 3), torch.zeros(2, 0, 3))
        >>> camera = ops.Pinhole(torch.eye(4), torch.tensor([[9.0, 0, 0.5], [0, 9.0, 0.5], [0, 0, 1]]), 1, 1)
        >>> backend.blend_weights(splats, camera, False, torch.ones(1, 1))
        tensor([0.2000, 0.4000])
        """

    def surface_depth(
        self, splats: Splats, camera: Pinhole, antialiased: bool, threshold: float
    ) -> Float[Tensor, "h w"]:
        """Find the camera z at which each pixel's opacity passes `threshold`, or infinity. Not differentiable.

        That is where the pixel's ray is deepest inside the Gaussian that takes it past, so a slanted Gaussian gives
        a slanted surface.

        >>> shape = torch.tensor([[0.0, 0, 2], [0, 0, 3]]), torch.eye(4)[:2], torch.full((2, 3), 0.1)
        >>> splats = ops.Splats(*shape, torch.tensor([0.2, 0.5]), torch.zeros(2, 3), torch.zeros(2, 0, 3))
        >>> camera = ops.Pinhole(torch.eye(4), torch.tensor([[9.0, 0, 0.5], [0, 9.0, 0.5], [0, 0, 1]]), 1, 1)
        >>> [round(backend.surface_depth(splats, camera, False, threshold).item(), 3) for threshold in (0.1, 0.5, 0.9)]
        [2.0, 3.0, inf]
        """

    def l1_and_ssim(self, image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> Float[Tensor, " 2"]:
        """Return mean absolute error, and mean SSIM over the windows inside the image. Differentiable in `image`.

        With each channel's means m, variances v and covariance v_xy under a Gaussian window (Wang et al. 2004):

            SSIM = (2 m_x m_y + C1) (2 v_xy + C2) / ((m_x^2 + m_y^2 + C1) (v_x + v_y + C2))

        >>> backend.l1_and_ssim(torch.full((16, 16, 3), 0.25), torch.full((16, 16, 3), 0.5)).round(decimals=2)
        tensor([0.2500, 0.8000])
        """

    def checksums(self, tensors: Sequence[Float[Tensor, "..."]]) -> list[Float[Tensor, ""]]:
        """Return a number for each tensor, which is not finite if any of its entries is not.

        >>> torch.stack(backend.checksums([torch.ones(2), torch.tensor([1.0, torch.nan])])).isfinite()
        tensor([ True, False])
        """

    def fused(self, formula: Formula) -> Formula:
        """Return the quickest form of a function that `ops.fusable` marks: its twin, or else the function itself.

        >>> backend.fused(torch.relu)(torch.tensor([-1.0, 2.0]))
        tensor([0., 2.])
        """
