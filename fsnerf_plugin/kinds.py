"""The kinds of capture. Advice, the page and the video follow from the kind."""

import math
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.fitting import where_lines_cross, widest_gap

Kind = Literal["around", "one side", "walk", "above"]
IN_WORDS: dict[Kind, str] = {
    "around": "round an object",
    "one side": "of one side of a scene",
    "walk": "a walk",
    "above": "from above",
}

_WIDEST_GAP_IN_A_TURN = math.radians(115)
_AIMED_WITHIN, _MOST_AIMED = math.radians(30), 0.7
_STEEP = math.radians(65)
# Cameras whose axes scatter by less than this cross nowhere in particular.
_CONVERGING = math.radians(10)
# A walk covers this many times the distance to what it shows, or this many if it goes where it looks.
_LONG_WALK, _WALK_AHEAD = 4.0, 1.5


def aimed_at(positions: Float[ndarray, "photos 3"], forwards: Float[ndarray, "photos 3"]) -> Float[ndarray, " photos"]:
    """Return each camera's depth to where their axes cross, or 0 if it does not look there."""
    offsets = where_lines_cross(positions, forwards)[0] - positions
    depths = (offsets * forwards).sum(axis=1)
    return depths * (depths > math.cos(_AIMED_WITHIN) * np.linalg.norm(offsets, axis=1) + 1e-3)


def kind_of(positions: Float[ndarray, "photos 3"], forwards: Float[ndarray, "photos 3"], distance: float) -> Kind:
    """Judge cameras in a world with +z up. `distance` is the usual one from a camera to what it shows."""
    converge = where_lines_cross(positions, forwards)[1] > math.sin(_CONVERGING) ** 2
    is_aimed = converge and (aimed_at(positions, forwards) > 0).mean() >= _MOST_AIMED
    if is_aimed and widest_gap(np.arctan2(forwards[:, 0], forwards[:, 1])) < _WIDEST_GAP_IN_A_TURN:
        return "around"
    if np.median(forwards[:, 2]) < -math.sin(_STEEP):
        return "above"
    extent, steps = np.linalg.norm(np.ptp(positions, axis=0)) / distance, np.diff(positions, axis=0)
    ahead = (steps * forwards[1:]).sum() > 0.6 * np.linalg.norm(steps, axis=1).sum()
    return "walk" if not is_aimed and extent > (_WALK_AHEAD if ahead else _LONG_WALK) else "one side"
