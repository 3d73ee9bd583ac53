"""Adds Gaussians where screen-space gradients are largest, within a budget, and removes those that have faded."""

import torch
from gsplat.strategy import ops
from jaxtyping import Float, Int
from nerfstudio.engine.optimizers import Optimizers
from torch import Tensor, nn

from fsnerf_plugin.console import warn
from fsnerf_plugin.ops import fusable
from fsnerf_plugin.ops.contracts import Raster
from fsnerf_plugin.scene.devices import merge
from fsnerf_plugin.splat.gaussians import finite_rows, spatial_order

MIN_OPACITY = 0.01
# Of the loss, per width of the image that a Gaussian moves.
MIN_GRADIENT = 4e-4
SPLIT_RADIUS_IN_PIXELS = 4
_FEWEST_KEPT = 100


@fusable
def add_sighting(
    gradient_norms: Float[Tensor, " n"],
    sightings: Float[Tensor, " n"],
    radius_sums: Float[Tensor, " n"],
    gradients: Float[Tensor, "n 2"],
    radii: Int[Tensor, " n"],
    half_width: float,
    stride: int,
) -> None:
    visible, (x, y) = radii > 0, gradients.unbind(dim=1)
    gradient_norms.add_(torch.where(visible, (x * x).addcmul_(y, y).sqrt_(), 0.0), alpha=half_width)
    sightings += visible
    radius_sums.add_(radii, alpha=stride)


class Densifier(nn.Module):
    """Its statistics are buffers, so that a resumed run carries on with them."""

    gradient_norms: Float[Tensor, " n"]
    sightings: Float[Tensor, " n"]
    radii: Float[Tensor, " n"]

    def __init__(self) -> None:
        super().__init__()
        for name in ("gradient_norms", "sightings", "radii"):
            self.register_buffer(name, torch.zeros(0))

    def reset(self, means: Float[Tensor, "n 3"]) -> None:
        self.gradient_norms, self.sightings, self.radii = (means.new_zeros(len(means)) for _ in range(3))

    @torch.no_grad()
    def record(self, raster: Raster, stride: int = 1) -> None:
        """Does nothing unless a backward pass went through the screen-space means."""
        gradients = getattr(raster.means2d, "absgrad", None)
        if gradients is None or not raster.means2d.retains_grad:
            return
        half_width = max(raster.rgb.shape[:2]) / 2
        add_sighting(self.gradient_norms, self.sightings, self.radii, gradients[0], raster.radii, half_width, stride)

    @torch.no_grad()
    def refine(self, gaussians: nn.ParameterDict, optimizers: Optimizers, budget: int) -> nn.ParameterDict:
        """New parameters, with the optimisers moved over to them. The old ones stay whole for whoever is reading."""
        params, adams = dict(gaussians.items()), optimizers.optimizers
        for statistic in (self.gradient_norms, self.sightings, self.radii):
            merge(statistic)
        sightings = self.sightings.clamp(min=1)
        state = {"gradient_norms": self.gradient_norms / sightings, "radii": self.radii / sightings}
        ops.remove(params, adams, state, ~self._survivors(params))

        count = len(params["means"])
        room = max(0, min(budget - count, int((state["gradient_norms"] > MIN_GRADIENT).sum())))
        chosen = torch.zeros_like(state["gradient_norms"], dtype=torch.bool)
        chosen[state["gradient_norms"].topk(room).indices] = True
        state = {"large": chosen & (state["radii"] > SPLIT_RADIUS_IN_PIXELS)}
        if room:
            ops.duplicate(params, adams, state, chosen & ~state["large"])
            ops.split(params, adams, {}, state["large"])
            order = spatial_order(params["means"])
            for name, parameter in params.items():
                moments = adams[name].state[parameter].values()
                for rows in (parameter, *(moment for moment in moments if moment.dim())):
                    rows.data = rows.index_select(0, order)

        for name, parameter in params.items():
            optimizers.parameters[name] = [parameter]
        self.reset(params["means"])
        return nn.ParameterDict(params)

    def _survivors(self, params: dict[str, Tensor]) -> Tensor:
        """Never none: the most opaque stay however faint they are, since nothing can grow from nothing."""
        opacities = torch.where(finite_rows(params), params["opacities"][:, 0].sigmoid(), -1.0)
        kept = opacities > MIN_OPACITY
        if kept.sum() < min(_FEWEST_KEPT, len(kept)):
            warn("nearly all Gaussians have faded. If this goes on, lower --pipeline.model.opacity-decay.")
            kept[opacities.topk(min(_FEWEST_KEPT, len(kept))).indices] = True
        return kept & (opacities >= 0)
