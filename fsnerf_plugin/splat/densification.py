"""Moves Gaussians from where they add least to where the picture is worst, within a budget."""

import math
from dataclasses import dataclass

import torch
from gsplat.utils import normalized_quat_to_rotmat
from jaxtyping import Bool, Float, Int
from nerfstudio.engine.optimizers import Optimizers
from torch import Tensor, nn

from fsnerf_plugin.console import warn
from fsnerf_plugin.scene.schedule import Progress
from fsnerf_plugin.splat.gaussians import finite_rows, spatial_order
from fsnerf_plugin.splat.statistics import Summary


@dataclass(frozen=True)
class Densification:
    """The strategy. As in gsplat's, its state is kept outside it: `Statistics` gathers what `refine` goes by."""

    refinements: int = 30
    """How often a run prunes and splits."""
    min_steps_between: int = 20
    """A short run refines less often, so that the gradients are means over several views."""
    full_at: float = 0.75
    """By this share of the run, the count has reached its limit. From then on, a split needs a freed place."""
    grow_until: float = 0.8
    """After this share of the run, Gaussians are only pruned."""
    min_gradient: float = 4e-4
    """A Gaussian may split if its mean gradient is above this."""
    most_freed: float = 0.1
    """The share of the Gaussians that may give up their places at once, to others that should split."""
    min_views: int = 3
    """One that was in view less often than this is not freed."""
    child_offset: float = 1.35
    """A split puts a child this many standard deviations each way along the longest axis."""
    child_length: float = 0.55
    """The factor on that axis."""
    child_width: float = 0.89
    """The factor on the other two."""
    child_opacity: float = 0.8
    """The factor on the opacity."""
    min_opacity: float = 0.01
    """Fainter Gaussians are pruned."""
    fewest_kept: int = 100
    """This many of the most opaque stay however faint they are, since nothing can grow from nothing."""

    def is_due(self, progress: Progress) -> bool:
        return progress.ends_one_of(self.refinements, self.min_steps_between)

    def budget(self, progress: Progress, count: int, limit: int | None) -> int:
        """Let the count rise by an equal factor at each refinement, up to the limit. With 0, nothing is split."""
        if progress.fraction >= self.grow_until or count == 0 or limit is None:
            return 0
        steps_left = self.full_at * progress.total - progress.step
        refinements_left = math.ceil(steps_left / progress.stretch(self.refinements, self.min_steps_between))
        return round(count * (limit / count) ** (1 / max(refinements_left, 1)))

    @torch.no_grad()
    def refine(
        self, summary: Summary, gaussians: nn.ParameterDict, optimizers: Optimizers, budget: int
    ) -> nn.ParameterDict:
        """Return new parameters, with the optimisers moved over to them. The old ones stay whole for any reader."""
        params = dict(gaussians.items())
        kept, parents = self._choose(summary, self._survivors(params), budget)
        if budget <= 0 and kept.all():
            return gaussians
        kept[parents] = False
        old, children = kept.nonzero()[:, 0], self._children({name: rows[parents] for name, rows in params.items()})
        order = spatial_order(torch.cat([params["means"].index_select(0, old), children["means"]]))
        sources, born = torch.cat([old, parents, parents])[order], (order >= len(old)).nonzero()[:, 0]
        for name, parameter in params.items():
            values, adam = parameter.index_select(0, sources), optimizers.optimizers[name]
            if name in children:
                values[born] = children[name][order[born] - len(old)]
            new = params[name] = nn.Parameter(values, parameter.requires_grad)
            adam.state[new] = {
                key: moment.index_select(0, sources).index_fill_(0, born, 0) if moment.dim() else moment
                for key, moment in adam.state.pop(parameter, {}).items()
            }
            adam.param_groups[0]["params"], optimizers.parameters[name] = [new], [new]
        return nn.ParameterDict(params)

    def _survivors(self, params: dict[str, Float[Tensor, "n ..."]]) -> Bool[Tensor, " n"]:
        opacities = torch.where(finite_rows(params), params["opacities"][:, 0].sigmoid(), -1.0)
        kept = opacities > self.min_opacity
        if kept.sum() < min(self.fewest_kept, len(kept)):
            warn("nearly all Gaussians have faded. If this goes on, lower --pipeline.model.opacity-decay.")
            kept[opacities.topk(min(self.fewest_kept, len(kept))).indices] = True
        return kept & (opacities >= 0)

    def _choose(
        self, summary: Summary, alive: Bool[Tensor, " n"], budget: int
    ) -> tuple[Bool[Tensor, " n"], Int[Tensor, " parents"]]:
        """Return which Gaussians keep their places, and those of them to split."""
        needy, judged = alive & (summary.gradients > self.min_gradient), alive & (summary.views >= self.min_views)
        room = budget - int(alive.sum())
        lacking = min(int(needy.sum()) - room, int(self.most_freed * int(judged.sum()))) if budget > 0 else 0
        freed = torch.where(judged, summary.influences, torch.inf).topk(max(lacking, 0), largest=False, sorted=False)
        kept = alive.index_fill(0, freed.indices[freed.values.isfinite()], False)
        count = max(0, min(budget - int(kept.sum()), int((needy & kept).sum())))
        return kept, torch.where(needy & kept, summary.gradients, -1.0).topk(count, sorted=False).indices.sort().values

    def _children(self, parents: dict[str, Float[Tensor, "n ..."]]) -> dict[str, Float[Tensor, "2*n ..."]]:
        """Return the fields in which the children differ from their parents: all first children, then all second."""
        log_scales, means = parents["scales"], parents["means"]
        longest = log_scales.argmax(dim=1, keepdim=True) == torch.arange(3, device=means.device)
        rotations = normalized_quat_to_rotmat(nn.functional.normalize(parents["quats"], dim=1))
        offsets = self.child_offset * (rotations * (longest * log_scales.exp())[:, None]).sum(dim=2)
        factors = torch.where(longest, math.log(self.child_length), math.log(self.child_width))
        return {
            "means": torch.cat([means + offsets, means - offsets]),
            "scales": (log_scales + factors).repeat(2, 1),
            "opacities": (self.child_opacity * parents["opacities"].sigmoid()).logit(1e-9).repeat(2, 1),
        }
