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
