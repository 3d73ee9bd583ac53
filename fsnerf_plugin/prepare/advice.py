"""Why a photo could not be placed, and what to retake."""

from collections.abc import Collection

import numpy as np

from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.pairs import ordered
from fsnerf_plugin.prepare.trust import Doubt

_FEW_KEYPOINTS = 120
# A pair that shares this many features overlaps well, so something else kept it apart.
_MANY_MATCHES = 100


def retake_advice(photo: int, neighbours: Collection[int], graph: MatchGraph, doubt: Doubt | None) -> str:
    """Say why a photo was not placed and what to retake. `neighbours` are the photos that it should have joined."""
    nearest = max((other for other in neighbours if other != photo), key=lambda other: graph.shared(photo, other))
    shared, name = graph.shared(photo, nearest), graph.photos[nearest].name
    if not shared and len(graph.features[photo].keypoints) < _FEW_KEYPOINTS:
        return "It has almost no detail. Retake it sharp and well lit, with more in view than blank surfaces."
    if not shared and any(ordered(photo, other) in graph.on_patterns for other in neighbours):
        return (
            "All that it shares with the rest is a pattern that repeats, such as a rug or tiles, which fixes no place. "
            "Add photos that lead from it to them, each overlapping the last."
        )
    if not shared:
        return "It shares nothing with the rest. Add photos that lead from it to them, each overlapping the last."
    if doubt is Doubt.CONTRADICTED:
        return (
            "Its matches contradict each other, as when a pattern repeats, the zoom changed or something moved. "
            f"Add photos between it and {name}, with the same zoom."
        )
    if shared < _MANY_MATCHES:
        return f"It shares only {shared} features with {name}. Add a photo from halfway between the two."
    if doubt is Doubt.FOCAL_LENGTH:
        return (
            f"It overlaps {name}, but the photos leave its focal length open. "
            "Use the files as the camera wrote them, with their EXIF, or add photos from higher up and lower down."
        )
    return (
        f"It overlaps {name}, but that does not fix its depth. "
        "Step sideways between photos instead of turning on the spot, and keep each part in view of three."
    )


def likely_cause(left_over: Collection[int], graph: MatchGraph, doubts: Collection[Doubt | None]) -> str:
    """Name the one fault that most of these photos share."""
    if np.median([len(graph.features[photo].keypoints) for photo in left_over]) < _FEW_KEYPOINTS:
        return "They have almost no detail. Retake them sharp and well lit, with more in view than blank surfaces."
    if len({photo for pair in graph.on_patterns for photo in pair} & set(left_over)) > len(left_over) / 2:
        return "They show mostly a pattern that repeats, such as a rug or tiles. Keep other things in view as well."
    if np.median([graph.best_link(photo) for photo in left_over]) < _MANY_MATCHES:
        return "They overlap too little. Take them 10 to 20 degrees apart, so that three photos show each part."
    if 2 * sum(doubt is Doubt.CONTRADICTED for doubt in doubts) > len(left_over):
        return "Their matches contradict each other, as when the subject moved. Keep the scene still."
    return (
        "They match, but do not fit into one scene. Step sideways between photos instead of turning on the spot, and "
        "give photos of one place, each overlapping the last."
    )
