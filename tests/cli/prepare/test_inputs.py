"""`fsnerf prepare` on what people really shoot: their formats, lenses, bars and turntables."""

import math
import zipfile
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from benchmarks.phone_video import walk_picture, walk_pose, write_phone_video
from fsnerf_plugin import api
from fsnerf_plugin.capture.layouts.detect import read_capture
from fsnerf_plugin.cli.demo_scene import Block, demo_colours, demo_depth, demo_photo
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare import photos as photos_module
from tests.cli.prepare.helpers import FOCAL, HEIGHT, POSES, WIDTH, assert_true_poses, exif_of, frames, prepare
from tests.prepare.floor import blotches
from tests.walk_around import HALL, pose_at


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
