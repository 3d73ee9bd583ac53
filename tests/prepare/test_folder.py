import numpy as np
import pytest
from PIL import ExifTags, Image

from benchmarks.phone_video import write_phone_video
from fsnerf_plugin.cli.demo_scene import Block, demo_colours, demo_photo, demo_poses
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare import folder as folder_module
from fsnerf_plugin.prepare.folder import find_originals
from fsnerf_plugin.prepare.frames import read_frames
from fsnerf_plugin.prepare.photos import Stage, read_photos
from tests.walk_around import HALL


def found(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [path.relative_to(folder).as_posix() for path in find_originals(folder, folder / "out")]


def test_whatever_is_passed_over_is_named(tmp_path, capsys):
    others = "more/b.jpg", "c.DNG", "d.mpg", "e.jxl"
    assert found(tmp_path, "a.jpg", *others, "a.dng", "a.mov", ".DS_Store", "out/images/a.jpg") == ["a.jpg"]
    said = capsys.readouterr().out
    assert "photos in more/." in said and "raw files c.DNG." in said and "out d.mpg." in said and ": e.jxl\n" in said


def test_a_folder_of_folders_is_searched(tmp_path):
    (tmp_path / "circle").symlink_to(tmp_path)
    photos = ["DCIM/100/a.jpg", "DCIM/101/a.jpg"]
    assert found(tmp_path, *photos, ".thumbnails/a.jpg", "out/images/a.jpg") == photos


def test_too_many_photos_are_refused_before_any_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "MOST_PHOTOS", 1)
    with pytest.raises(FsnerfError, match="holds 2 photos, and the limit is 1"):
        found(tmp_path, "a.jpg", "b.jpg")


def test_a_360_degree_photo_is_told_from_a_flat_one_of_its_shape(tmp_path):
    pose = demo_poses(3)[1]
    around, down = np.meshgrid((np.arange(256) + 0.5) * np.pi / 128, (np.arange(128) + 0.5) * np.pi / 128)
    rays = np.stack([np.sin(down) * np.cos(around), np.sin(down) * np.sin(around), np.cos(down)]).reshape(3, -1)
    sphere = demo_colours(pose[:3, 3], rays, [*HALL, (Block((0, 0, 9), (30, 30, 1)), HALL[1][1])])
    Image.fromarray((255 * sphere.T.reshape(128, 256, 3)).astype(np.uint8)).save(tmp_path / "sphere.jpg")
    Image.fromarray(demo_photo(pose, 256, 128)).save(tmp_path / "flat.jpg")
    unusable = read_photos(sorted(tmp_path.iterdir()), tmp_path, Stage(tmp_path))
    assert list(unusable) == ["sphere.jpg"] and "is a 360-degree picture" in unusable["sphere.jpg"]

    turning = [np.roll(Image.open(tmp_path / "sphere.jpg"), 3 * index, axis=1) for index in range(10)]
    write_phone_video(tmp_path / "sphere.mp4", zip(range(0, 1000, 100), turning))
    (tmp_path / "frames").mkdir()
    with pytest.raises(FsnerfError, match=r"sphere\.mp4 is a 360-degree picture"):
        read_frames(tmp_path / "sphere.mp4", None, Stage(tmp_path / "frames"))


def test_earlier_results_among_the_subfolders_are_not_taken_for_photos(tmp_path, capsys):
    capture = "first/transforms.json", "first/cameras.png", "first/images/a.jpg"
    scene = "second/make.json", "second/capture/images/a.jpg"
    assert found(tmp_path, "DCIM/a.jpg", *capture, *scene, "third/config.yml", "third/verdict.png") == ["DCIM/a.jpg"]
    assert "first/, second/" in capsys.readouterr().out


def test_clips_are_used_and_the_thumbnails_of_a_storage_box_are_not(tmp_path):
    names = ["DCIM/a.HIF", "DCIM/b.avif", "DCIM/c.mp4"]
    assert found(tmp_path, *names, "DCIM/@eaDir/a.HIF/THUMB_M.jpg", "__MACOSX/DCIM/a.jpg", "DCIM/masks/a.png") == names


def test_a_scanning_apps_photos_are_found_among_its_cover_picture_and_its_maps(tmp_path):
    kinds = {"images": ("RGB", "jpg"), "depth": ("I;16", "png"), "confidence": ("L", "png")}
    for name, (mode, suffix) in kinds.items():
        (tmp_path / "frames" / name).mkdir(parents=True)
        for index in range(3):
            Image.new(mode, (40, 40)).save(tmp_path / "frames" / name / f"{index}.{suffix}")
    assert found(tmp_path, "cover.jpg", "preview.mp4") == [f"frames/images/{index}.jpg" for index in range(3)]


def test_tags_are_honoured_where_the_pixels_leave_doubt(tmp_path):
    grey, green, exif = Image.new("RGB", (128, 64), "grey"), Image.new("RGB", (64, 48), (100, 160, 100)), Image.Exif()
    grey.save(tmp_path / "sphere.jpg", xmp=b"<GPano:ProjectionType>equirectangular</GPano:ProjectionType>")
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    green.save(tmp_path / "adobe.jpg", exif=exif, quality=100)
    paths, stage = sorted(tmp_path.iterdir()), Stage(tmp_path)
    assert list(read_photos(paths, tmp_path, stage)) == ["sphere.jpg"]
    # By the published matrix from Adobe RGB to sRGB, red is 1.398 R - 0.398 G, and blue 1.043 B - 0.043 G.
    assert Image.open(stage.photos[0].copy).getpixel((9, 9)) == pytest.approx((52, 161, 96), abs=3)
