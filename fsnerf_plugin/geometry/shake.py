"""Learns each photo's blur from sharper photos of the same surfaces, as the filter that best undoes it.

Spectra are averaged over tiles, as in Welch's method. The filter is fitted freely, so the shake may have any shape. It
lifts only the frequencies at which the photo still follows the sharp ones, and so leaves noise and JPEG's blocks alone.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Complex, Float, Shaped, UInt8
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.ndimage import gaussian_filter

from fsnerf_plugin.geometry.overlaps import Overlap, Overlaps
from fsnerf_plugin.geometry.records import View

Grey = UInt8[ndarray, "h w"]

PIXELS = 150_000
TILE = 64
# In cycles a pixel: the band that shake hardly touches, and the one in which it is measured.
COARSE, FINE = (0.01, 0.04), (0.1, 0.25)
# Each photo's sharpness is compared with that of these neighbours, counted from the nearest.
COMPARED = (0, 1, 3, 6)
MIN_TILES = 4
# A photo is blurred if the log of its fine detail's amplitude is this far below that of the sharp photos.
BLURRED = 0.3
SHARP_PERCENTILE = 97
REFERENCES = 3
# Over this range of coherence with the sharp photos, a frequency gets from none to all of their amplitude.
COHERENCE = 0.15, 0.6
# Over this range of its fine detail's coherence, a blur counts as from not at all to mostly undone.
UNDONE_BY_COHERENCE, MOST_UNDONE = (0.2, 0.65), 0.85
MAX_GAIN = 12.0

_SEEN = 0.8
# A kernel's far parts are mostly noise.
_TAPER = np.outer(*[np.hanning(TILE - 1)] * 2)
_WINDOW = np.outer(*[np.hanning(TILE + 2)[1:-1]] * 2).astype(np.float32)
_ACROSS, _DOWN = np.meshgrid(fft.rfftfreq(TILE), fft.fftfreq(TILE))
_FREQUENCIES = np.hypot(_ACROSS, _DOWN)
_IS_COARSE, _IS_FINE = ((low < _FREQUENCIES) & (high > _FREQUENCIES) for low, high in (COARSE, FINE))
_SECTORS = (np.arctan2(_DOWN, _ACROSS) % np.pi * (6 / np.pi)).astype(int)
_BANDS = np.stack([_IS_COARSE, *(_IS_FINE & (sector == _SECTORS) for sector in range(6))]).reshape(7, -1).T.astype("f")


class Shake(NamedTuple):
    kernel: Float[ndarray, "side side"]
    """Correlating the photo with this gives the detail that it lost."""
    size: tuple[int, int]
    """Of the photo that the kernel is for."""
    blur_left: float
    """How far the log of its fine detail's amplitude is then still below that of the sharp photos."""


def find_shake(
    views: Sequence[View], overlaps: Overlaps, moved: Mapping[int, Bool[ndarray, "h w"]]
) -> dict[int, Shake]:
    """Return the cure for each blurred photo. `moved` has the parts to pass over."""
    photos = _Photos(views, overlaps, moved)
    blurs, found = _blurs(photos), {}
    for index in np.flatnonzero(blurs > BLURRED).tolist():
        sharp = [i for i in overlaps.alike[index] if blurs[i] < min(BLURRED, blurs[index] - BLURRED / 2)]
        # Where no sharp photo shows the same, the scene needs this one as it is.
        if not sharp:
            continue
        references = [(photos.grey(other), photos.overlap(index, other)) for other in sharp[:REFERENCES]]
        kernel, undone = _restoring_kernel(photos.grey(index), references)
        left = blurs[index] * (1 - undone)
        found[index] = Shake(kernel, _size(photos.grey(index)), float(left))
    return found


class _Photos:
    def __init__(self, views: Sequence[View], overlaps: Overlaps, moved: Mapping[int, Bool[ndarray, "h w"]]) -> None:
        self.grey = cache(lambda index: cv2.cvtColor(views[index].with_at_most(PIXELS).rgb, cv2.COLOR_RGB2GRAY))
        self.nearest, self._overlaps, self._moved = overlaps.alike, overlaps, moved

    def overlap(self, index: int, other: int) -> Overlap:
        """Leave out what is masked, and what moved in either photo."""
        overlap = self._overlaps.between(index, other)
        seen = overlap.seen & self._overlaps.views[index].solid() & ~self._moved.get(index, np.False_)
        if other in self._moved:
            seen &= overlap.warped(self._moved[other].astype(np.uint8)) == 0
        return overlap._replace(seen=seen)


def _blurs(photos: _Photos) -> Float[ndarray, " photos"]:
    """Fit each photo's sharpness to the ratios between neighbours. One that cannot be compared gets NaN."""
    count = len(photos.nearest)
    normal, sums = 1e-6 * np.eye(count), np.zeros(count)
    for index, nearest in enumerate(photos.nearest):
        if min(photos.grey(index).shape) < TILE:
            continue
        own = _spectra(_tiles(photos.grey(index), TILE))
        for other in (nearest[rank] for rank in COMPARED if rank < len(nearest)):
            ratios = _sharpness_ratios(own, photos.grey(index), photos.grey(other), photos.overlap(index, other))
            if len(ratios) >= MIN_TILES:
                normal[np.ix_([index, other], [index, other])] += len(ratios) * np.array([[1, -1], [-1, 1]])
                sums[[index, other]] += len(ratios) * np.median(ratios) * np.array([1, -1])
    sharpness = np.where(normal.diagonal() >= MIN_TILES, np.linalg.solve(normal, sums), np.nan)
    if np.isnan(sharpness).all():
        return sharpness
    return np.median(sharpness[sharpness > np.nanpercentile(sharpness, SHARP_PERCENTILE) - BLURRED]) - sharpness


def _restoring_kernel(
    photo: Grey, references: Sequence[tuple[Grey, Overlap]]
) -> tuple[Float[ndarray, "side side"], float]:
    """Also return the share of the blur undone. Optical flow needs a sharp photo, so it joins the second fit."""
    guide = None
    for _ in range(2):
        response, coherence = _restoring_response(photo, references, guide)
        kernel = (fft.fftshift(fft.irfft2(np.conj(response - 1)))[1:, 1:] * _TAPER).astype(np.float32)
        kernel -= kernel.mean()
        guide = cv2.add(photo, cv2.filter2D(photo, cv2.CV_32F, kernel), dtype=cv2.CV_8U)
    return kernel, float(np.interp(coherence, UNDONE_BY_COHERENCE, (0, MOST_UNDONE)))


def _size(picture: Grey) -> tuple[int, int]:
    return picture.shape[1], picture.shape[0]


def _tiles(picture: Shaped[ndarray, "h w"], step: int) -> Shaped[ndarray, "tiles side side"]:
    top, left = ((side - TILE) % step // 2 for side in picture.shape)
    return sliding_window_view(picture, (TILE, TILE))[top::step, left::step].reshape(-1, TILE, TILE)


def _spectra(tiles: Shaped[ndarray, "tiles side side"]) -> Complex[ndarray, "tiles side half"]:
    tiles = tiles.astype(np.float32)
    return fft.rfft2((tiles - tiles.mean(axis=(1, 2), keepdims=True)) * _WINDOW)


def _alike(
    own: Complex[ndarray, "tiles side half"], theirs: Complex[ndarray, "tiles side half"]
) -> Bool[ndarray, " tiles"]:
    """Tell which tiles show the same thing."""
    a, b = own[:, _IS_COARSE], theirs[:, _IS_COARSE]
    return (a * b.conj()).real.sum(axis=1) > 0.85 * np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)


def _usable(overlap: Overlap, size: tuple[int, int], other_size: tuple[int, int]) -> Grey:
    """Mark what the other photo sees, at about the same scale. From much farther, a sharp photo has less detail."""
    pixels = overlap.places * np.array(other_size, np.float32)
    across, down = (cv2.Sobel(pixels, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    areas = np.abs(across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0]) * (overlap.seen.size / np.prod(size))
    return cv2.resize((overlap.seen & (areas > 0.4)).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)


def _sharpness_ratios(
    own: Complex[ndarray, "tiles side half"], photo: Grey, other: Grey, overlap: Overlap
) -> Float[ndarray, " n"]:
    """Return, for each tile that both photos show, the log of the ratio of their fine detail, over all directions."""
    size = _size(photo)
    usable = _tiles(_usable(overlap, size, _size(other)), TILE).mean(axis=(1, 2)) > _SEEN
    own, theirs = own[usable], _spectra(_tiles(overlap.warped(other, size), TILE)[usable])
    alike = _alike(own, theirs)
    first, second = (np.abs(spectra[alike]).reshape(-1, len(_BANDS)) ** 2 @ _BANDS + 1 for spectra in (own, theirs))
    ratios = np.log(first / second) / 2
    return ratios[:, 1:].mean(axis=1) - ratios[:, 0]


def _restoring_response(
    photo: Grey, references: Sequence[tuple[Grey, Overlap]], guide: Grey | None
) -> tuple[Complex[ndarray, "side half"], float]:
    """Also return how coherent the photo's fine detail is with the references'."""
    size, step = _size(photo), TILE // 4
    own, pairs = _spectra(_tiles(photo, step)), []
    for other, overlap in references:
        aligned = overlap if guide is None else _with_flow(overlap, guide, other)
        theirs = _spectra(_tiles(aligned.warped(other, size), step))
        usable = _tiles(_usable(overlap, size, _size(other)), step).mean(axis=(1, 2)) > _SEEN
        pairs.append(np.stack([own, theirs])[:, usable & _alike(own, theirs)])
    if sum(pair.shape[1] for pair in pairs) < 4 * MIN_TILES:
        return np.ones(_FREQUENCIES.shape, complex), 0.0
    # Each tile gets the same exposure in both photos, and the busiest ones do not drown the rest.
    spectra = np.concatenate(pairs, axis=1)
    own, theirs = spectra / np.linalg.norm(spectra[:, :, _IS_COARSE], axis=2)[..., None, None]
    cross, blurred, sharp = (
        gaussian_filter(product.sum(axis=0), 0.5, mode=("wrap", "nearest")) + 1e-20
        for product in (theirs * own.conj(), np.abs(own) ** 2, np.abs(theirs) ** 2)
    )
    restoring = np.exp(1j * np.angle(cross)) * np.sqrt(sharp / blurred).clip(1, MAX_GAIN)
    coherence = np.abs(cross) / np.sqrt(blurred * sharp)
    return 1 + (restoring - 1) * np.interp(coherence, COHERENCE, (0, 1)), float(coherence[_IS_FINE].mean())


def _with_flow(overlap: Overlap, photo: Grey, other: Grey) -> Overlap:
    """Make up for errors in depth by optical flow."""
    size, flow = _size(photo), cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow.setPatchSize(12)
    flow.setPatchStride(6)
    first, second = (cv2.GaussianBlur(picture, (0, 0), 0.7) for picture in (photo, overlap.warped(other, size)))
    places = flow.calc(first, second, None) + np.dstack(np.meshgrid(*map(np.arange, size)))  # type: ignore[call-overload]
    x, y = cv2.split(places.astype(np.float32))
    places = cv2.remap(cv2.resize(overlap.places, size), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return overlap._replace(places=places)
