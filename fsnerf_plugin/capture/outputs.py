"""Between our lenses and nerfstudio's cameras and dataparser outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from torch import Tensor

from fsnerf_plugin.capture.lens import Distortion, Lens
from fsnerf_plugin.capture.photos import PhotoSource
from fsnerf_plugin.capture.records import Calibration, Mask
from fsnerf_plugin.errors import FsnerfError


@dataclass
class CaptureOutputs(DataparserOutputs):
    sources: list[PhotoSource] = field(default_factory=list)
    """What nerfstudio's fields cannot hold: every lens model, orientation, and masks for only some photos."""
    read_points: Callable[[], dict[str, Tensor]] = dict
    """The `points3D_*` entries of `metadata`, which has them only on a first parse: opening a run needs no points."""


def to_cameras(poses: Float[Tensor, "cameras 3 4"], lenses: Sequence[Lens]) -> Cameras:
    """Build nerfstudio's cameras, keeping distortion as far as its six coefficients go."""

    def column(name: str, dtype: torch.dtype) -> Tensor:
        return torch.tensor([getattr(lens, name) for lens in lenses], dtype=dtype).reshape(-1, 1)

    distortions = [lens.distortion for lens in lenses]
    coefficients = [[*(*d.radial, 0, 0, 0, 0)[:4], *d.tangential] for d in distortions]
    types = [CameraType.FISHEYE if d.projection == "fisheye" else CameraType.PERSPECTIVE for d in distortions]
    return Cameras(
        poses.float(),
        fx=column("fx", torch.float32),
        fy=column("fy", torch.float32),
        cx=column("cx", torch.float32),
        cy=column("cy", torch.float32),
        width=column("width", torch.int64),
        height=column("height", torch.int64),
        distortion_params=torch.tensor(coefficients, dtype=torch.float32) if any(map(any, coefficients)) else None,
        camera_type=torch.tensor([kind.value for kind in types], dtype=torch.int64).reshape(-1, 1),
        metadata={},
    )


def sources_of(outputs: DataparserOutputs) -> list[PhotoSource]:
    """Work out how to read the photos of any dataparser."""
    if isinstance(outputs, CaptureOutputs):
        return outputs.sources
    sources = []
    for index, path in enumerate(outputs.image_filenames):
        camera = outputs.cameras[index]
        kind = CameraType(int(camera.camera_type))
        if kind not in (CameraType.PERSPECTIVE, CameraType.FISHEYE):
            raise FsnerfError(
                f"{path}: {kind.name} cameras are not supported. Convert the photos to perspective or fisheye views."
            )
        terms = (0.0,) * 6 if camera.distortion_params is None else tuple(camera.distortion_params.tolist())
        distortion = Distortion("fisheye" if kind == CameraType.FISHEYE else "pinhole", terms[:4], (), terms[4:6])
        fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
        size = int(camera.width), int(camera.height)
        calibration = Calibration(f"the camera of {path}", size, fx, fy, cx=cx, cy=cy, distortion=distortion)
        mask = outputs.mask_filenames[index] if outputs.mask_filenames else None
        sources.append(PhotoSource(path, calibration.lens_for(path, size), mask=Mask(mask) if mask else None))
    return sources
