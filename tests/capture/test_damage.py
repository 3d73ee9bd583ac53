"""Whatever happens to a file, reading it gives a usable capture or a message; and no header is taken at its word."""

import copy
import struct
import tracemalloc
import zlib
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from PIL import Image

from fsnerf_plugin.capture.images import open_photo
from fsnerf_plugin.capture.layouts.detect import read_capture
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import POSES, ascii_ply, load, render, write_colmap, write_json, write_llff, write_transforms


def write_with_ply(root, binary=False):
    write_transforms(root, ply_file_path="points.ply")
    header = ascii_ply(np.zeros((5, 3))).split("end_header")[0].replace("ascii", "binary_little_endian")
    (root / "points.ply").write_bytes(
        f"{header}end_header\n".encode() + bytes(5 * 27) if binary else ascii_ply().encode()
    )


FILES = {
    "json": ("transforms.json", write_transforms),
    "npy": ("poses_bounds.npy", write_llff),
    "text ply": ("points.ply", write_with_ply),
    "binary ply": ("points.ply", lambda root: write_with_ply(root, binary=True)),
    **{
        name + suffix: (f"sparse/0/{name}{suffix}", lambda root, suffix=suffix: write_colmap(root, suffix))
        for name in ("cameras", "images", "points3D")
        for suffix in (".bin", ".txt")
    },
}


def damaged(data: bytes, rng) -> bytes:
    at = int(rng.integers(len(data)) if rng.random() < 0.5 else rng.integers(min(len(data), 200)))
    length = int(rng.integers(1, 9))
    junk = [rng.bytes(length), b"\xff" * length, bytes(length), b"9" * length, b"", b" nan ", b"\n"][rng.integers(7)]
    return data[:at] + junk + (data[at + length :] if rng.random() < 0.85 else b"")


def assert_usable_or_explained(root):
    try:
        capture = read_capture(root)
        points = capture.read_points()
        lenses = [view.calibration.lens_for(view.path, (48, 36)) for view in capture.views]
    except FsnerfError as error:
        assert str(root) in str(error)
        return
    assert points is None or points.xyz.shape == points.rgb.shape
    for view, lens in zip(capture.views, lenses):
        assert np.isfinite(view.pose).all() and np.linalg.det(view.pose[:, :3]) == pytest.approx(1)
        assert 0 < lens.fx < np.inf and 0 < lens.fy < np.inf and np.isfinite([lens.cx, lens.cy]).all()


@pytest.mark.parametrize("kind", FILES)
def test_random_damage_to_a_pose_or_point_file_never_crashes(tmp_path, kind):
    name, write = FILES[kind]
    write(tmp_path)
    rng, data = np.random.default_rng(0), (tmp_path / name).read_bytes()
    for _ in range(60):
        (tmp_path / name).write_bytes(damaged(data, rng))
        assert_usable_or_explained(tmp_path)


def test_any_json_value_in_any_place_never_crashes(tmp_path):
    clean, rng = write_transforms(tmp_path), np.random.default_rng(0)
    values = [None, True, -1, 0, 1e308, float("nan"), "", "x" * 300, "\0", "..", "/", [], [[]], [1] * 16, {}, {"a": 1}]
    keys = [*clean, "file_path", "transform_matrix", "mask_path", "k1", "camera_model", "distortion_params", "x_fov"]
    keys += ["ply_file_path", "applied_transform", "applied_scale", "train_filenames", "test_filenames"]
    for _ in range(150):
        contents = copy.deepcopy(clean)
        place = contents if rng.random() < 0.5 else contents["frames"][0]
        place[keys[rng.integers(len(keys))]] = values[rng.integers(len(values))]
        write_json(tmp_path / "transforms.json", contents)
        assert_usable_or_explained(tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_random_damage_to_an_image_never_crashes(tmp_path, suffix):
    Image.fromarray(render(POSES[0])).save(path := tmp_path / f"photo{suffix}")
    rng, data = np.random.default_rng(0), path.read_bytes()
    for _ in range(60):
        path.write_bytes(damaged(data, rng))
        with suppress(FsnerfError):
            assert open_photo(path).mode in ("RGB", "RGBA")


@pytest.mark.parametrize("kind", ["cameras.bin", "images.bin", "points3D.bin", "npy", "binary ply"])
def test_a_binary_file_cut_anywhere_is_refused_by_name(tmp_path, kind):
    name, write = FILES[kind]
    write(tmp_path)
    data = (tmp_path / name).read_bytes()
    for length in np.linspace(0, len(data) - 1, 15).astype(int):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(FsnerfError, match=name):
            load(tmp_path)


@contextmanager
def refused_in_little_memory(message):
    tracemalloc.start()
    try:
        with pytest.raises(FsnerfError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def claim(count):
    return lambda data: struct.pack("<Q", count) + data[8:]


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("images.bin", claim(2**60), "limit is 20,000"),
        ("images.bin", lambda data: data.replace(b".png\0\4\0\0\0\0", b".png\0\4\0\0\0\1"), "cut short"),
        ("points3D.bin", claim(10**7 + 1), "limit is 10,000,000"),
        ("points3D.bin", claim(10**7), "cut short"),
        ("binary ply", lambda data: data.replace(b"vertex 5", b"vertex 99999999999"), "limit is 10,000,000"),
        ("binary ply", lambda data: data.replace(b"vertex 5", b"vertex 9999999"), "cut short"),
        ("text ply", lambda data: data.replace(b"vertex ", b"vertex 99999"), "cut short"),
        ("npy", lambda data: data.replace(b"(4, 17), }        ", b"(400000000, 17), }"), "cut short"),
    ],
)
def test_a_count_that_only_a_header_claims_costs_no_memory(tmp_path, kind, change, message):
    name, write = FILES[kind]
    write(tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with refused_in_little_memory(message):
        read_capture(tmp_path).read_points()


def test_an_oversized_json_file_is_not_read(tmp_path):
    with (tmp_path / "transforms.json").open("wb") as file:
        file.truncate(65_000_000)
    with refused_in_little_memory("limit of 64 MB"):
        read_capture(tmp_path)


def claim_size(png, width, height):
    data = png.read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    png.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize("side", [11_000, 1_000_000])
@pytest.mark.parametrize("pillows_own_limit", [None, 89_478_485])
def test_a_photo_over_the_pixel_limit_is_refused_from_its_header(tmp_path, monkeypatch, side, pillows_own_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_own_limit)
    Image.new("RGB", (8, 8)).save(path := tmp_path / "huge.png")
    claim_size(path, side, side)
    with pytest.raises(FsnerfError, match=r"huge\.png is .*over the limit of 120 megapixels"):
        open_photo(path)


def test_more_training_pixels_than_memory_should_hold_are_refused_from_the_headers(tmp_path):
    write_transforms(tmp_path, POSES[np.arange(40) % 4])
    for path in (tmp_path / "images").iterdir():
        claim_size(path, 12_000, 9_000)
    with pytest.raises(FsnerfError, match=r"4,320 megapixels, and the limit is 4,000.*--downscale-factor"):
        load(tmp_path, downscale_factor=1, train_on_all=True)
