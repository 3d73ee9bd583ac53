import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from fsnerf_plugin.prepare.plan import Plan
from tests.walk_around import pose_at


def plan_of(bearings):
    """Build a plan in a world that lies at some odd angle, as the ones that are found do."""
    turn = np.eye(4)
    turn[:3, :3] = Rotation.random(random_state=0).as_matrix()
    points = np.random.default_rng(0).normal(0, 0.2, (200, 3)) @ turn[:3, :3].T
    poses = turn @ np.stack([pose_at(bearing) for bearing in bearings])
    return Plan([f"{bearing}.jpg" for bearing in bearings], poses, points, np.zeros((200, 3), np.uint8), 3.3)


def test_the_gap_in_a_ring_is_found_and_drawn(tmp_path):
    plan = plan_of([0, 30, 60, 150, 180, 210, 240, 270, 300, 330])
    (gap,) = plan.gaps()
    assert (gap.first, gap.second) == (2, 3) and gap.degrees == pytest.approx(90, abs=3)
    plan.draw(tmp_path / "plan.png")
    red, green, _ = np.asarray(Image.open(tmp_path / "plan.png"), int).transpose(2, 0, 1)
    assert (red - green > 100).sum() > 300


def test_the_far_side_of_an_arc_is_no_gap():
    assert plan_of([0, 20, 40, 60]).gaps() == []
