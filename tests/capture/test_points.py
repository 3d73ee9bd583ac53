import numpy as np
import pytest

from fsnerf_plugin.capture.layouts.ply import read_ply
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import (
    COLOURS,
    POINTS,
    ascii_ply,
    assert_has_the_points,
    assert_is_clean,
    load,
    write_transforms,
)


def load_with(root, ply: bytes):
    write_transforms(root, ply_file_path="points.ply")
    (root / "points.ply").write_bytes(ply)
    return load(root)


@pytest.mark.parametrize(("encoding", "line_end"), [("ascii", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n\r\n")])
def test_text_points_land_in_the_world_of_the_cameras(tmp_path, encoding, line_end):
    assert_has_the_points(load_with(tmp_path, ascii_ply().replace("\n", line_end).encode(encoding)))


@pytest.mark.parametrize("seed", range(20))
def test_any_order_type_and_encoding_of_properties_reads_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    encoding, order = [("ascii", "="), ("binary_little_endian", "<"), ("binary_big_endian", ">")][seed % 3]
    colour, white = [(("uchar", "u1"), 255), (("ushort", "u2"), 65535), (("float32", "f4"), 1)][rng.integers(3)]
    position = [("float", "f4"), ("double", "f8")][rng.integers(2)]
    columns = [(axis, position, POINTS[:, i]) for i, axis in enumerate("xyz")] + [("label", ("short", "i2"), -7)]
    columns += [(name, colour, COLOURS[:, i] * (white / 255)) for i, name in enumerate(["red", "green", "blue"])]
    columns = [columns[index] for index in rng.permutation(len(columns))]
    rows = np.zeros(len(POINTS), [(name, order + kind[1]) for name, kind, _ in columns])
    for name, _, values in columns:
        rows[name] = values
    header = ["ply", f"format {encoding} 1.0", "comment café end_header", "element camera 1", "property uchar id"]
    header += [f"element vertex {len(rows)}", *(f"property {kind[0]} {name}" for name, kind, _ in columns)]
    header += ["element face 0", "property list uchar int vertex_indices", "end_header", ""]
    text = "5\n" + "".join(" ".join(map(str, row)) + "\n" for row in rows.tolist())
    body = text.encode() if encoding == "ascii" else b"\5" + rows.tobytes()
    (tmp_path / "points.ply").write_bytes("\n".join(header).encode() + body)
    points = read_ply(tmp_path / "points.ply")
    np.testing.assert_allclose(points.xyz, POINTS, atol=1e-6)
    assert np.array_equal(points.rgb, COLOURS)


def test_points_that_are_not_finite_are_dropped_and_counted(tmp_path, capsys):
    points, colours = [[np.nan, 0, 0], *POINTS, [0, np.inf, 0]], [[1, 2, 3], *COLOURS, [1, 2, 3]]
    assert_has_the_points(load_with(tmp_path, ascii_ply(points, colours).encode()))
    assert f"skipping 2 of {len(points)} points" in capsys.readouterr().out


def test_points_without_colours_are_grey(tmp_path):
    ply = ascii_ply().replace("red", "nx").replace("green", "ny").replace("blue", "nz")
    assert (load_with(tmp_path, ply.encode()).outputs.metadata["points3D_rgb"] == 128).all()


@pytest.mark.parametrize("count", [0, 1, 3])
def test_few_points_or_none_do_not_upset_the_world(tmp_path, capsys, count):
    loaded = load_with(tmp_path, ascii_ply(POINTS[:count]).encode())
    assert_is_clean(loaded)
    said = capsys.readouterr().out
    assert ("points.ply holds no points" in said) == (count == 0)
    assert ("going on without them" in said) == (count < 3)
    assert len(loaded.outputs.metadata["points3D_xyz"]) == count if count == 3 else loaded.outputs.metadata == {}


def test_a_missing_point_file_is_only_a_warning(tmp_path, capsys):
    write_transforms(tmp_path, ply_file_path="gone.ply")
    assert_is_clean(load(tmp_path))
    assert "gone.ply, which are missing" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("solid cube", "is not a PLY file"),
        (ascii_ply()[:60], "PLY header"),
        (ascii_ply().replace("red", "red\0"), "line 7: .* holds a control character"),
        (ascii_ply().rsplit("\n", 2)[0], "is cut short"),
        (ascii_ply().replace("end_header\n", "end_header\n1,5 2 3 4 5 6\n"), "line 11: .* is not 6 numbers"),
    ],
    ids=["other format", "header", "stray byte", "body", "decimal comma"],
)
def test_a_broken_point_file_is_named(tmp_path, text, cause):
    with pytest.raises(FsnerfError, match=rf"points\.ply.*{cause}"):
        load_with(tmp_path, text.encode())
