import numpy as np
import pytest
from PIL import Image

from benchmarks.phone_video import write_phone_video
from fsnerf_plugin.cli.demo_scene import Block, demo_colours, demo_photo, demo_poses
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare import folder as folder_module
from fsnerf_plugin.prepare.folder import find_photos
from fsnerf_plugin.prepare.frames import read_frames
from fsnerf_plugin.prepare.photos import Stage, read_photos
from tests.walk_around import HALL


def found(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [path.relative_to(folder).as_posix() for path in find_photos(folder, folder / "out")]


def test_whatever_is_passed_over_is_named(tmp_path, capsys):
    others = "more/b.jpg", "c.DNG", "d.mov", "e.jxl"
    assert found(tmp_path, "a.jpg", *others, "a.dng", "a.mov", ".DS_Store", "out/images/a.jpg") == ["a.jpg"]
    said = capsys.readouterr().out
    assert "photos in more/." in said and "raw files c.DNG." in said and "out d.mov." in said and ": e.jxl\n" in said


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
