"""The video's camera path. Each frame is a smoothly weighted mean of photos' viewpoints, so it stays among them."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from fsnerf_plugin.export.viewpoints import Tour, Viewpoint
from fsnerf_plugin.export.walk import along

# Rows of pivot (3), distance, yaw and pitch.
Orbits = Float[np.ndarray, "rows 6"]
Phases = Float[np.ndarray, " frames"]

# A turn follows the photos within about 1 / sqrt(this) radians.
_TURN_SHARPNESS = 5
# The sway heads for photos at most this many radians from the opening one, as seen from its pivot.
_SWAY_REACH = math.radians(30)
# Any further from straight down, the sides of things that no photo saw come into view.
_FLIGHT_PITCH = math.radians(-70)


def loop_through(tour: Tour, frames: int) -> list[Viewpoint]:
    """Plan a level path that suits the kind of capture. Except in a walk, the last frame leads to the first."""
    opening = tour.viewpoints[tour.opening]
    orbits = PATHS[tour.kind][0](tour, np.linspace(0, 2 * math.pi, frames, endpoint=False))
    level = replace(opening, roll=0.0, cx=opening.width / 2, cy=opening.height / 2)
    return [
        replace(level, pivot=(x, y, z), distance=distance, yaw=yaw, pitch=pitch)
        for x, y, z, distance, yaw, pitch in orbits.tolist()
    ]


def _orbits(viewpoints: list[Viewpoint]) -> Orbits:
    return np.array([(*v.pivot, v.distance, v.yaw, v.pitch) for v in viewpoints])


def _turn(tour: Tour, phases: Phases) -> Orbits:
    photos, yaws = _orbits(tour.viewpoints), tour.viewpoints[tour.opening].yaw + phases
    orbits = softmax(_TURN_SHARPNESS * np.cos(yaws[:, None] - photos[:, 4]), axis=1) @ photos
    orbits[:, 4] = yaws
    return orbits


def _sway(tour: Tour, phases: Phases) -> Orbits:
    opening = tour.viewpoints[tour.opening]
    # At one distance, the mean of some pivots and angles has the mean of their positions, or nearly.
    photos = _orbits([viewpoint.with_distance(opening.distance) for viewpoint in tour.viewpoints])
    offsets = photos - photos[tour.opening]
    offsets[:, 4] = (offsets[:, 4] + math.pi) % (2 * math.pi) - math.pi
    in_radians = offsets / [*[opening.distance] * 4, 1, 1]
    apart = np.linalg.norm(in_radians, axis=1)
    # However far apart the photos are, the camera leans towards the two nearest.
    near = apart <= max(_SWAY_REACH, np.sort(apart)[:3].max())
    shortened = _SWAY_REACH / apart[near, None].clip(min=_SWAY_REACH)
    spread = shortened * in_radians[near]
    spread -= spread.mean(axis=0)
    lengthways, across = (spread @ np.linalg.svd(spread)[2][:2].T).T
    logits = 1.5 * np.sin(phases)[:, None] * lengthways + np.cos(phases)[:, None] * across
    return photos[tour.opening] + softmax(logits / max(lengthways.std(), 1e-9), axis=1) @ (shortened * offsets[near])


def _walk(tour: Tour, phases: Phases) -> Orbits:
    """Follow the filmed path at an even pace, in which turning takes time too."""
    assert tour.path is not None
    distance = tour.viewpoints[tour.opening].distance
    x, y, z, yaws, pitches = along(tour.path, np.linspace(0, 1, len(phases))).T
    ahead = np.cos(pitches) * np.sin(yaws), np.cos(pitches) * np.cos(yaws), np.sin(pitches)
    return np.column_stack(
        [(np.array([x, y, z]) + distance * np.array(ahead)).T, np.full_like(x, distance), yaws, pitches]
    )


def _flight(tour: Tour, phases: Phases) -> Orbits:
    """Circle high enough above the middle to see much of the ground."""
    photos = _orbits(tour.viewpoints)
    middle, spread = np.median(photos[:, :4], axis=0), np.linalg.norm(photos[:, :2].std(axis=0))
    orbits = np.tile([*middle[:3], max(middle[3], 1.2 * spread), 0, _FLIGHT_PITCH], (len(phases), 1))
    orbits[:, 4] = tour.viewpoints[tour.opening].yaw + phases
    return orbits


PATHS = {
    "around": (_turn, "a full turn"),
    "one side": (_sway, "a sway"),
    "walk": (_walk, "a walk"),
    "above": (_flight, "a flight"),
}
