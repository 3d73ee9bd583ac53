import json
import shutil
import unicodedata

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import (
    FOCAL,
    NAMES,
    POSES,
    assert_is_clean,
    load,
    write_blender,
    write_json,
    write_transforms,
)

CAMERA_KEYS = ("fl_x", "fl_y", "cx", "cy", "w", "h")


def each_frame(key, change):
    return lambda c: {**c, "frames": [{**frame, key: change(frame[key])} for frame in c["frames"]]}


def only(**camera):
    return lambda c: {"frames": c["frames"], **camera}


def as_strings(value):
    if isinstance(value, dict):
        return {key: as_strings(entry) for key, entry in value.items()}
    return [as_strings(entry) for entry in value] if isinstance(value, list) else str(value)


SAME_CAPTURE = {
    "untouched": lambda c: c,
    "backslashes": each_frame("file_path", lambda p: ".\\" + p.replace("/", "\\")),
    "windows path": each_frame("file_path", lambda p: "C:\\Users\\Ann\\scan\\" + p.replace("/", "\\")),
    "path from another machine": each_frame("file_path", lambda p: f"/home/ann/scan/{p}"),
    "path from a renamed folder": each_frame("file_path", lambda p: f"/home/ann/raw/{p[7:]}"),
    "path from another working folder": each_frame("file_path", lambda p: f"../scans/one/{p}"),
    "line ends left on names": each_frame("file_path", lambda p: p + "\r\n"),
    "bare names": each_frame("file_path", lambda p: p[7:]),
    "no extension": each_frame("file_path", lambda p: p[:-4]),
    "another extension": each_frame("file_path", lambda p: p[:-4] + ".jpg"),
    "upper case": each_frame("file_path", str.upper),
    "three rows": each_frame("transform_matrix", lambda m: m[:3]),
    "flat matrix": each_frame("transform_matrix", lambda m: np.ravel(m).tolist()),
    "scaled camera object": each_frame("transform_matrix", lambda m: (np.array(m) * [3, 3, 3, 1]).tolist()),
    "numbers as strings": as_strings,
    "sizes as floats": lambda c: {**c, "w": 48.0, "h": 36.0},
    "nulls": lambda c: {**c, "k1": None, "camera_model": None, "ply_file_path": None},
    "blank camera model": lambda c: {**c, "camera_model": ""},
    "angle across": only(camera_angle_x=np.radians(48)),
    "angle down": only(camera_angle_y=2 * np.arctan(18 / FOCAL)),
    "angle in degrees": only(x_fov=48),
    "focal length alone": only(fl_x=FOCAL),
    "posed at a larger size": lambda c: {**c, **{key: c[key] * 84 for key in CAMERA_KEYS}},
    "per-frame cameras": lambda c: {"frames": [{**f, **{key: c[key] for key in CAMERA_KEYS}} for f in c["frames"]]},
    "a frame's angle over the shared focal length": lambda c: {
        "fl_x": 500,
        "frames": [{**frame, "camera_angle_x": np.radians(48)} for frame in c["frames"]],
    },
    "shuffled and repeated": lambda c: {**c, "frames": c["frames"][::-1] + c["frames"][:1]},
}


@pytest.mark.parametrize("form", SAME_CAPTURE)
def test_each_way_of_writing_a_capture_reads_as_the_clean_one(tmp_path, form):
    write_json(tmp_path / "transforms.json", SAME_CAPTURE[form](write_transforms(tmp_path)))
    assert_is_clean(load(tmp_path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_saved_again_on_windows_opens(tmp_path, encoding):
    contents = write_transforms(tmp_path, names=[f"café {name}" for name in NAMES])
    text = json.dumps(contents, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "transforms.json").write_bytes(text.encode(encoding))
    assert_is_clean(load(tmp_path))


def test_comments_and_trailing_commas_are_skipped_but_not_inside_names(tmp_path):
    contents = write_transforms(tmp_path, names=[f"a,] {name}" for name in NAMES])
    text = json.dumps(contents).replace("images/", "images//").replace("]}]", '],}, /* {"w": 1},\n */ ]')
    (tmp_path / "transforms.json").write_text(f'// the 5" vase\n{text[:-1]}, // "w": 96\n}}')
    assert_is_clean(load(tmp_path))


@pytest.mark.parametrize("folder", ["images\\", "C:\\users\\new\\images\\"])
def test_windows_paths_pasted_without_doubling_the_backslashes_open(tmp_path, folder):
    contents = write_transforms(tmp_path, names=["0 é.png", "frame.png", "r_0.png", "top.png"])
    (tmp_path / "transforms.json").write_text(json.dumps(contents).replace("images/", folder))
    assert_is_clean(load(tmp_path))


def test_a_numbered_folder_does_not_stand_in_for_a_missing_one(tmp_path):
    contents = write_transforms(tmp_path)
    shutil.move(tmp_path / "images", tmp_path / "cam_2")
    write_json(tmp_path / "transforms.json", each_frame("file_path", lambda path: f"cam/{path[7:]}")(contents))
    with pytest.raises(FsnerfError, match="none of the photos"):
        load(tmp_path)


def test_accents_spelled_the_macos_way_are_the_same_name(tmp_path):
    contents = write_transforms(tmp_path, names=[unicodedata.normalize("NFD", f"é{name}") for name in NAMES])
    composed = each_frame("file_path", lambda path: unicodedata.normalize("NFC", path))
    write_json(tmp_path / "transforms.json", composed(contents))
    assert_is_clean(load(tmp_path))


@pytest.mark.parametrize("seed", range(6))
def test_origin_unit_and_axes_of_the_world_leave_no_trace(tmp_path, seed):
    rng = np.random.default_rng(seed)
    unit, turn = 10.0 ** rng.uniform(-6, 6), Rotation.random(random_state=seed).as_matrix()
    contents = write_transforms(tmp_path)
    origin = rng.normal(size=3) * 5e6  # As far out as map coordinates in metres.
    for frame, pose in zip(contents["frames"], POSES):
        moved = np.column_stack([turn @ pose[:3, :3], unit * (turn @ pose[:3, 3] + origin)])
        frame["transform_matrix"] = moved.tolist()
    write_json(tmp_path / "transforms.json", contents)
    assert_is_clean(load(tmp_path))


def test_poses_map_back_to_the_world_before_the_files_own_transform(tmp_path):
    applied = np.array([[1.0, 0, 0, 0.5], [0, 0, 1, -2], [0, -1, 0, 1]])
    contents = write_transforms(tmp_path, applied_transform=applied.tolist(), applied_scale=4)
    for frame, pose in zip(contents["frames"], POSES):
        frame["transform_matrix"] = (applied @ pose * [1, 1, 1, 4]).tolist()
    write_json(tmp_path / "transforms.json", contents)
    outputs = load(tmp_path).outputs
    original = outputs.transform_poses_to_original_space(outputs.cameras.camera_to_worlds, "opengl")
    np.testing.assert_allclose(original, POSES[:, :3], atol=1e-5)


def test_a_copied_capture_uses_its_own_photos_and_not_those_its_paths_lead_to(tmp_path):
    write_transforms(tmp_path / "old", POSES[::-1])
    point_at_old = each_frame("file_path", lambda path: str(tmp_path / "old" / path))
    write_json(tmp_path / "new/transforms.json", point_at_old(write_transforms(tmp_path / "new")))
    assert_is_clean(load(tmp_path / "new"))


def test_photos_may_lie_outside_the_folder_of_the_pose_file(tmp_path):
    contents = write_transforms(tmp_path)
    (tmp_path / "poses").mkdir()
    write_json(tmp_path / "poses/mine.json", each_frame("file_path", lambda path: f"../{path}")(contents))
    assert_is_clean(load(tmp_path / "poses/mine.json"))


@pytest.mark.parametrize("states_size", [True, False])
def test_a_capture_shipped_with_only_its_small_copies_opens(tmp_path, states_size):
    contents = write_transforms(tmp_path)
    shutil.move(tmp_path / "images", tmp_path / "images_4")
    camera = {key: contents[key] * 4 for key in CAMERA_KEYS[: 6 if states_size else 4]}
    write_json(tmp_path / "transforms.json", only(**camera)(contents))
    assert_is_clean(load(tmp_path))


def test_missing_and_unposed_photos_are_skipped_and_named_as_they_are(tmp_path, capsys):
    contents = write_transforms(tmp_path)
    contents["frames"].append({**contents["frames"][0], "file_path": "images/[bold]gone[/x] :smile:.png"})
    write_json(tmp_path / "transforms.json", contents)
    for name in ("[red]extra.png", "._000.png", ".DS_Store", "Thumbs.db"):
        (tmp_path / "images" / name).write_bytes(b"junk")
    assert_is_clean(load(tmp_path))
    printed = capsys.readouterr().out
    assert "skipping 1 missing: images/[bold]gone[/x] :smile:.png" in printed
    assert "no pose for [red]extra.png;" in printed


def test_blender_reads_as_the_clean_capture_and_thins_its_test_views(tmp_path):
    write_blender(tmp_path, "train")
    write_blender(tmp_path, "test", np.repeat(POSES[:1], 200, axis=0))
    for data in (tmp_path, tmp_path / "transforms_test.json"):
        loaded = load(data)
        assert_is_clean(loaded)
        assert loaded.config.choices["held_out"] == [f"test/r_{index}.png" for index in range(0, 200, 8)]


def test_cameras_of_different_sizes_keep_their_own(tmp_path):
    contents = write_transforms(tmp_path)
    contents["frames"][2] |= {"fl_x": 70, "fl_y": 71, "cx": 23, "cy": 19}
    write_json(tmp_path / "transforms.json", contents)
    assert torch.allclose(load(tmp_path).train.cameras.fy[:, 0], torch.tensor([FOCAL, FOCAL, 71, FOCAL]))


def matrices(change):
    return each_frame("transform_matrix", lambda matrix: change(np.array(matrix)).tolist())


BROKEN = {
    "not finite": matrices(lambda m: m + np.diag([np.nan, 0, 0, 0])),
    "singular or skewed": matrices(lambda m: m * [1, 0, 1, 1]),
    "mirror image": matrices(lambda m: m * [1, -1, 1, 1]),
    "transpose it": matrices(lambda m: m.T),
    "not a 4x4 or 3x4 matrix": matrices(lambda m: m[:3, :3]),
    "focal length is 0": lambda c: {**c, "fl_x": 0},
    "focal length is inf": lambda c: {**c, "fl_y": 10**400},
    "'53,9', which is not a number": lambda c: {**c, "fl_x": "53,9"},
    "has no focal length": only(w=48, h=36),
    "in radians": only(camera_angle_x=48),
    "not in millimetres or fractions": lambda c: {**c, "fl_x": 1.12, "fl_y": 1.5, "cx": 0.5, "cy": 0.5},
    "may have been resized": only(fl_x=FOCAL * 2, cx=48, cy=36),
    "not an image size": lambda c: {**c, "w": 0},
    "cropped or turned": lambda c: {**c, "w": 36, "h": 48},
    "distortion is not finite": lambda c: {**c, "k1": float("inf")},
    "EQUIRECTANGULAR cameras are not supported": lambda c: {**c, "camera_model": "EQUIRECTANGULAR"},
    "two different poses": each_frame("file_path", lambda _: "images/000.png"),
    "none of the photos": each_frame("file_path", lambda path: f"elsewhere/{path}"),
    "lists no photos": lambda c: {**c, "frames": []},
    'no list of "frames"': lambda c: c["frames"],
    'frame 0 has no "file_path"': lambda c: {**c, "frames": [3]},
    "limit is 20,000": lambda c: {**c, "frames": [0] * 20_001},
    "names none of the posed photos": lambda c: {**c, "train_filenames": ["nowhere.png"]},
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_pose_file_is_named_with_its_fault(tmp_path, cause):
    write_json(tmp_path / "transforms.json", BROKEN[cause](write_transforms(tmp_path)))
    with pytest.raises(FsnerfError, match=cause) as raised:
        load(tmp_path)
    assert str(tmp_path / "transforms.json") in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"frames": [,', "not valid JSON at line 2, column 12"),
        ("", "not valid JSON"),
        ("[" * 100_000, "too deep"),
        ('{"fl_x": 1, "fl_x": 2}', '"fl_x" two different values'),
    ],
    ids=["syntax", "empty", "nested", "repeated key"],
)
def test_invalid_json_is_explained(tmp_path, text, cause):
    (tmp_path / "transforms.json").write_text(text)
    with pytest.raises(FsnerfError, match=cause):
        load(tmp_path)


def test_a_name_that_fits_two_files_is_not_guessed(tmp_path):
    write_json(tmp_path / "transforms.json", SAME_CAPTURE["another extension"](write_transforms(tmp_path)))
    (tmp_path / "images/000.tif").touch()
    with pytest.raises(FsnerfError, match=r"could be 000\.png or 000\.tif"):
        load(tmp_path)
