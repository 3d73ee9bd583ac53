"""Guesses for the depth that no other photo confirms. Too far is hidden by true surfaces; too near is a floater."""

import cv2
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray

from fsnerf_plugin.geometry.backdrop import Backdrop
from fsnerf_plugin.geometry.records import DepthMap, FreeSpace

# A difference in colour across which depth carries 1/e as well.
COLOR_EDGE = 0.03
# Over an even colour, a guess sinks 1/e of the way to the backdrop in this share of the photo's longer side.
SINKING_LENGTH = 0.15
# Larger maps are filled at half size.
MIN_PIXELS = 10_000


def filled(own: DepthMap, backdrop: Backdrop, free_space: FreeSpace) -> DepthMap:
    view, unknown, small = own.view, ~own.confirmed, own.view.with_at_most(max(own.depths.size / 4, MIN_PIXELS))
    farthest = 1 / backdrop.depths(view, view.pixel_centres())
    # Windows carry a near thing's depth a little past its outline, from where it would spread over what is behind.
    anchors = cv2.erode(own.confirmed.astype(np.uint8), np.ones((3, 3), np.uint8))
    nearness, anchors = (
        cv2.resize(image, small.size, interpolation=cv2.INTER_NEAREST_EXACT)
        for image in (1 / own.depths - farthest, anchors)
    )
    # Never endless, or a map with nothing known would have no solution.
    length = SINKING_LENGTH if backdrop.draws_guesses else 100
    nearness = cv2.resize(_spread(nearness, anchors > 0, small.rgb, length), view.size)
    guesses = 1 / np.maximum(farthest + nearness, 0.5 * farthest)
    depths = own.depths.astype(np.float32)
    depths[unknown] = free_space.beyond(view, view.pixel_centres()[unknown], guesses[unknown])
    return DepthMap(view, depths, own.confirmed)


def _spread(
    values: Float[ndarray, "h w"], known: Bool[ndarray, "h w"], rgb: UInt8[ndarray, "h w 3"], sinking_length: float
) -> Float[ndarray, "h w"]:
    """Fill in each unknown value with a little less than the mean of its neighbours of like colour."""
    if known.all():
        return values
    pixels = np.arange(values.size).reshape(values.shape)
    first = np.concatenate([pixels[:, :-1].ravel(), pixels[:-1].ravel()])
    second = np.concatenate([pixels[:, 1:].ravel(), pixels[1:].ravel()])
    colors = rgb.reshape(-1, 3) / 255
    similarity = np.exp(-np.linalg.norm(colors[first] - colors[second], axis=1) / COLOR_EDGE) + 1e-3
    links = scipy.sparse.csr_matrix((similarity, (first, second)), shape=(values.size, values.size))
    links = links + links.T
    unknown, sinking = ~known.ravel(), (sinking_length * max(values.shape)) ** -2
    laplacian = (scipy.sparse.diags(np.ravel(links.sum(axis=1)) + sinking) - links).tocsr()[unknown]
    result = values.ravel().astype(np.float64)
    given = -laplacian[:, ~unknown] @ result[~unknown]
    result[unknown] = scipy.sparse.linalg.spsolve(laplacian[:, unknown].tocsc(), given, permc_spec="MMD_AT_PLUS_A")
    return result.reshape(values.shape)
