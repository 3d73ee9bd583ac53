"""How much each prior counts in a run."""

import torch
from torch import nn


class Strengths(nn.Module):
    """Factors on the priors' flags. They are chosen once, from what the photos gave, and are stored with the run."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.ones((), dtype=torch.float64))

    def choose(self, **values: float) -> None:
        for name, value in values.items():
            self.get_buffer(name).fill_(value)

    def __getitem__(self, name: str) -> float:
        return float(self.get_buffer(name))


def few_view_strength(num_views: int) -> float:
    """Return 1 up to three photos and then less: the more photos there are, the less a prior has to add."""
    return min(1.0, 3 / max(num_views, 1))
