"""Density and colour at points: a multiresolution hash grid (Mueller et al. 2022) and a small network."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from fsnerf_plugin import ops
from fsnerf_plugin.ops.contracts import FEATURES_PER_LEVEL, Field

COARSEST_RESOLUTION = 32
START_DENSITY = 5.0


class HashField(nn.Module):
    resolutions: Float[Tensor, " levels"]
    level_gains: Float[Tensor, " levels"]
    """1 for a level that is open, 0 for one that frequency masking still hides."""
    view_dependence: Float[Tensor, ""]

    def __init__(self, levels: int, log2_table_size: int, hidden_width: int, view_dependence: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("view_dependence", torch.tensor(view_dependence))
        self.tables = nn.Parameter(torch.empty(levels, 2**log2_table_size, FEATURES_PER_LEVEL).uniform_(-1e-4, 1e-4))
        self.hidden = nn.Linear(levels * FEATURES_PER_LEVEL, hidden_width)
        self.head = nn.Linear(hidden_width, 1 + 3 + 3)
        with torch.no_grad():
            self.head.bias.zero_()[0] = math.log(START_DENSITY)
        self.register_buffer("resolutions", torch.zeros(levels))
        self.register_buffer("level_gains", torch.ones(levels))
        self.set_finest_resolution(2048)
        self._opened: float | None = None

    def set_finest_resolution(self, finest: float) -> None:
        exponents = torch.linspace(math.log(COARSEST_RESOLUTION), math.log(finest), len(self.resolutions))
        self.resolutions.copy_(exponents.exp().round())

    def open_levels(self, share: float) -> None:
        """Set the frequency mask: the coarsest level is always open, and the others fade in one after another."""
        if share != self._opened:
            levels, self._opened = torch.arange(len(self.level_gains), device=self.level_gains.device), share
            self.level_gains.copy_((share * (len(levels) - 1) + 1 - levels).clamp(0, 1))

    def forward(
        self, features: Float[Tensor, "n levels*4"], directions: Float[Tensor, "n 3"]
    ) -> tuple[Float[Tensor, " n"], Float[Tensor, "n 3"]]:
        """Return density and colour from the grid's features. Even empty results depend on the weights."""
        return ops.backend_for(features).decode(features, directions, self.weights())

    def weights(self) -> Field:
        gated = self.hidden.weight * self.level_gains.repeat_interleave(FEATURES_PER_LEVEL)
        layers = gated, self.hidden.bias, self.head.weight, self.head.bias
        return Field(self.tables, self.resolutions, *layers, float(self.view_dependence))
