"""Adds Gaussians where screen-space gradients are largest, within a budget, and removes those that have faded."""

import math
from dataclasses import dataclass

import torch
from gsplat.strategy import ops
from jaxtyping import Float, Int
from nerfstudio.engine.optimizers import Optimizers
from torch import Tensor, nn

from fsnerf_plugin.console import warn
from fsnerf_plugin.ops import fusable
from fsnerf_plugin.ops.contracts import Raster
from fsnerf_plugin.scene.devices import merge
from fsnerf_plugin.scene.schedule import Progress
from fsnerf_plugin.splat.gaussians import finite_rows, spatial_order


@fusable
def add_view(
    gradient_norms: Float[Tensor, " n"],
    view_counts: Float[Tensor, " n"],
    radius_sums: Float[Tensor, " n"],
    gradients: Float[Tensor, "n 2"],
    radii: Int[Tensor, " n"],
    half_width: float,
    stride: int,
) -> None:
    visible, (x, y) = radii > 0, gradients.unbind(dim=1)
    gradient_norms.add_(torch.where(visible, (x * x).addcmul_(y, y).sqrt_(), 0.0), alpha=half_width)
    view_counts += visible
    radius_sums.add_(radii, alpha=stride)


class Statistics(nn.Module):
    """Sums for each Gaussian since the last refinement. They are buffers, so that a resumed run has them."""

    gradient_norms: Float[Tensor, " n"]
    view_counts: Float[Tensor, " n"]
    radii: Float[Tensor, " n"]

    def __init__(self) -> None:
        super().__init__()
        for name in ("gradient_norms", "view_counts", "radii"):
            self.register_buffer(name, torch.zeros(0))

    def reset(self, means: Float[Tensor, "n 3"]) -> None:
        self.gradient_norms, self.view_counts, self.radii = (means.new_zeros(len(means)) for _ in range(3))


@dataclass(frozen=True)
class Densification:
    """The strategy. As in gsplat's, its state is kept outside it. Its hooks are `after_backward` and `refine`."""

    refinements: int = 30
    """How often a run prunes and grows."""
    min_steps_between: int = 20
    """A short run refines less often, so that the gradients are means over several views."""
    grow_until: float = 0.8
    """After this share of the run, Gaussians are only pruned."""
    min_gradient: float = 4e-4
    """A Gaussian may grow if the loss changes by this much, on average, as it moves half the image's width."""
    split_radius: float = 4
    """A Gaussian with a larger mean radius, in pixels, is split. A smaller one is cloned."""
    min_opacity: float = 0.01
    """Fainter Gaussians are pruned."""
    fewest_kept: int = 100
    """This many of the most opaque stay however faint they are, since nothing can grow from nothing."""

    def is_due(self, progress: Progress) -> bool:
        return progress.ends_one_of(self.refinements, self.min_steps_between)

    def budget(self, progress: Progress, count: int, limit: int | None) -> int:
        """Let the count rise by an equal factor at each refinement, to reach the limit at the last that adds any."""
        steps_left = self.grow_until * progress.total - progress.step
        refinements_left = math.ceil(steps_left / progress.stretch(self.refinements, self.min_steps_between))
        if refinements_left < 1 or count == 0 or limit is None:
            return 0
        return round(count * (limit / count) ** (1 / refinements_left))

    @torch.no_grad()
    def after_backward(self, sums: Statistics, raster: Raster, stride: int = 1) -> None:
        """Add a view to the sums, if a backward pass went through its screen-space means."""
        gradients = getattr(raster.means2d, "absgrad", None)
        if gradients is None or not raster.means2d.retains_grad:
            return
        half_width = max(raster.rgb.shape[:2]) / 2
        add_view(sums.gradient_norms, sums.view_counts, sums.radii, gradients[0], raster.radii, half_width, stride)

    @torch.no_grad()
    def refine(
        self, sums: Statistics, gaussians: nn.ParameterDict, optimizers: Optimizers, budget: int
    ) -> nn.ParameterDict:
        """Return new parameters, with the optimisers moved over to them. The old ones stay whole for any reader."""
        params, adams = dict(gaussians.items()), optimizers.optimizers
        for statistic in (sums.gradient_norms, sums.view_counts, sums.radii):
            merge(statistic)
        view_counts = sums.view_counts.clamp(min=1)
        state = {"gradient_norms": sums.gradient_norms / view_counts, "radii": sums.radii / view_counts}
        ops.remove(params, adams, state, ~self._survivors(params))

        count = len(params["means"])
        room = max(0, min(budget - count, int((state["gradient_norms"] > self.min_gradient).sum())))
        chosen = torch.zeros_like(state["gradient_norms"], dtype=torch.bool)
        chosen[state["gradient_norms"].topk(room).indices] = True
        state = {"large": chosen & (state["radii"] > self.split_radius)}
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
        sums.reset(params["means"])
        return nn.ParameterDict(params)

    def _survivors(self, params: dict[str, Tensor]) -> Tensor:
        opacities = torch.where(finite_rows(params), params["opacities"][:, 0].sigmoid(), -1.0)
        kept = opacities > self.min_opacity
        if kept.sum() < min(self.fewest_kept, len(kept)):
            warn("nearly all Gaussians have faded. If this goes on, lower --pipeline.model.opacity-decay.")
            kept[opacities.topk(min(self.fewest_kept, len(kept))).indices] = True
        return kept & (opacities >= 0)
