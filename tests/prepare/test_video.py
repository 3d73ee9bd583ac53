from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.phone_video import write_phone_video
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare import video as video_module
from fsnerf_plugin.prepare.frames import read_frames
from fsnerf_plugin.prepare.photos import Stage
from fsnerf_plugin.prepare.video import Video

WIDTH, HEIGHT = 96, 160


def wall(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (HEIGHT // 5, 100, 3), np.uint8)
    return np.asarray(Image.fromarray(noise).resize((500, HEIGHT), Image.Resampling.BICUBIC))


def sliding(path, offsets, blurred=(), seeds=None):
    """Film a camera that slides along a wall. Frame i is at i tenths of a second."""
    walls = [wall(0), wall(1)]

    def picture(index, offset):
        shifts = range(5) if index in blurred else [2]
        views = [walls[seeds[index] if seeds else 0][:, offset + shift :][:, :WIDTH] for shift in shifts]
        return np.mean(views, axis=0).astype(np.uint8)

    write_phone_video(path, [(100 * index, picture(index, offset)) for index, offset in enumerate(offsets)])
    return path


def taken(path, count=None):
    stage = Stage(path.parent)
    read_frames(path, count, stage)
    return [int(photo.name[3:5] + photo.name[6]) for photo in stage.photos]


def first_picture(path):
    video = Video(path)
    return np.asarray(video.picture(next(video.frames())[1]), int)


def write(path, picture, codec="libx264", count=1, set_up=lambda stream: None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25)
        stream.height, stream.width = picture.shape[:2]
        set_up(stream)
        for index in range(count):
            frame = av.VideoFrame.from_ndarray(np.roll(picture, 2 * index, axis=1).copy(), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_frames_are_spread_by_distance_and_not_by_time(tmp_path):
    trembling = [0, 1] * 15
    offsets = np.array([*trembling, *range(0, 60, 2), *range(60, 180, 6)])
    steps = np.diff(offsets[taken(sliding(tmp_path / "walk.mp4", offsets), 6)])
    assert steps == pytest.approx(np.full(5, 30), abs=14)


def test_blurred_frames_are_passed_over(tmp_path):
    blurred = [index for index in range(60) if index % 4]
    chosen = taken(sliding(tmp_path / "walk.mp4", range(0, 120, 2), blurred), 8)
    assert len(chosen) == 8 and not set(chosen) & set(blurred)


def test_the_count_follows_the_distance(tmp_path):
    for name in ("near", "far"):
        (tmp_path / name).mkdir()
    near = taken(sliding(tmp_path / "near/a.mp4", range(0, 80, 2)))
    assert len(near) < len(taken(sliding(tmp_path / "far/a.mp4", [*range(0, 400, 8), *range(400, 0, -8)])))


def test_asking_for_more_frames_than_there_are_says_so(tmp_path, capsys):
    assert len(taken(sliding(tmp_path / "walk.mp4", range(0, 30, 3)), 50)) == 10
    assert "only 10 frames that differ" in capsys.readouterr().out


def test_a_trembling_hand_is_no_movement(tmp_path):
    with pytest.raises(FsnerfError, match="camera does not move"):
        taken(sliding(tmp_path / "still.mp4", [0, 2, 1, 3] * 15))


def test_a_cut_is_named_and_both_parts_are_taken(tmp_path, capsys):
    chosen = taken(sliding(tmp_path / "cut.mp4", range(0, 120, 2), seeds=[0] * 30 + [1] * 30))
    assert "has a cut, or moves too quickly to follow, after 0:02.9" in capsys.readouterr().out
    assert min(chosen) < 10 and max(chosen) > 50


@pytest.mark.parametrize("name", ["walk.mp4", "walk.mkv"])
def test_a_file_that_was_cut_short_is_used_as_far_as_it_goes(tmp_path, capsys, name):
    path = sliding(tmp_path / name, range(0, 300, 5))
    (tmp_path / "whole").mkdir()
    read_frames(path, 4, Stage(tmp_path / "whole"))
    assert "warning" not in capsys.readouterr().out
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    assert 10 < max(taken(path)) < 45
    assert "damaged or cut short at 0:0" in capsys.readouterr().out


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_a_frame_is_turned_as_its_tag_says(tmp_path, quarters, mirrored):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    path = write(tmp_path / "a.mov", stored, set_up=lambda s: s.set_display_rotation(90 * quarters, hflip=mirrored))
    expected = np.rot90(stored, quarters)[:, :: -1 if mirrored else 1]
    assert np.abs(first_picture(path) - expected).mean() < 3


def test_hdr_comes_out_in_the_colours_that_went_in(tmp_path):
    colours = np.array([[190, 40, 40], [40, 160, 60], [50, 70, 190], [118, 118, 118]], np.uint8)
    picture = np.repeat(np.repeat(colours[:, None], 32, axis=0), 64, axis=1)
    # With a single frame, x265 at times gives a timestamp that MOV cannot hold.
    write_phone_video(tmp_path / "hdr.mov", [(100 * index, picture) for index in range(5)], hdr=True)
    assert first_picture(tmp_path / "hdr.mov")[16::32, 32] == pytest.approx(colours, abs=4)


def test_wide_pixels_become_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    assert first_picture(write(tmp_path / "a.mp4", wall(0)[:48, :48], set_up=widen)).shape == (48, 64, 3)


@pytest.mark.parametrize(("name", "codec"), [("a:b.avi", "mpeg4"), ("a.webm", "libvpx"), ("a.h264", "libx264")])
def test_other_containers_are_read_whole(tmp_path, name, codec):
    video = Video(write(tmp_path / name, wall(0)[:48, :64], codec, count=5))
    assert [seconds for seconds, _ in video.frames()] == pytest.approx(np.arange(5) / 25)
    assert video.damaged_at is None


def test_what_is_no_video_or_too_long_is_refused_by_name(tmp_path, monkeypatch):
    (tmp_path / "notes.mp4").write_text("shopping")
    with pytest.raises(FsnerfError, match=r"notes\.mp4 is not a video"):
        Video(tmp_path / "notes.mp4")
    Image.fromarray(wall(0)).save(tmp_path / "one.jpg")
    with pytest.raises(FsnerfError, match=r"one\.jpg is a single picture"):
        taken(tmp_path / "one.jpg")
    monkeypatch.setattr(video_module, "MAX_MINUTES", 0.01)
    with pytest.raises(FsnerfError, match="Trim it"):
        Video(sliding(tmp_path / "long.mp4", range(10)))


def test_a_video_whose_tags_are_not_utf_8_is_read(tmp_path):
    def set_up(stream):
        stream.container.metadata["title"] = stream.metadata["title"] = "cafX"

    path = write(tmp_path / "a.mkv", wall(0)[:, :WIDTH], set_up=set_up)
    path.write_bytes(path.read_bytes().replace(b"cafX", b"caf\xe9"))
    assert first_picture(path).shape == (HEIGHT, WIDTH, 3)


def test_a_video_whose_frames_are_too_far_apart_to_follow_gives_them_all(tmp_path, capsys):
    chosen = taken(sliding(tmp_path / "steps.mp4", range(0, 400, 50), seeds=[0, 1] * 4))
    assert chosen == list(range(8)) and "warning" not in capsys.readouterr().out


def test_a_subject_that_moves_before_a_fixed_camera_is_movement(tmp_path):
    def picture(offset):
        pixels = wall(0)[:, :WIDTH].copy()
        pixels[50:110] = wall(1)[50:110, offset:][:, :WIDTH]
        return pixels

    write_phone_video(tmp_path / "turn.mp4", [(100 * index, picture(2 * index)) for index in range(30)])
    assert len(taken(tmp_path / "turn.mp4")) >= 12
