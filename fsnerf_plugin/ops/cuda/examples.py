"""A tiny input for each kernel, under its name. A tensor that requires a gradient has that checked as well."""

import math
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from fsnerf_plugin.ops.contracts import Samples, Splats, offsets_from_counts

Example = tuple[Any, ...]


class Dice:
    """Random numbers that leave the run's own alone. `rows` sets the size of an example."""

    def __init__(self, rows: int = 37, seed: int = 0) -> None:
        self.rows, self._generator = rows, torch.Generator().manual_seed(seed)

    def uniform(self, *shape: int) -> Float[Tensor, "..."]:
        return torch.rand(shape, generator=self._generator)

    def normal(self, *shape: int) -> Float[Tensor, "..."]:
        return torch.randn(shape, generator=self._generator)

    def below(self, end: int, *shape: int) -> Int[Tensor, "..."]:
        return torch.randint(end, shape, generator=self._generator)

    def stretches(self) -> Int[Tensor, " rows"]:
        """Choose rising rows out of twice as many, most of which follow the one before."""
        return (1 + (self.uniform(self.rows) < 0.05)).cumsum(0) - 1

    def samples(self, most: int = 5) -> Samples:
        counts = self.below(most + 1, self.rows)
        ray_indices = torch.repeat_interleave(counts)
        t_starts = 3 * self.uniform(len(ray_indices))
        return Samples(ray_indices, t_starts, t_starts + 0.1 * self.uniform(len(t_starts)), offsets_from_counts(counts))


def hash_encode(dice: Dice) -> Example:
    points, tables = 1.2 * dice.uniform(dice.rows, 3) - 0.1, dice.normal(2, 64, 4)
    return points.requires_grad_(), tables.requires_grad_(), torch.tensor([3.0, 170.5])


def l1_and_ssim(dice: Dice) -> Example:
    target = dice.uniform(max(dice.rows // 40, 13), 14, 3)
    return (target + 0.2 * dice.normal(*target.shape)).requires_grad_(), target


def locate(dice: Dice) -> Example:
    return dice.normal(dice.rows, 3), dice.normal(dice.rows, 3), dice.samples()


def activate(dice: Dice) -> Example:
    return (8 * dice.normal(7, dice.rows)).requires_grad_(), dice.normal(dice.rows, 3).requires_grad_(), 0.7


def composite(dice: Dice) -> Example:
    samples = dice.samples(40)
    count = len(samples.t_starts)
    return dice.normal(count).exp().requires_grad_(), dice.uniform(count, 3).requires_grad_(), samples


def screen_rays(dice: Dice) -> Example:
    origins, directions = dice.normal(dice.rows, 3), 4 * dice.normal(dice.rows, 3)
    origins[::7, 1], directions[::5, 2], directions[::11] = math.nan, 0.0, 0.0
    return origins, directions, dice.uniform(dice.rows), 4 * dice.uniform(dice.rows), 3.0


def cull_broken(dice: Dice) -> Example:
    splats = Splats(*(dice.normal(dice.rows, *shape) for shape in ((3,), (4,), (3,), (), (3,), (3, 3))))
    splats.means[::7], splats.quats[::9], splats.scales[::11], splats.sh_rest[::5, 2] = math.nan, 0.0, 1e12, math.inf
    return dice.below(5, dice.rows).int(), 1 + dice.uniform(dice.rows), splats, 50 * torch.eye(3)


def rays_through(dice: Dice) -> Example:
    sizes = torch.tensor([[7, 5], [4, 9]])
    return dice.below(2, dice.rows), dice.below(35, dice.rows), sizes, dice.normal(2, 3, 3)


def look_up_depth(dice: Dice) -> Example:
    layout = torch.tensor([[12, 4, 2], [-1, 1, 1], [0, 3, 4]])
    return dice.below(3, dice.rows), dice.uniform(dice.rows, 2), layout, dice.uniform(21), dice.uniform(21).half()


def jittered_rays(dice: Dice) -> Example:
    return dice.below(9, dice.rows), dice.uniform(dice.rows, 3), dice.below(2, 9), dice.normal(2, 3), dice.normal(9, 7)


def into_frame(dice: Dice) -> Example:
    rays = dice.normal(dice.rows, 3), dice.normal(dice.rows, 3), dice.normal(dice.rows).relu(), dice.uniform(dice.rows)
    return *rays, dice.normal(3), 1.7, (0.1, 0.3, 0.2)


def surfaces_shown(dice: Dice) -> Example:
    rays = locate(dice)
    count = len(rays[2].t_starts)
    return *rays, 30 * dice.uniform(count), 0.1 * dice.uniform(count)


def _stray_points(dice: Dice) -> Float[Tensor, "rows 3"]:
    points = 2 * dice.normal(dice.rows, 3)
    points[::5, 0], points[::7, 1], points[::11, 2], points[::13] = math.nan, math.inf, -math.inf, 0.0
    return points


def in_cells(dice: Dice) -> Example:
    return _stray_points(dice), dice.uniform(60) < 0.5, torch.tensor([3, 4, 5]), -dice.uniform(3), 0.6


def evidence_in_cells(dice: Dice) -> Example:
    return _stray_points(dice), _stray_points(dice)[:, 0], 3, 6


def undo_gains(dice: Dice) -> Example:
    return dice.uniform(dice.rows, 2, 3), dice.normal(3), 1.5 * dice.uniform(dice.rows, 2, 3), 0.6


def color_sums(dice: Dice) -> Example:
    rows = dice.rows
    photo, rgb = (1.3 * dice.uniform(rows, 4)).clamp(max=1), dice.uniform(rows, 3)
    photo[:, :3], photo[::3, 3], rgb[::5, 1] = dice.uniform(rows, 3), 1.0, math.nan
    given = dice.uniform(rows, 1), dice.uniform(rows, 3), dice.below(3, rows), dice.uniform(rows) < 0.9
    return photo, rgb, *given, 3, 2, (0.95, 0.1)


def fit_gains(dice: Dice) -> Example:
    gains = [0.3 * dice.normal(dice.rows, 3) for _ in range(3)]
    return gains[0], 9 * dice.uniform(dice.rows, 7), *gains[1:], 0.3, 5, (0.4, 0.2, 1.0)


def costs_of_depth(dice: Dice) -> Example:
    return 3 * dice.uniform(dice.rows), dice.uniform(dice.rows), dice.samples(), 0.5


def steps_in_depth(dice: Dice) -> Example:
    size = dice.rows // 4 + 2, 11
    depth, solid = 1 + 0.2 * dice.uniform(*size, 1), dice.uniform(*size, 1) < 0.8
    return depth.requires_grad_(), solid, dice.uniform(*size, 3), (1, 0, 2), (0.3, 0.05)


def axes_in_pixels(dice: Dice) -> Example:
    log_scales, centres = dice.normal(dice.rows, 3), 14 * dice.uniform(dice.rows, 2) - 1
    centres[::7] = math.nan
    return log_scales.requires_grad_(), dice.below(9, dice.rows).int(), centres, (9, 12)


def lower_odds(dice: Dice) -> Example:
    return 12 * dice.normal(2 * dice.rows, 1), dice.stretches(), dice.below(3, dice.rows).int(), 0.3


def lazy_adam(dice: Dice) -> Example:
    gradient = dice.normal(dice.rows, 3) * (dice.uniform(dice.rows, 3) < 0.7)
    moments = dice.normal(dice.rows, 3), dice.uniform(dice.rows, 3)
    return dice.normal(dice.rows, 3), gradient, *moments, (0.3, 0.7, 0.8, 0.1, 0.9)


def grid_of_pixels(dice: Dice) -> Example:
    return dice.below(256, dice.rows // 4 + 3, 11, 3).byte(), (2, 1, 3)


def depth_or_far(dice: Dice) -> Example:
    return dice.uniform(dice.rows, 1).requires_grad_(), dice.uniform(dice.rows, 1).requires_grad_(), 0.2, 7.0


def with_borders(dice: Dice) -> Example:
    rows, borders = dice.rows, dice.rows // 4
    rays = dice.normal(rows, 3), dice.normal(rows, 3), dice.below(9, rows), dice.uniform(rows, 4)
    made_up = dice.below(9, borders), *(dice.normal(borders, 3) for _ in range(3))
    return *rays, dice.uniform(rows), dice.uniform(rows), made_up, (0.8, 0.3)


def intervals_between(dice: Dice) -> Example:
    is_end = dice.uniform(dice.rows) < 0.7
    is_end[:1] = False
    return dice.uniform(dice.rows), is_end, int(is_end.sum())


def add_view(dice: Dice) -> Example:
    radii, gradients = dice.below(4, dice.rows).int(), dice.normal(dice.rows, 2)
    gradients[radii == 0] = math.nan
    centres = 14 * dice.uniform(dice.rows, 2) - 2
    centres[radii == 0] = math.nan
    images = dice.uniform(7, 9, 3), dice.uniform(7, 9, 1) < 0.8
    return dice.uniform(2 * dice.rows, 7), dice.stretches(), gradients, centres, radii, *images
