import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.poses import position_error, relative_rotation_errors, right_cameras, summary


def test_rotation_error_ignores_the_world_and_finds_the_one_bad_camera():
    truth = Rotation.random(3, random_state=0).as_matrix()
    found = Rotation.random(random_state=1).as_matrix() @ truth
    found[2] = found[2] @ Rotation.from_euler("y", 5, degrees=True).as_matrix()
    assert relative_rotation_errors(found, truth) == pytest.approx(np.array([0, 5, 5]), abs=1e-6)


def test_position_error_ignores_the_world_and_its_scale():
    truth = np.tile(np.eye(4)[:3], (3, 1, 1))
    truth[:, 0, 3] = 0, 5, 10
    found = Rotation.random(random_state=1).as_matrix() @ truth
    found[:, :, 3] = 3 * found[:, :, 3] + 7
    assert position_error(found, truth) == pytest.approx(0, abs=1e-9)
    assert position_error(found[::-1], truth) == pytest.approx(1)


def test_the_right_cameras_are_the_largest_group_that_agrees():
    errors = np.array([5, 5, 5, 1, 1, 1])
    assert right_cameras(errors, np.zeros(4)) == (1, 2, 3)
    assert right_cameras(errors, np.array([0, 0, 0, -11])) == (1, 2)
    assert right_cameras(np.array([4]), np.zeros(2)) == ()


def test_the_summary_counts_the_very_cameras_that_the_baseline_had_right():
    rows = [{"name": "subset-0", "placed": ["a", "b", "c"], "right": ["a", "b"]}]
    counts = summary(rows, [{"name": "subset-0", "placed": ["b", "d", "e"], "right": ["b", "d"]}])
    assert counts["written_with_a_wrong_camera"] == 1
    assert (counts["right_in_baseline"], counts["of_those_still_placed"]) == (2, 1)
