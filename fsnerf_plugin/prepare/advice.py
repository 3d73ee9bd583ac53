"""Why a photo could not be placed, and what to retake."""

from pathlib import Path

import pycolmap

from fsnerf_plugin.prepare.photos import StagedPhoto

_FEW_FEATURES = 150
# A pair that shares this many features overlaps well, so something else kept it apart.
_MANY_MATCHES = 100


def retake_advice(photo: StagedPhoto, neighbours: list[StagedPhoto], database: Path) -> str:
    """`neighbours` are the photos that it should have joined."""
    with pycolmap.Database.open(database) as opened:
        ids = {image.name: image.image_id for image in opened.read_all_images()}
        own_id = ids[photo.small.name]
        if opened.num_keypoints_for_image(own_id) < _FEW_FEATURES:
            return "It has almost no detail. Retake it sharp and well lit, with more in view than blank surfaces."
        shared = {
            other.name: len(opened.read_two_view_geometry(own_id, ids[other.small.name]).inlier_matches)
            for other in neighbours
            if other is not photo and opened.exists_two_view_geometry(own_id, ids[other.small.name])
        }
    if not any(shared.values()):
        return "It shares nothing with the rest. Add photos that lead from it to them, each overlapping the last."
    nearest = max(shared, key=shared.__getitem__)
    if shared[nearest] < _MANY_MATCHES:
        return f"It shares only {shared[nearest]} features with {nearest}. Add a photo from halfway between the two."
    return (
        f"It overlaps {nearest}, but that does not fix its depth. "
        "Step sideways between photos instead of turning on the spot, and keep each part in view of three."
    )
