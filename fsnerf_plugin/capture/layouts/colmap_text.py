"""COLMAP's text files. nerfstudio's readers cut names at a space, and lose step when a blank line is removed."""

import os
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fsnerf_plugin.capture.layouts.colmap_cameras import PosedImage, calibration_of
from fsnerf_plugin.capture.layouts.text import number, numbered_lines, reading
from fsnerf_plugin.capture.limits import MAX_POINTS, check_photo_count, check_point_count
from fsnerf_plugin.capture.records import Calibration, ShippedCloud
from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError

_ALIKE = bytes.maketrans(b"\r123456789", b"\n000000000")


def read_cameras(path: Path) -> dict[int, Calibration]:
    cameras: dict[int, Calibration] = {}
    for origin, line in _entries(path):
        camera_id, model, *rest = _fields(line, 5, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS", origin)
        width, height, *values = _numbers(rest, origin)
        if _identifier(camera_id, origin) in cameras:
            raise FsnerfError(f"{origin}: camera {camera_id} is listed twice. Remove one of its lines.")
        cameras[_identifier(camera_id, origin)] = calibration_of(model.upper(), width, height, values, origin)
        check_photo_count(len(cameras), path)
    _compare_count(path, len(cameras))
    return cameras


def read_images(path: Path) -> list[PosedImage]:
    check_photo_count(_stated_count(path), path)
    images: list[PosedImage] = []
    features_may_follow = False
    for origin, line in _entries(path):
        fields = line.split()
        if features_may_follow and _is_features(fields):
            if len(fields) % 3:
                raise FsnerfError(f"{origin} is cut short or damaged: features come in threes. Copy the file again.")
            features_may_follow = False
            continue
        _fields(line, 10, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME", origin)
        pose, name = _numbers(fields[1:8], origin), line.split(maxsplit=9)[9].strip('"')
        images.append(PosedImage(name, _identifier(fields[8], origin), pose[:4], pose[4:]))
        check_photo_count(len(images), path)
        features_may_follow = True
    _compare_count(path, len(images))
    return images


def read_points(path: Path) -> ShippedCloud:
    check_point_count(_stated_count(path), path)
    check_point_count(_count_entries(path), path)
    values = array("d")
    for origin, line in _entries(path):
        values.extend(_numbers(_fields(line, 7, "POINT3D_ID X Y Z R G B", origin)[1:7], origin))
    rows = np.array(values).reshape(-1, 6)
    _compare_count(path, len(rows))
    return ShippedCloud(rows[:, :3], np.clip(np.nan_to_num(rows[:, 3:]), 0, 255).astype(np.uint8), path)


def _is_features(fields: list[str]) -> bool:
    """Tell a line of features, all numbers, from that of a photo named like a number, which has ten fields."""
    is_photo = len(fields) == 10 and fields[0].isdecimal()
    return not is_photo and all(re.fullmatch(r"[-+.0-9eE]+", field) for field in fields[9:12] or fields)


def _entries(path: Path) -> Iterator[tuple[str, str]]:
    return ((f"{path}, line {index}", line) for index, line in numbered_lines(path) if not line.startswith("#"))


def _fields(line: str, at_least: int, expected: str, origin: str) -> list[str]:
    fields = line.split()
    if len(fields) < at_least:
        raise FsnerfError(f"{origin} is cut short or damaged: it should hold {expected}. Export the model again.")
    return fields


def _numbers(fields: list[str], origin: str) -> list[float]:
    return [number(field, f"{origin}: a value") for field in fields]


def _identifier(field: str, origin: str) -> int:
    value = number(field, f"{origin}: the camera's number")
    if not value.is_integer():
        raise FsnerfError(f"{origin}: {field} is not a camera's number. Export the model again.")
    return int(value)


def _stated_count(path: Path) -> int:
    """Read the count from the comments at the top, without decoding the file. UTF-16 only adds zeros to ASCII."""
    with reading(path), path.open("rb") as file:
        stated = re.search(rb"# Number of \w+: ([0-9]{1,18})", file.read(4096).replace(b"\0", b""))
    return int(stated[1]) if stated else 0


def _count_entries(path: Path) -> int:
    """Count the lines that start with a digit, without decoding the file, until they are over the limit."""
    count = 0
    with reading(path), path.open("rb") as file:
        while count <= MAX_POINTS and (block := file.read(1 << 24)):
            count += block.translate(_ALIKE, b"\0 \t").count(b"\n0")
    return count


def _compare_count(path: Path, count: int) -> None:
    """Report a shortfall. It is an error only in mid-line, since people delete entries and leave the count."""
    if count >= (stated := _stated_count(path)):
        return
    shortfall = f"holds {count:,} of the {stated:,} entries that it announces"
    with reading(path), path.open("rb") as file:
        file.seek(-2, os.SEEK_END)  # In UTF-16 a line's end takes two bytes.
        if not set(file.read()) & set(b"\r\n"):
            raise FsnerfError(f"{path} is cut short: it {shortfall}. Copy it again, or correct the count at its top.")
    warn(f"{path} {shortfall}. If it is cut short, copy it again.")
