"""How a scene came out, in plain words, from each side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fsnerf_plugin.export.loop import loop_through
from fsnerf_plugin.export.next_photos import ENOUGH_PHOTOS, thin_share
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.runs.scene import Scene

GRADES = ("good", "fair", "poor")
# Each pair is where good turns to fair, and fair to poor.
_THIN_SHARES = (0.15, 0.4)
_GAP_DEGREES = (30, 50)
# By whether the photos were held out.
_PSNRS = {False: (25, 21), True: (22, 18)}
_VIEWS_OF_A_SIDE = 3
# Photos from high above hide what is missing from the sides, so those are judged from no higher than this.
_SIDE_PITCH, _TOP_PITCH = math.radians(-20), math.radians(-65)
_AROUND = ("from the front", "from the left", "from the back", "from the right")
_ACROSS = ("from the left", "from the middle", "from the right")
_ALONG = ("at the start", "before half-way", "after half-way", "at the end")
_HEADINGS = tuple(f"from the map's {edge}" for edge in ("bottom", "left", "top", "right"))


@dataclass(frozen=True)
class Match:
    """How near a render comes to its photo."""

    viewpoint: Viewpoint
    psnr: float
    evened_psnr: float
    """With the render given the photo's exposure, since another exposure is no fault of the scene."""
    held_out: bool

    @property
    def grade(self) -> int:
        return sum(self.evened_psnr < least for least in _PSNRS[self.held_out])


@dataclass(frozen=True)
class Side:
    name: str
    viewpoint: Viewpoint
    """The weakest of those that were tried."""
    grade: int
    """An index of `GRADES`."""
    reason: str


def judge_sides(scene: Scene, tour: Tour, matches: Sequence[Match], noun: str) -> list[Side]:
    """Grade each side by its worst fault: few photos of its surface, none from near it, or renders unlike theirs."""
    views, enough = _views_by_side(tour), min(ENOUGH_PHOTOS, len(scene.cameras))
    is_circled = _is_circled(tour)
    owners = [min(views, key=lambda name: _apart(match.viewpoint, views[name], is_circled)) for match in matches]
    sides = []
    for name, tried in views.items():
        # Every view along a walk was filmed, so only its match says anything.
        shares = np.array([0 if tour.kind == "walk" else thin_share(scene, view, tour.subject) for view in tried])
        gaps = np.degrees([_apart(view, tour.viewpoints, True) if is_circled else 0 for view in tried])
        own = sorted((one for one, owner in zip(matches, owners) if owner == name), key=lambda one: one.evened_psnr)
        share, gap = float(shares.mean()), float(gaps.mean())
        faults = [
            (sum(gap > most for most in _GAP_DEGREES), f"The nearest {noun} is about {round(gap / 5) * 5}\u00b0 away."),
            (sum(share > most for most in _THIN_SHARES), f"Fewer than {enough} {noun}s saw {share:.0%} of it."),
            (own[len(own) // 2].grade if own else 0, f"It is blurred, or unlike the {noun}s taken there."),
        ]
        merit = f"It is like the {noun}s taken there." if own else f"Enough {noun}s saw it."
        weakness = shares / _THIN_SHARES[0] + gaps / _GAP_DEGREES[0]
        if own and not weakness.any():
            weakness = -np.array([_apart(view, [own[0].viewpoint], is_circled) for view in tried])
        reason = " ".join(words for grade, words in faults if grade) or merit
        sides.append(Side(name, tried[weakness.argmax()], max(grade for grade, _ in faults), reason))
    return sides


def in_a_sentence(sides: Sequence[Side], tour: Tour) -> str:
    grades = sorted({side.grade for side in sides})
    if len(grades) == 1:
        everywhere = "from every side" if _is_circled(tour) or tour.kind == "above" else "from where it was taken"
        return f"It looks {GRADES[grades[0]]} {'all along the way' if tour.kind == 'walk' else everywhere}."
    clauses = [f"{GRADES[grade]} {_listed([one.name for one in sides if one.grade == grade])}" for grade in grades]
    return f"It looks {', '.join(clauses[:-1])}, but {clauses[-1]}."


def _listed(names: Sequence[str]) -> str:
    first, *others = names[0], *(name.removeprefix("from ") for name in names[1:])
    return " and ".join([", ".join([first, *others[:-1]]), *others[-1:]])


def _is_circled(tour: Tour) -> bool:
    return tour.kind == "around" or tour.subject is not None


def _views_by_side(tour: Tour) -> dict[str, list[Viewpoint]]:
    """Choose views to judge by. The front is what the page opens on."""
    opening, count = tour.viewpoints[tour.opening], 4 * _VIEWS_OF_A_SIDE
    if _is_circled(tour):
        ring = loop_through(replace(tour, kind="around"), count)
        ring = [replace(view, pitch=max(view.pitch, _SIDE_PITCH)) for view in ring]
        top = [replace(view, pitch=_TOP_PITCH) for view in ring[::4]]
        return _shared_out([ring[-1], *ring[:-1]], _AROUND) | {"from the top": top}
    if tour.kind == "walk":
        return _shared_out(loop_through(tour, count), _ALONG)
    if tour.kind == "above":
        flight = loop_through(tour, 1)[0]
        return _shared_out([replace(flight, yaw=2 * math.pi * (i - 1) / count) for i in range(count)], _HEADINGS)
    right = np.cross(opening.forward, [0, 0, 1])
    across = sorted(tour.viewpoints, key=lambda view: view.position @ right)
    chosen = [across[index] for index in evenly_spread(len(across), len(_ACROSS) * _VIEWS_OF_A_SIDE)]
    return _shared_out(chosen, _ACROSS if len(chosen) > 2 else _ACROSS[::2][: len(chosen)])


def _shared_out(views: Sequence[Viewpoint], names: Sequence[str]) -> dict[str, list[Viewpoint]]:
    parts = np.array_split(np.arange(len(views)), len(names))
    return {name: [views[index] for index in part] for name, part in zip(names, parts)}


def _apart(view: Viewpoint, others: Sequence[Viewpoint], by_direction: bool) -> float:
    """Return the angle or the distance to the nearest of the others."""
    if by_direction:
        return math.acos(min(max(float(view.forward @ other.forward) for other in others), 1))
    return min(float(np.linalg.norm(view.position - other.position)) for other in others)
