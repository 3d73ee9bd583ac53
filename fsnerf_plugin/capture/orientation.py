"""Whether poses belong to photos as they are stored, or as their orientation tags turn them.

COLMAP and nerfstudio ignore the tag and other tools apply it, so either is common, and pose files do not say.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.capture.features import MIN_MATCHES, Features, match, neighbour_pairs, read_features, triangulate
from fsnerf_plugin.capture.images import Header
from fsnerf_plugin.capture.photos import PhotoSource
from fsnerf_plugin.capture.records import Shot, some_of
from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError

# For each tag, which way is up in the stored picture: x is its right and y its top.
_UP = {1: (0, 1), 2: (0, 1), 3: (0, -1), 4: (0, -1), 5: (-1, 0), 6: (-1, 0), 7: (1, 0), 8: (1, 0)}


def source_of(view: Shot, header: Header, upright: bool) -> PhotoSource:
    return PhotoSource(view.path, view.calibration.lens_for(view.path, header.size(upright)), upright, view.mask)


def up_in_camera(header: Header, upright: bool) -> Float[np.ndarray, "3"]:
    return np.array([*_UP[1 if upright else header.orientation], 0.0])


def posed_upright(train: Sequence[Shot], held_out: Sequence[Shot], headers: Mapping[str, Header]) -> list[str]:
    """Name the photos whose tag has to be applied. Held-out photos have no say about the training ones."""
    upright, verdict = [], None
    for group, known in ((train, ()), (held_out, train)):
        by_shape = {view.name: _told_by_shape(view, headers[view.name]) for view in group}
        told = [answer for name, answer in by_shape.items() if answer is not None and headers[name].orientation != 1]
        unsure = [name for name, answer in by_shape.items() if answer is None]
        if verdict is None and told:
            verdict = 2 * sum(told) > len(told)
        if verdict is None and unsure:
            verdict = _told_by_pixels([*known, *group], unsure, headers)
        upright += [name for name, answer in by_shape.items() if (verdict if answer is None else answer)]
    return upright


def _told_by_shape(view: Shot, header: Header) -> bool | None:
    if header.orientation == 1:
        return False
    if view.calibration.size is None:
        return None
    stored, turned = (view.calibration.fits(header.size(upright)) for upright in (False, True))
    return None if stored and turned else turned


def _told_by_pixels(views: Sequence[Shot], unsure: list[str], headers: Mapping[str, Header]) -> bool:
    """Tell whether matched features agree with the poses better with the tags applied than without."""

    @cache
    def features(index: int, upright: bool) -> Features:
        return read_features(source_of(views[index], headers[views[index].name], upright))

    is_unsure = [view.name in unsure for view in views]
    pairs = neighbour_pairs([view.pose for view in views], np.flatnonzero(is_unsure).tolist())

    def agreeing(upright: bool) -> int:
        try:
            matched = [match(*(features(i, upright and is_unsure[i]) for i in pair)) for pair in pairs]
        except FsnerfError:
            return 0  # Either this reading is impossible, or the fault is reported when the photo is read in earnest.
        return sum(triangulate(m, views[i].pose, views[j].pose).agrees.sum() for m, (i, j) in zip(matched, pairs))

    stored, turned = agreeing(False), agreeing(True)
    if max(stored, turned) < max(MIN_MATCHES, 1.5 * min(stored, turned)):
        warn(
            f"cannot tell whether the poses allow for the orientation tags of {some_of(unsure)}; ignoring the tags, as "
            "COLMAP does. If the result is poor, save the photos upright and without tags, and pose them again."
        )
        return False
    return turned > stored
