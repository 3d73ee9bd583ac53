import json
import math
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageDraw
from PIL.ExifTags import Base as Tag
from scipy.spatial.transform import Rotation

from benchmarks.phone_video import walk_picture, walk_pose, write_phone_video
from benchmarks.poses import relative_rotation_errors
from fsnerf_plugin import api
from fsnerf_plugin.capture.layouts.detect import read_capture
from fsnerf_plugin.cli.demo_scene import Block, demo_colours, demo_depth, demo_focal_length, demo_photo, demo_poses
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare import photos as photos_module
from fsnerf_plugin.prepare import posing
from tests.prepare.floor import blotches
from tests.walk_around import HALL, pose_at

WIDTH, HEIGHT = 256, 192
POSES = demo_poses(7)[1:5]
FOCAL = demo_focal_length(WIDTH)


@pytest.fixture(scope="module")
def pictures():
    return [Image.fromarray(demo_photo(pose, WIDTH, HEIGHT)) for pose in POSES]


@pytest.fixture
def photos(tmp_path, pictures):
    folder = tmp_path / "my photos"
    folder.mkdir()
    for index, picture in enumerate(pictures[:3]):
        picture.save(folder / f"{index}.png")
    return folder


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """This saves each test the start of another Python. tests/prepare/test_process.py has the real thing."""
    monkeypatch.setattr("fsnerf_plugin.prepare.capture.call_in_own_process", lambda _, *given: posing.pose(*given))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my scene"


def prepare(*arguments):
    main(["prepare", *map(str, arguments)])


def frames(out):
    return json.loads((out / "transforms.json").read_text())["frames"]


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def exif_of(focal_mm, orientation=1):
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif)[Tag.FocalLengthIn35mmFilm] = focal_mm
    return exif.tobytes()


def assert_true_poses(out, poses=POSES):
    found = np.stack([frame["transform_matrix"] for frame in frames(out)])
    truth = poses[: len(found)]
    # Three photos this small leave the focal length, and so the angles between them, uncertain by a tenth.
    assert relative_rotation_errors(found[:, :3, :3], truth[:, :3, :3]).max() < 2
    # Rotations alone would not notice a mirrored or inverted position.
    found_step, true_step = ((np.linalg.inv(poses[0]) @ poses[-1])[:3, 3] for poses in (found, truth))
    assert found_step / np.linalg.norm(found_step) == pytest.approx(true_step / np.linalg.norm(true_step), abs=0.03)


def test_the_command_finds_the_true_poses_quietly_and_ends_with_the_next_line(photos, out):
    originals = contents(photos)
    command = [sys.executable, "-m", "fsnerf_plugin.cli.main", "prepare", photos, out]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.endswith(f"ns-train fsnerf-splat --data '{out}'\n")
    assert done.stderr == ""
    assert contents(photos) == originals
    assert sorted(path.name for path in out.iterdir()) == ["cameras.png", "images", "points.ply", "transforms.json"]
    assert len(frames(out)) == 3
    assert_true_poses(out)

    capture = read_capture(out, prefer_llff=False)
    points, view = capture.read_points(), capture.views[1]
    x, y, z = ((points.xyz - view.pose[:, 3]) @ view.pose[:, :3]).T
    columns, rows = WIDTH / 2 - view.calibration.fx * x / z, HEIGHT / 2 + view.calibration.fy * y / z
    seen = np.asarray(Image.open(view.path))[rows.astype(int) % HEIGHT, columns.astype(int) % WIDTH]
    assert len(seen) > 100 and np.median(np.abs(seen.astype(int) - points.rgb)) < 6


def test_heic_and_turned_jpeg_come_out_upright_with_the_exif_focal_length(tmp_path, out, pictures, capfd, monkeypatch):
    monkeypatch.setattr(photos_module, "MATCHING_SIDE", 224)
    pillow_heif.register_heif_opener()
    folder = tmp_path / "phone"
    folder.mkdir()
    focal_mm = round(FOCAL * math.hypot(36, 24) / math.hypot(WIDTH, HEIGHT))
    on_its_side = [picture.transpose(Image.Transpose.ROTATE_90) for picture in pictures]
    on_its_side[0].save(folder / "IMG_1.HEIC", exif=exif_of(focal_mm, orientation=6), quality=90)
    on_its_side[1].save(folder / "IMG_1.JPG", exif=exif_of(focal_mm, orientation=6), quality=95)
    pictures[2].save(folder / "IMG_2.jpeg", exif=exif_of(focal_mm), quality=95)
    prepare(folder, out)
    assert_true_poses(out)
    for frame, picture in zip(frames(out), pictures[:3], strict=True):
        written = Image.open(out / frame["file_path"])
        assert not written.getexif()
        assert np.abs(np.asarray(written, float) - np.asarray(picture)).mean() < 5
        assert frame["fl_x"] == pytest.approx(focal_mm / math.hypot(36, 24) * math.hypot(WIDTH, HEIGHT))
    assert capfd.readouterr().err == ""


def test_an_exif_focal_length_that_the_photos_contradict_is_corrected(tmp_path, out, pictures):
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"{index}.jpg", exif=exif_of(26), quality=95)
    prepare(tmp_path, out)
    assert frames(out)[0]["fl_x"] == pytest.approx(FOCAL, rel=0.06)


def test_a_second_camera_is_placed_and_each_useless_photo_is_named_with_advice(photos, out, pictures, capsys):
    pictures[3].resize((320, 240), Image.Resampling.BICUBIC).save(photos / "3.png")
    Image.new("RGB", (WIDTH, HEIGHT), "grey").save(photos / "wall.png")
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    Image.fromarray(noise).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(photos / "elsewhere.png")
    (photos / "cut.jpg").write_bytes(b"\xff\xd8")
    prepare(photos, out)
    said = capsys.readouterr().out
    assert "wall.png was not placed. It has almost no detail" in said
    assert "elsewhere.png was not placed. It shares nothing" in said
    assert "cut.jpg is damaged" in said and "placed 4 of 7" in said
    assert sorted(path.name for path in (out / "images").iterdir()) == ["0.png", "1.png", "2.png", "3.png"]
    assert frames(out)[3]["fl_x"] / frames(out)[0]["fl_x"] == pytest.approx(320 / WIDTH, rel=0.05)


def test_turning_on_the_spot_writes_nothing_and_says_to_step_sideways(tmp_path, out, capsys):
    for degrees in (0, 6, 12):
        pose = POSES[1].copy()
        pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("y", degrees, degrees=True).as_matrix()
        Image.fromarray(demo_photo(pose, WIDTH, HEIGHT)).save(tmp_path / f"{degrees}.png")
    with pytest.raises(FsnerfError, match="no two photos"):
        prepare(tmp_path, out)
    assert "Step sideways" in capsys.readouterr().out
    assert not out.exists()


def test_an_earlier_capture_is_replaced_only_on_request_and_only_whole(photos, out, monkeypatch):
    (out / "images").mkdir(parents=True)
    for name in ("images/old.png", "images/0.png", "notes.txt"):
        (out / name).write_text("old")
    (out / "images/painted.png").write_text("the user's own mask")
    frame = {"file_path": "images/old.png", "mask_path": "images/painted.png", "transform_matrix": np.eye(4).tolist()}
    (out / "transforms.json").write_text(json.dumps({"fl_x": 100, "frames": [frame]}))
    before = contents(out)
    with pytest.raises(FsnerfError, match="--overwrite"):
        prepare(photos, out)

    def rename(source, target, real=Path.rename):
        if source.name == "transforms.json" and source.parent != out:
            raise OSError("No space left on device")
        return real(source, target)

    with monkeypatch.context() as patch, pytest.raises(FsnerfError, match="No space left"):
        patch.setattr(Path, "rename", rename)
        prepare(photos, out, "--overwrite")
    assert contents(out) == before

    prepare(photos, out, "--overwrite")
    assert len(frames(out)) == 3 and not (out / "images/old.png").exists()
    assert (out / "notes.txt").read_text() == (out / "images/0.png").read_text() == "old"
    assert (out / "images/painted.png").exists()


def test_an_interrupt_while_writing_leaves_no_folder(photos, out, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "move", interrupt)
    with pytest.raises(SystemExit, match="130"):
        prepare(photos, out)
    assert not out.exists()


@pytest.mark.parametrize("through_links", [False, True])
def test_not_even_overwrite_replaces_the_originals(photos, out, through_links):
    shutil.copytree(photos, out / "images")
    for path in photos.iterdir():
        path.unlink()
        path.symlink_to(out / "images" / path.name)
    with pytest.raises(FsnerfError, match="would replace the originals"):
        prepare(photos if through_links else out / "images", out, "--overwrite")


def test_bad_paths_are_named(photos, out, tmp_path):
    with pytest.raises(FsnerfError, match="absent is not a folder"):
        prepare(tmp_path / "absent", out)
    (tmp_path / "empty").mkdir()
    with pytest.raises(FsnerfError, match="empty holds 0 readable"):
        prepare(tmp_path / "empty", out)
    with pytest.raises(FsnerfError, match="--num-frames is for a video"):
        prepare(photos, out, "--num-frames", 5)
    with pytest.raises(FsnerfError, match=r"0\.png is not a folder that you can write to"):
        prepare(photos, photos / "0.png" / "scene")


def test_without_the_extra_it_says_what_to_install(photos, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(FsnerfError, match="pip install pycolmap"):
        prepare(photos, out)
    for name, value in (("system", "Darwin"), ("machine", "arm64"), ("release", "22.6.0")):
        monkeypatch.setattr(platform, name, lambda value=value: value)
    with pytest.raises(FsnerfError, match=r"pycolmap has wheels only for.*give fsnerf that capture"):
        prepare(photos, out)


def test_a_portrait_video_gives_upright_frames_with_their_true_poses(tmp_path, out):
    angles = np.linspace(-15, 15, 16)
    pictures = (walk_picture(angle, 180, 320, 260, blurred=index % 2) for index, angle in enumerate(angles))
    write_phone_video(tmp_path / "walk.mov", zip(range(0, 1600, 100), pictures))
    prepare(tmp_path / "walk.mov", out, "--num-frames", 5)
    taken = [int(Path(frame["file_path"]).stem[3:].replace("s", "")) // 100 for frame in frames(out)]
    assert len(taken) == 5 and not any(index % 2 for index in taken)
    assert (frames(out)[0]["w"], frames(out)[0]["h"]) == (180, 320)
    assert_true_poses(out, np.stack([walk_pose(angle) for angle in angles[taken]]))


def test_photos_held_both_ways_share_one_lens(photos, out, pictures):
    pictures[3].transpose(Image.Transpose.ROTATE_90).save(photos / "3.png")
    prepare(photos, out)
    truth = POSES.copy()
    truth[3, :3, :3] = truth[3, :3, :3] @ Rotation.from_euler("z", -90, degrees=True).as_matrix()
    assert [frame["fl_x"] for frame in frames(out)] == pytest.approx([frames(out)[0]["fl_x"]] * 4)
    assert_true_poses(out, truth)


def test_bars_and_a_strip_are_cropped_and_a_logo_is_masked(tmp_path, out, pictures, capsys):
    for index, picture in enumerate(pictures):
        framed = Image.new("RGB", (WIDTH + 60, HEIGHT + 30))
        framed.paste("white", (0, HEIGHT, *framed.size))
        framed.paste(picture, (30, 0))
        ImageDraw.Draw(framed).text((40, HEIGHT + 8), f"f/1.8 ISO {100 + 17 * index}", "black")
        ImageDraw.Draw(framed).text((200, 10), "CHANNEL 4", "yellow", stroke_width=1, stroke_fill="black")
        framed.save(tmp_path / f"{index}.png")
    prepare(tmp_path, out)
    said, frame = capsys.readouterr().out, frames(out)[0]
    assert "cropped a bar or a strip off 0.png" in said and "masked a logo" in said
    assert WIDTH - 4 <= frame["w"] <= WIDTH and HEIGHT - 4 <= frame["h"] <= HEIGHT
    kept = np.asarray(Image.open(out / frame["mask_path"]))
    assert not kept[12:20, 172:215].any() and kept.mean() > 0.93
    assert_true_poses(out)
    prepare(tmp_path, out, "--overwrite")


def test_a_cropped_copy_is_left_out_and_masks_are_carried_along(photos, out, pictures, capsys):
    pictures[1].crop((50, 0, WIDTH, 160)).save(photos / "edited.png")
    mask = Image.new("L", (WIDTH // 2, HEIGHT // 2), 255)
    mask.paste(0, (0, 0, 20, 30))
    mask.save(photos / "2_mask.png")
    assert api.prepare(photos, out).left_out == {"edited.png": "It is a copy of 1.png."}
    assert_true_poses(out)
    masks = [view.mask for view in read_capture(out, prefer_llff=False).views]
    assert masks[:2] == [None, None] and (~np.asarray(Image.open(masks[2].path))).sum() == 40 * 60


def test_a_zip_file_with_avif_photos_is_read_and_a_damaged_one_is_named(tmp_path, out, pictures):
    with zipfile.ZipFile(tmp_path / "album.zip", "w") as archive:
        for index, picture in enumerate(pictures):
            with archive.open(f"../album/{index}.avif", "w") as file:
                picture.save(file, "AVIF", quality=95, speed=10)
    prepare(tmp_path / "album.zip", out)
    assert len(frames(out)) == 4 and sorted(path.name for path in tmp_path.iterdir()) == ["album.zip", "my scene"]
    (tmp_path / "cut.zip").write_bytes((tmp_path / "album.zip").read_bytes()[:1000])
    with pytest.raises(FsnerfError, match=r"cut\.zip is damaged.*Unpack it"):
        prepare(tmp_path / "cut.zip", tmp_path / "other")


def test_two_clips_give_one_capture(tmp_path, out):
    for name, angles in (("a", np.linspace(-15, 0, 6)), ("b", np.linspace(2, 17, 6))):
        pictures = (walk_picture(angle, 180, 320, 260, blurred=False) for angle in angles)
        write_phone_video(tmp_path / f"{name}.mp4", zip(range(0, 600, 100), pictures))
    assert [name[:2] for name in api.prepare(tmp_path, out, num_frames=3).placed] == ["a-"] * 3 + ["b-"] * 3


def photo_through(pose, focal, fisheye=False):
    x, y = np.meshgrid(*((np.arange(2 * side) + 0.5 - side) / (2 * focal) for side in (WIDTH, HEIGHT)))
    radius = np.hypot(x, y)
    rays = np.stack([x, -y, -radius / np.tan(radius) if fisheye else -np.ones_like(x)]).reshape(3, -1)
    colours = demo_colours(pose[:3, 3], pose[:3, :3] @ (rays / np.linalg.norm(rays, axis=0)))
    return Image.fromarray((255 * colours.T.reshape(2 * HEIGHT, 2 * WIDTH, 3)).astype(np.uint8)).reduce(2)


@pytest.mark.parametrize("focals", [[230] * 4 + [330] * 4, [140] * 8], ids=["zoom", "fisheye"])
def test_the_lenses_are_those_that_fit(tmp_path, out, focals):
    fisheye = focals[0] < 200
    poses = np.stack([pose_at(9 * i - 30, 16 + 12 * (i % 2), (2.2 if fisheye else 3) + i % 3 / 4) for i in range(8)])
    for index, (pose, focal) in enumerate(zip(poses, focals)):
        photo_through(pose, focal, fisheye).save(tmp_path / f"{index}.png")
    prepare(tmp_path, out)
    assert [frame["fl_x"] for frame in frames(out)] == pytest.approx(focals, rel=0.04)
    assert {frame["camera_model"] for frame in frames(out)} == {"OPENCV_FISHEYE" if fisheye else "OPENCV"}
    assert_true_poses(out, poses)


def test_a_cropped_photo_without_its_original_gets_its_own_optical_centre(tmp_path, out):
    poses = np.stack([pose_at(9 * i - 25, 16 + 12 * (i % 2), 3 + i % 3 / 4) for i in range(6)])
    for index, pose in enumerate(poses):
        photo_through(pose, 230).crop((60 * (index == 2), 0, WIDTH, HEIGHT)).save(tmp_path / f"{index}.png")
    prepare(tmp_path, out)
    assert [frame["cx"] for frame in frames(out)] == pytest.approx([128, 128, 68, 128, 128, 128], abs=5)
    assert_true_poses(out, poses)


def test_the_subject_on_a_turntable_is_cut_out_of_the_room(tmp_path, out, capsys):
    poses, room = np.stack([pose_at(12 * index, 25, 4) for index in range(6)]), blotches(0, WIDTH, HEIGHT)
    table = [(Block((0, 0, -0.1), (1.0, 1.0, 0.1)), HALL[0][1])]
    subjects = [np.isfinite(depth := demo_depth(pose, WIDTH, HEIGHT, table)) & (depth < 10) for pose in poses]
    for index, (pose, subject) in enumerate(zip(poses, subjects)):
        background = np.dstack([room // 3, room // 2, 100 + room // 2])
        pixels = np.where(subject[..., None], demo_photo(pose, WIDTH, HEIGHT, table), background)
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    prepare(tmp_path, out)
    assert "as on a turntable" in capsys.readouterr().out and len(frames(out)) == 6
    assert_true_poses(out, poses)
    opaque = np.asarray(Image.open(out / frames(out)[2]["file_path"]))[..., 3] > 127
    assert opaque[subjects[2]].mean() > 0.9 and opaque[~subjects[2]].mean() < 0.04


def test_when_most_photos_cannot_be_placed_one_cause_is_given_and_make_stops(photos, out, capsys):
    for index in range(8):
        Image.fromarray(blotches(index, WIDTH, HEIGHT)).save(photos / f"other-{index}.png")
    with pytest.raises(FsnerfError, match=r"8 of the 11 photos .* could not be placed.*overlap too little"):
        main(["make", str(photos), str(out)])
    assert "done" not in capsys.readouterr().out and not (out / "capture").exists()
    prepare(photos, out / "capture")
    assert capsys.readouterr().out.count("warning") == 1 and len(frames(out / "capture")) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_with_one_line_and_leaves_nothing(photos, out, tmp_path, monkeypatch, capfd, request, number):
    # A shell starts its background jobs deaf to Ctrl-C.
    before = signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(number, before or signal.SIG_DFL))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr("fsnerf_plugin.prepare.graph.find_features", lambda *_: signal.raise_signal(number))
    with pytest.raises(SystemExit):
        prepare(photos, out)
    said = capfd.readouterr()
    assert said.out.endswith("fsnerf: interrupted\n") and said.err == ""
    assert not out.exists() and not any(scratch.iterdir())


def test_two_photos_that_leave_the_focal_length_open_are_placed_only_with_exif(tmp_path, out, pictures, capsys):
    """Two cameras that look at one point from one distance fit any focal length."""
    for index, picture in enumerate(pictures[:2]):
        picture.save(tmp_path / f"{index}.jpg", quality=95)
    with pytest.raises(FsnerfError, match="no two photos"):
        prepare(tmp_path, out)
    assert "leave its focal length open" in capsys.readouterr().out
    for index, picture in enumerate(pictures[:2]):
        picture.save(tmp_path / f"{index}.jpg", exif=exif_of(39), quality=95)
    prepare(tmp_path, out)
    assert_true_poses(out)
