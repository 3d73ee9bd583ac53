"""One frame of a `transforms.json`: its pose and its camera, as nerfstudio, instant-ngp and Blender write them."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from fsnerf_plugin.capture.layouts.text import number
from fsnerf_plugin.capture.lens import Distortion
from fsnerf_plugin.capture.records import Calibration, Pose, rigid_pose
from fsnerf_plugin.errors import FsnerfError

Entry = dict[str, Any]

_FOCAL_KEYS = ("fl_x", "fl_y", "camera_angle_x", "camera_angle_y", "x_fov", "y_fov")
_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "PERSPECTIVE", "FULL_OPENCV")
_FISHEYE_MODELS = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "FISHEYE")
_INSTANT_NGP_LENSES = {"latlong": "EQUIRECTANGULAR", "equirectangular": "EQUIRECTANGULAR", "ftheta_p0": "F-THETA"}


def read_matrix(value: object, what: str) -> Float[np.ndarray, "3 4"]:
    """Read three or four rows of four numbers, nested or flat."""
    if isinstance(value, list) and all(isinstance(row, list) and len(row) == 4 for row in value):
        value = [entry for row in value for entry in row]
    if not isinstance(value, list) or len(value) not in (12, 16):
        raise FsnerfError(f"{what} is missing, or is not a 4x4 or 3x4 matrix. Write it as rows of four numbers.")
    matrix = np.array([number(entry, f"{what}: an entry") for entry in value]).reshape(-1, 4)
    # Some exporters leave the last row at zero.
    if np.abs(matrix[3:, :3]).max(initial=0) > 1e-4:
        raise FsnerfError(f"{what} does not end in the row 0 0 0 1. If it is written column by column, transpose it.")
    return matrix[:3]


def read_pose(frame: Entry, origin: str) -> Pose:
    value = frame.get("transform_matrix", frame.get("transform_matrix_start"))
    return rigid_pose(read_matrix(value, f'{origin}: "transform_matrix"'), origin)


def read_calibration(shared: Entry, frame: Entry, origin: str) -> Calibration:
    """Read a frame's intrinsics. Its own values go before the file's shared ones."""
    if any(key in frame for key in _FOCAL_KEYS):
        shared = {key: value for key, value in shared.items() if key not in _FOCAL_KEYS}
    entry = {**shared, **frame}

    def stated(*keys: str) -> float | None:
        return next((number(entry[key], f'{origin}: "{key}"') for key in keys if key in entry), None)

    def angle(axis: str) -> float | None:
        if f"fl_{axis}" in entry:
            return None
        degrees = stated(f"{axis}_fov")
        return stated(f"camera_angle_{axis}") if degrees is None else math.radians(degrees)

    distortion = _read_distortion(entry, origin)
    if not any(key in entry for key in _FOCAL_KEYS):
        raise FsnerfError(f'{origin} has no focal length. Add "fl_x" in pixels, or "camera_angle_x" in radians.')
    width, height = stated("w", "width"), stated("h", "height")
    if (width is None) != (height is None):
        raise FsnerfError(f'{origin} gives only one of "w" and "h". Give both, or neither.')
    return Calibration(
        origin,
        size=None if width is None or height is None else (width, height),
        fx=stated("fl_x"),
        fy=stated("fl_y"),
        angle_x=angle("x"),
        angle_y=angle("y"),
        cx=stated("cx"),
        cy=stated("cy"),
        distortion=distortion,
    )


def _is_set(value: object) -> bool:
    return str(value).strip().lower() not in ("none", "false", "0", "0.0", "")


def _read_distortion(entry: Entry, origin: str) -> Distortion:
    model = str(entry.get("camera_model", "")).strip().upper() or "OPENCV"
    model = next((name for key, name in _INSTANT_NGP_LENSES.items() if _is_set(entry.get(key))), model)
    if model not in _PINHOLE_MODELS + _FISHEYE_MODELS:
        raise FsnerfError(
            f"{origin}: {model} cameras are not supported. Convert the photos to perspective or OPENCV_FISHEYE views."
        )
    if "distortion_params" in entry:
        listed = entry["distortion_params"]
        if not isinstance(listed, list) or len(listed) != 6:
            raise FsnerfError(f'{origin}: "distortion_params" is not six numbers. Give k1, k2, k3, k4, p1 and p2.')
        entry = dict(zip(("k1", "k2", "k3", "k4", "p1", "p2"), listed), is_fisheye=entry.get("is_fisheye"))

    def terms(*keys: str) -> tuple[float, ...]:
        return tuple(number(entry.get(key, 0), f'{origin}: "{key}"') for key in keys)

    if model == "FULL_OPENCV":
        return Distortion("pinhole", terms("k1", "k2", "k3"), terms("k4", "k5", "k6"), terms("p1", "p2"))
    is_fisheye = model in _FISHEYE_MODELS or _is_set(entry.get("is_fisheye"))
    return Distortion("fisheye" if is_fisheye else "pinhole", terms("k1", "k2", "k3", "k4"), (), terms("p1", "p2"))
