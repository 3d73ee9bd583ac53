"""A rolling shutter reads one line after another along a photo's short side, so a camera that turns bends the photo."""

import cv2
import numpy as np
import torch
from jaxtyping import Float, Int
from numpy import ndarray

from fsnerf_plugin.capture.lens import Lens
from fsnerf_plugin.capture.photos import Photo


def shutter_times(pixels: Float[ndarray, "*batch 2"], sizes: Int[ndarray, "*#batch 2"]) -> Float[ndarray, "*batch"]:
    """Return when each pixel was read, from -1/2 to 1/2."""
    shares = pixels / sizes - 0.5
    return np.where(sizes[..., 0] < sizes[..., 1], shares[..., 0], shares[..., 1])


def straightened(photo: Photo, lens: Lens, sweep: tuple[float, float, float]) -> Photo:
    """Return what a global shutter would see. `sweep` is the camera's turn, a rotation vector in OpenCV's axes."""
    pixels = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) + 0.5 for side in lens.size)))
    rays = lens.to_rays(pixels[..., 0], pixels[..., 1])
    drift = np.cross(np.array(sweep, np.float32), rays)
    # The time depends on where the ray lands, so it is worked out twice.
    for _ in range(2):
        x, y, z = np.moveaxis(rays - shutter_times(pixels, np.array(lens.size))[..., None] * drift, -1, 0)
        pixels = np.dstack(lens.to_pixels(x / z, y / z))
    x, y = cv2.split((pixels - 0.5).astype(np.float32))

    def moved(image: ndarray, interpolation: int) -> torch.Tensor:
        return torch.from_numpy(cv2.remap(image, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE))

    usable = torch.from_numpy(((pixels >= 0) & (pixels <= lens.size)).all(axis=2))
    if photo.mask is not None:
        usable &= moved(255 * photo.mask.byte().numpy(), cv2.INTER_LINEAR) == 255
    alpha = None if photo.alpha is None else moved(photo.alpha.numpy(), cv2.INTER_LINEAR)
    return Photo(moved(photo.rgb.numpy(), cv2.INTER_CUBIC), alpha, usable)
