"""The vertices of a PLY file. trimesh takes a text file that is cut short for a whole one, and fails on UTF-16."""

import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Shaped, UInt8

from fsnerf_plugin.capture.layouts.text import numbered_lines, reading
from fsnerf_plugin.capture.limits import check_point_count
from fsnerf_plugin.capture.records import ShippedCloud
from fsnerf_plugin.errors import FsnerfError

_CURE = "Export the points again, or remove the file: training can start without it."
_MAX_HEADER_LINES = 1000
_MAX_HEADER_BYTES = 1 << 16
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">"}
_OLD_TYPE_NAMES = {"char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32"}
_OLD_TYPE_NAMES |= {"uint": "uint32", "float": "float32", "double": "float64"}
_TYPES = _OLD_TYPE_NAMES | {name: name for name in (*_OLD_TYPE_NAMES.values(), "int64", "uint64")}
_COLOUR_NAMES = [("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue")]

Columns = dict[str, Shaped[np.ndarray, "points"]]


@dataclass
class _Element:
    name: str
    count: int
    types: dict[str, str] = field(default_factory=dict)
    has_lists: bool = False

    def dtype(self, byte_order: str) -> np.dtype:
        return np.dtype([(name, byte_order + np.dtype(kind).str[1:]) for name, kind in self.types.items()])


def read_ply(path: Path) -> ShippedCloud:
    header_size = _header_size(path)
    encoding, elements, header_lines = _read_header(path, header_size)
    position = next((i for i, element in enumerate(elements) if element.name == "vertex"), None)
    if position is None or not {"x", "y", "z"} <= elements[position].types.keys():
        raise FsnerfError(f"{path} has no vertices with x, y and z. {_CURE}")
    before, vertices = elements[:position], elements[position]
    check_point_count(vertices.count, path)
    if any(element.has_lists and element.count for element in (*before, vertices)):
        raise FsnerfError(f"{path} has lists in or before its vertices, which is not supported. {_CURE}")
    if vertices.count == 0:
        return ShippedCloud(np.zeros((0, 3)), np.zeros((0, 3), np.uint8), path)
    if encoding == "ascii":
        columns = _read_ascii(path, header_lines + sum(element.count for element in before), vertices)
    else:
        columns = _read_binary(path, header_size, _BYTE_ORDERS[encoding], before, vertices)
    with np.errstate(invalid="ignore"):
        xyz = np.column_stack([columns[axis] for axis in "xyz"]).astype(np.float64)
        return ShippedCloud(xyz, _colours(columns, vertices), path)


def _header_size(path: Path) -> int:
    """Return the header's size in bytes, since what follows may not be text, or -1 if no end is found (UTF-16)."""
    with reading(path), path.open("rb") as file:
        end = re.search(rb"(?im)^[ \t]*end_header[ \t\r]*\n", file.read(_MAX_HEADER_BYTES))
    return end.end() if end else -1


def _read_header(path: Path, size: int) -> tuple[str, list[_Element], int]:
    encoding, elements = "", []
    for count, (line_number, line) in enumerate(islice(numbered_lines(path, size), _MAX_HEADER_LINES), start=1):
        match line.lower().split():
            case ["ply"]:
                pass
            case _ if count == 1:
                raise FsnerfError(f"{path} is not a PLY file. {_CURE}")
            case ["comment" | "obj_info", *_]:
                pass
            case words if not "".join(words).isprintable():
                raise FsnerfError(f"{path}, line {line_number}: {line!r:.60} holds a control character. {_CURE}")
            case ["format", name, _] if name == "ascii" or name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, rows] if rows.isdecimal() and len(rows) < 19:
                elements.append(_Element(name, int(rows)))
            case ["property", "list", _, _, _] if elements:
                elements[-1].has_lists = True
            case ["property", kind, name] if elements and kind in _TYPES and name not in elements[-1].types:
                elements[-1].types[name] = _TYPES[kind]
            case ["end_header"] if encoding:
                return encoding, elements, count
            case _:
                raise FsnerfError(f"{path}, line {line_number}: {line!r:.60} does not belong in a PLY header. {_CURE}")
    raise FsnerfError(f"{path} is cut short: its header does not end. {_CURE}")


def _read_ascii(path: Path, lines_before: int, vertices: _Element) -> Columns:
    if lines_before > path.stat().st_size:
        raise FsnerfError(f"{path} is cut short: it ends before its points. {_CURE}")
    lines = islice(numbered_lines(path), lines_before, lines_before + vertices.count)
    blocks = []
    while block := list(islice(lines, 1 << 14)):
        blocks.append(np.empty((len(block), len(vertices.types))))
        for row, (line_number, line) in zip(blocks[-1], block):
            try:
                row[:] = [float(value) for value, _ in zip(line.split(), vertices.types, strict=True)]
            except ValueError:
                raise FsnerfError(
                    f"{path}, line {line_number}: {line!r:.60} is not {len(row)} numbers. {_CURE}"
                ) from None
    if (count := sum(map(len, blocks))) < vertices.count:
        raise FsnerfError(f"{path} is cut short: it holds {count:,} of {vertices.count:,} points. {_CURE}")
    return dict(zip(vertices.types, np.concatenate(blocks).T))


def _read_binary(path: Path, header_size: int, byte_order: str, before: list[_Element], vertices: _Element) -> Columns:
    with reading(path), path.open("rb") as file:
        offset = header_size + sum(element.count * element.dtype(byte_order).itemsize for element in before)
        dtype = vertices.dtype(byte_order)
        if header_size < 0 or offset + vertices.count * dtype.itemsize > path.stat().st_size:
            raise FsnerfError(f"{path} is cut short: it is too small for its {vertices.count:,} points. {_CURE}")
        rows = np.memmap(file, dtype, mode="r", offset=offset, shape=(vertices.count,))
    return {name: rows[name] for name in vertices.types}


def _colours(columns: Columns, vertices: _Element) -> UInt8[np.ndarray, "points 3"]:
    names = next((names for names in _COLOUR_NAMES if set(names) <= columns.keys()), None)
    if names is None:
        return np.full((vertices.count, 3), 128, np.uint8)
    values = np.nan_to_num(np.column_stack([columns[name] for name in names]).astype(np.float64), posinf=0, neginf=0)
    kind = vertices.types[names[0]]
    is_fraction = kind.startswith("float") and values.max() < 2
    white = 1 if is_fraction else 65535 if kind == "uint16" and values.max() > 255 else 255
    return np.round(np.clip(values, 0, white) * (255 / white)).astype(np.uint8)
