import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.poses import relative_rotation_errors


def test_rotation_error_ignores_the_world_and_finds_the_one_bad_camera():
    truth = Rotation.random(3, random_state=0).as_matrix()
    found = Rotation.random(random_state=1).as_matrix() @ truth
    found[2] = found[2] @ Rotation.from_euler("y", 5, degrees=True).as_matrix()
    assert relative_rotation_errors(found, truth) == pytest.approx(np.array([0, 5, 5]), abs=1e-6)
