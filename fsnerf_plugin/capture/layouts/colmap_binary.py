"""COLMAP's binary files. nerfstudio's readers allocate whatever a count claims, and keep every feature in memory."""

import os
import struct
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fsnerf_plugin.capture.layouts.colmap_cameras import PARAMETERS, PosedImage, calibration_of, parameter_names
from fsnerf_plugin.capture.layouts.text import reading
from fsnerf_plugin.capture.limits import check_photo_count, check_point_count
from fsnerf_plugin.capture.records import Calibration, ShippedCloud
from fsnerf_plugin.errors import FsnerfError

_FEATURE_BYTES = 24
_OBSERVATION_BYTES = 8
_MAX_NAME_BYTES = 4096


class _Records:
    """A cursor that never runs past the end of its file."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self.bytes_left = path.stat().st_size

    def damaged(self) -> FsnerfError:
        return FsnerfError(f"{self._path} is cut short or damaged. Copy it again, or run COLMAP again.")

    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self._file.read(self._advance(struct.calcsize(layout))))

    def skip(self, size: int) -> None:
        self._file.seek(self._advance(size), os.SEEK_CUR)

    def take_name(self) -> str:
        name = b""
        while (character := self.take("c")[0]) != b"\0":
            name += character
            if len(name) > _MAX_NAME_BYTES:
                raise self.damaged()
        return name.decode("utf-8", errors="surrogateescape")

    def _advance(self, size: int) -> int:
        if size > self.bytes_left:
            raise self.damaged()
        self.bytes_left -= size
        return size


@contextmanager
def _records(path: Path) -> Iterator[tuple[_Records, int]]:
    with reading(path), path.open("rb") as file:
        records = _Records(file, path)
        yield records, records.take("<Q")[0]
        if records.bytes_left:
            raise records.damaged()


def read_cameras(path: Path) -> dict[int, Calibration]:
    cameras = {}
    with _records(path) as (records, count):
        check_photo_count(count, path)
        for _ in range(count):
            camera_id, model_number, width, height = records.take("<IiQQ")
            origin = f"{path}, camera {camera_id}"
            model = dict(enumerate(PARAMETERS)).get(model_number, f"number {model_number}")
            values = records.take(f"<{len(parameter_names(model, origin))}d")
            cameras[camera_id] = calibration_of(model, width, height, values, origin)
    return cameras


def read_images(path: Path) -> list[PosedImage]:
    images = []
    with _records(path) as (records, count):
        check_photo_count(count, path)
        for _ in range(count):
            _, *pose, camera_id = records.take("<I7dI")
            images.append(PosedImage(records.take_name(), camera_id, pose[:4], pose[4:]))
            records.skip(_FEATURE_BYTES * records.take("<Q")[0])
    return images


def read_points(path: Path) -> ShippedCloud:
    xyz, rgb = array("d"), bytearray()
    with _records(path) as (records, count):
        check_point_count(count, path)
        for _ in range(count):
            _, x, y, z, colour, _, track_length = records.take("<Q3d3sdQ")
            xyz.extend((x, y, z))
            rgb += colour
            records.skip(_OBSERVATION_BYTES * track_length)
    return ShippedCloud(np.array(xyz).reshape(-1, 3), np.array(rgb, np.uint8).reshape(-1, 3), path)
