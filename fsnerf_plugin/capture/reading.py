"""The rules by which a run reads its photos, and how they are chosen.

A run reads its capture again whenever it opens, so it stores them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from fsnerf_plugin.capture.images import read_header
from fsnerf_plugin.capture.photos import OPAQUE, Photo, PhotoSource, Reading, black_rim, reaching_the_frame, read_photo
from fsnerf_plugin.fitting import evenly_spread

_MAX_PHOTOS, _LONG_SIDE = 12, 240
# Shares of a photo. Undistorting leaves a rim that looks the same upside down, which the sky or a cut-out's ground
# does not.
_MAX_RIM, _MAX_LOPSIDED = 0.35, 0.05
_MIN_BLACK_RIM = 0.002
# Of a black rim, the share that must be black in the first photo too. What is black in the scene moves.
_MIN_SHARE_STILL = 0.7

Region = Bool[np.ndarray, "height width"]


def choose_reading(train: Sequence[PhotoSource]) -> Reading:
    """Choose the present rules, from the training photos alone."""
    with_alpha = [source for source in train if read_header(source.path).has_alpha]
    return Reading(
        color_profiles=True,
        more_mask_names=True,
        transparent_is_unknown=all(
            photo.alpha is None or _is_rim(photo.alpha.numpy() < OPAQUE) for photo in _small_sample(with_alpha)
        ),
        black_rim_is_unknown=_have_black_rims(train),
    )


def _small_sample(sources: Sequence[PhotoSource]) -> Iterator[Photo]:
    for index in evenly_spread(len(sources), _MAX_PHOTOS):
        lens = sources[index].lens
        small = lens.shrunk(max(max(lens.size) / _LONG_SIDE, 1))
        yield read_photo(replace(sources[index], lens=small, mask=None, reading=Reading()))


def _is_rim(blank: Region) -> bool:
    """Tell whether blank pixels form a rim. Holes off the frame pass too: they were erased, and outline nothing."""
    outer = reaching_the_frame(blank)
    return blank.mean() <= _MAX_RIM and (outer & ~outer[::-1, ::-1]).mean() <= _MAX_LOPSIDED


def _have_black_rims(sources: Sequence[PhotoSource]) -> bool:
    firsts: dict[tuple[int, ...], Region] = {}
    for photo in _small_sample(sources):
        rim = black_rim(photo.rgb.numpy())
        first = firsts.setdefault(rim.shape, rim)
        if photo.alpha is not None or rim.mean() < _MIN_BLACK_RIM or not _is_rim(rim):
            return False
        if min((rim & other).sum() / rim.sum() for other in (first, rim[::-1, ::-1])) < _MIN_SHARE_STILL:
            return False
    return len(sources) > 1
