"""What a run found wrong with its training photos, and how it puts that right each time that it reads them."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from fsnerf_plugin.capture.lens import Lens
from fsnerf_plugin.capture.photos import Photo
from fsnerf_plugin.capture.shutter import straightened

# A round of training visits a sharp photo this often, and the most blurred one once.
MOST_VISITS = 8
# A photo counts by the amplitude of its fine detail, beside a sharp photo's, to this power.
SHARPNESS_POWER = 5


@dataclass(frozen=True, eq=False)
class Corrections:
    """It holds only tensors and primitives, so that its fields go into a checkpoint as they are. Keys are photos."""

    poses: Float[Tensor, "photos 3 4"] | None = None
    zoom: float = 1.0
    """The factor on the focal lengths."""
    sweeps: dict[int, tuple[float, float, float]] = field(default_factory=dict)
    """How the camera turned while a rolling shutter read the photo."""
    moved: dict[int, Bool[Tensor, "rows columns"]] = field(default_factory=dict)
    """What is left out, at a small size."""
    kernels: dict[int, tuple[Float[Tensor, "side side"], tuple[int, int]]] = field(default_factory=dict)
    """Correlating a blurred photo with its kernel, at the size beside that, gives the detail that it lost."""
    blur_left: dict[int, float] = field(default_factory=dict)
    """How far the log of a blurred photo's fine detail is then still below that of the sharp ones."""

    def applied(self, index: int, photo: Photo, lens: Lens) -> Photo:
        if index in self.sweeps:
            photo = straightened(photo, lens.zoomed(self.zoom), self.sweeps[index])
        size = photo.rgb.shape[1], photo.rgb.shape[0]
        if index in self.kernels:
            (kernel, small), rgb = self.kernels[index], photo.rgb.numpy()
            shrunk = cv2.resize(rgb, small, interpolation=cv2.INTER_AREA).astype(np.float32)
            if photo.mask is not None:
                # The kernel reaches across the edge of a mask, and must find nothing of what that hides.
                kept = cv2.resize(photo.mask.numpy() * 1.0, small, interpolation=cv2.INTER_AREA) > 0.999
                shrunk[~kept] = shrunk[kept].mean(axis=0) if kept.any() else 0
            detail = cv2.resize(cv2.filter2D(shrunk, -1, kernel.numpy()), size, interpolation=cv2.INTER_CUBIC)
            photo = replace(photo, rgb=torch.from_numpy(cv2.add(rgb, detail, dtype=cv2.CV_8U)))
        if index in self.moved:
            still = torch.from_numpy(~self.left_out(index, size))
            photo = replace(photo, mask=still if photo.mask is None else photo.mask & still)
        return photo

    def left_out(self, index: int, size: tuple[int, int]) -> Bool[np.ndarray, "height width"]:
        return cv2.resize(255 * self.moved[index].byte().numpy(), size) > 127

    def visits(self, count: int) -> list[int]:
        """Say how often each of `count` photos comes in a round of training."""
        blurs = np.array([self.blur_left.get(index, 0.0) for index in range(count)])
        visits = np.maximum(np.round(MOST_VISITS * np.exp(-SHARPNESS_POWER * blurs)), 1).astype(int)
        return (visits // np.gcd.reduce(visits)).tolist()
