"""COLMAP's camera models and poses, in our terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.lens import Distortion
from fsnerf_plugin.capture.records import FLIP_Y_AND_Z, Calibration, Pose, rigid_pose
from fsnerf_plugin.errors import FsnerfError

# In the order of COLMAP's model numbers. Those without parameters here cannot be read.
PARAMETERS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 d1 d2 d3",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx sy",
    "RAD_TAN_THIN_PRISM_FISHEYE": "",
    "SIMPLE_DIVISION": "",
    "DIVISION": "",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": "",
    "EQUIRECTANGULAR": "",
}


@dataclass(frozen=True)
class PosedImage:
    name: str
    camera_id: int
    quaternion: Sequence[float]
    """World to camera, scalar first."""
    translation: Sequence[float]

    def pose(self, origin: str) -> Pose:
        w, x, y, z = self.quaternion
        if not 1e-9 < max(map(abs, self.quaternion)) < 1e9 or not np.isfinite([w, x, y, z, *self.translation]).all():
            raise FsnerfError(f"{origin}: the pose is singular or not finite. Remove that photo, or run COLMAP again.")
        to_world = Rotation.from_quat([x, y, z, w]).as_matrix().T
        return rigid_pose(np.column_stack([to_world * FLIP_Y_AND_Z, -to_world @ np.array(self.translation)]), origin)


def parameter_names(model: str, origin: str) -> list[str]:
    if not PARAMETERS.get(model):
        raise FsnerfError(
            f"{origin}: the camera model {model:.40} is not supported. "
            "Run `colmap image_undistorter`, or pose the photos with the OPENCV or OPENCV_FISHEYE model."
        )
    return PARAMETERS[model].split()


def calibration_of(model: str, width: float, height: float, values: Sequence[float], origin: str) -> Calibration:
    names = parameter_names(model, origin)
    if len(values) != len(names):
        raise FsnerfError(
            f"{origin}: {model} takes {len(names)} parameters, not {len(values)}. Export the model again."
        )
    stated = dict(zip(names, values))

    def terms(*keys: str) -> tuple[float, ...]:
        return tuple(stated.get(key, 0.0) for key in keys)

    distortion = Distortion(
        projection="fisheye" if "FISHEYE" in model else "fov" if model == "FOV" else "pinhole",
        radial=terms("k1", "k2", "k3", "k4"),
        radial_divisor=terms("d1", "d2", "d3"),
        tangential=terms("p1", "p2"),
        prism=terms("sx", "sy"),
        omega=stated.get("omega", 0.0),
    )
    fx, fy = terms("f", "f") if "f" in stated else terms("fx", "fy")
    return Calibration(origin, (width, height), fx, fy, cx=stated["cx"], cy=stated["cy"], distortion=distortion)
