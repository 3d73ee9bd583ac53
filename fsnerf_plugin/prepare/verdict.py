"""What `fsnerf prepare` says at the end: how many photos were placed, how well, and where one is missing."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from fsnerf_plugin.capture.records import some_of
from fsnerf_plugin.console import say, warn
from fsnerf_plugin.kinds import IN_WORDS
from fsnerf_plugin.prepare.destination import PICTURE
from fsnerf_plugin.prepare.plan import Plan
from fsnerf_plugin.prepare.trust import Placement
from fsnerf_plugin.prepare.uncertainty import stated_accuracy

_MOST_REASONS, _MOST_GAPS = 12, 3


def name_left_out(advice: Mapping[str, str]) -> None:
    names_by_advice = defaultdict(list)
    for name, text in advice.items():
        names_by_advice[text].append(name)
    reasons = list(names_by_advice.items())
    for text, names in reasons[:_MOST_REASONS]:
        if len(names) > 3:
            warn(f"{some_of(names)} were not placed. For each of them: {text}")
        else:
            for name in names:
                warn(f"{name} was not placed. {text}")
    if rest := [name for _, names in reasons[_MOST_REASONS:] for name in names]:
        warn(f"also not placed: {some_of(rest)}")


def give_verdict(placement: Placement, plan: Plan, total: int, noun: str, out: Path) -> None:
    fit, uncertainty = placement.fit, placement.uncertainty
    say(f"placed {len(plan.names)} of {total} {noun}, with {len(plan.points)} points, in {out}")
    degrees, share = stated_accuracy(fit, uncertainty)
    percent = max(100 * share, 1)
    focal = "comes from EXIF" if fit.held_lenses else f"to about {percent:.0f}%"
    say(
        f"the cameras fit their points to {fit.error:.1f} pixels. Their directions are known to about "
        f"{degrees:.1f} degrees, and the focal length {focal}. {out / PICTURE} shows them."
    )
    say(f"the capture is {IN_WORDS[plan.kind]}")
    for gap in plan.gaps()[:_MOST_GAPS]:
        say(
            f"{plan.names[gap.first]} and {plan.names[gap.second]} are {gap.degrees:.0f} degrees apart around the "
            "subject. A photo from between them would help."
        )
    if len(plan.names) == 2:
        warn("two photos give a rough scene at best. Add a third from between them or beside them.")
