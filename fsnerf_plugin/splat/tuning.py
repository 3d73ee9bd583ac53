"""How the splats' priors and learning rates follow the number of photos and the length of the run."""

import numpy as np

from fsnerf_plugin.scene.schedule import Progress
from fsnerf_plugin.scene.strengths import Strengths, few_view_strength

# A hull has no stereo to say where its surface is.
SMOOTHNESS_IN_HULL = 2.5
# Dropout and smoothness fade out at this strength, which 133 photos have. Steps are then spared their work.
NO_PRIOR_BELOW = 0.15
# The size prior buys speed with a little sharpness. Few photos are soon fitted, so they get less of it.
SIZE_WITH_FEW_VIEWS = 0.35
# With three photos, stereo's positions and colours are better than those that fast learning finds. These are the
# factors on the learning rates then, and on the harmonics' weight decay.
FEW_VIEW_RATES = {"means": 0.3, "features_dc": 0.25, "features_rest": 0.1}
HARMONICS_DECAY_GAIN = 8
# Many photos pin colours down by themselves. The limits on colour loosen once their strength is below this, which 30
# photos have, and the harmonics' weight decay falls to this share.
LOOSENING_FROM, LOOSEST_DECAY = 0.45, 0.15
# The colours' learning rates suit a run of up to this many steps. A longer one has time for less noisy ones.
STEPS_AT_FULL_RATE = 4000
# With many photos, the sizes' learning rate starts this many times higher, and ends as many times lower.
SCALES_RATE_SWING = 2


class SplatStrengths(Strengths):
    def __init__(self) -> None:
        super().__init__("dropout", "opacity_decay", "smoothness", "size", "scales_swing", "slow_means", "plain_colors")

    def suit(self, photos: int, in_hull: bool) -> None:
        few_views = few_view_strength(photos)
        prior = max(0.0, (few_views**0.5 - NO_PRIOR_BELOW) / (1 - NO_PRIOR_BELOW))
        self.choose(
            dropout=prior,
            opacity_decay=few_views**0.6,
            smoothness=few_views**0.5 * SMOOTHNESS_IN_HULL if in_hull else prior,
            size=SIZE_WITH_FEW_VIEWS ** min(3 * few_views, 1) * (not in_hull),
            scales_swing=(1 - few_views) * (not in_hull),
            slow_means=prior**0.5 * (not in_hull),
            plain_colors=prior**0.5,
        )

    @property
    def color_slack(self) -> float:
        """How far the limits on colour are loosened, from 0 to 1."""
        return float(np.interp(self["plain_colors"], (0, LOOSENING_FROM), (1, 0)))

    def rate_factor(self, group: str, progress: Progress) -> float:
        if group == "scales":
            return SCALES_RATE_SWING ** (self["scales_swing"] * (1 - 2 * progress.fraction))
        if group == "means":
            return FEW_VIEW_RATES[group] ** self["slow_means"]
        if group in FEW_VIEW_RATES:
            return min(STEPS_AT_FULL_RATE / progress.total, 1) ** 0.5 * FEW_VIEW_RATES[group] ** self["plain_colors"]
        return 1.0

    def decay_factor(self) -> float:
        return HARMONICS_DECAY_GAIN ** self["plain_colors"] * LOOSEST_DECAY**self.color_slack
