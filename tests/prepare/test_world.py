"""A drone's survey, in a world of known size and vertical that is then turned and scaled as found ones are."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from fsnerf_plugin.prepare.exif import Hints, read_hints
from fsnerf_plugin.prepare.world import find_world

TURN, SCALE = Rotation.random(random_state=1).as_matrix(), 0.07
GROUND = np.random.default_rng(0).normal(0, (30, 30, 0.5), (300, 3))


def survey(step=15.0, headings=(0, 180)):
    places = np.array([(step * x, step * y, 40.0) for x in range(4) for y in range(4)])
    poses = np.tile(np.eye(4), (len(places), 1, 1))
    poses[:, :3, :3] = TURN @ Rotation.from_euler("z", np.resize(headings, (16, 1)), degrees=True).as_matrix()
    poses[:, :3, 3] = SCALE * places @ TURN.T
    return poses, SCALE * GROUND @ TURN.T, places


def fixes(places, noise=0.7):
    """A degree of latitude is 111.2 km, and one of longitude half that at 60 degrees north."""
    east, north, height = (places + np.random.default_rng(0).normal(0, noise, places.shape)).T
    return [Hints(position=fix) for fix in zip(60 + north / 111_195, 10 + east / 55_597, height)]


def tilt(world):
    return np.degrees(np.arccos(min((world.rotation @ TURN)[2, 2], 1)))


def test_gps_gives_metres_and_the_vertical_in_spite_of_one_wild_fix():
    poses, points, places = survey(headings=(0,))
    places[0] += 300
    world = find_world(poses, points, fixes(places))
    assert world.in_metres and world.scale * SCALE == pytest.approx(1, rel=0.02) and tilt(world) < 2
    assert np.abs(world.shift).max() < 100


def test_gps_is_not_believed_over_a_few_steps():
    poses, points, places = survey(step=0.5, headings=(0,))
    world = find_world(poses, points, fixes(places, noise=0.05))
    assert not world.in_metres and not world.is_level


def test_the_ground_gives_the_vertical_unless_the_photos_could_be_of_a_wall():
    assert tilt(find_world(*survey()[:2], [Hints()] * 16)) < 1
    assert not find_world(*survey(headings=(0,))[:2], [Hints()] * 16).is_level


def test_gimbal_tags_count_only_if_they_fit_the_cameras(tmp_path, capsys):
    exif, xmp = Image.Exif(), b'<a dji:GimbalPitchDegree="-90.00" dji:GimbalRollDegree="+0.00"/>'
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (10.0, 30.0, 0.0), 3: "W", 4: (20.0, 0.0, 36.0), 6: 5.0}
    Image.new("RGB", (40, 40)).save(tmp_path / "a.jpg", exif=exif, xmp=xmp)
    hints = read_hints(tmp_path / "a.jpg")
    assert hints.position == pytest.approx((-10.5, -20.01, 5))
    assert tilt(find_world(*survey(headings=(0,))[:2], [hints] * 16)) < 0.1
    assert tilt(find_world(*survey(headings=(0, 120, 240))[:2], [Hints(up=(0, 1, 0))] * 16)) < 1
    assert "tags do not fit the cameras" in capsys.readouterr().out
