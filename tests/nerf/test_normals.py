import numpy as np
import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox

from tests.runs import open_run


@pytest.fixture(scope="module")
def draw(trained):
    """The view of a held-out photo, whose lowest tenth shows only floor."""
    pipeline = open_run(trained("fsnerf"))

    def outputs(scale, box=None):
        camera = pipeline.datamanager.eval_dataset.cameras[1:2]
        camera.rescale_output_resolution(scale)
        return pipeline.model.get_outputs_for_camera(camera, box)

    return outputs


@pytest.mark.parametrize("scale", [1, 5])
def test_a_flat_floor_has_one_normal_at_any_size(draw, scale):
    normals = draw(scale)["normals"] * 2 - 1
    floor = normals[-5 * scale :, 4 * scale : -8 * scale]
    assert np.degrees(floor[..., 2].acos().median()) < 10
    assert (floor - floor.roll(scale, dims=1)).norm(dim=-1).median() < 0.06
    # The ball in the middle is still round.
    ball = normals[20 * scale, 22 * scale : 40 * scale, :2]
    assert (ball - ball[len(ball) // 2]).norm(dim=-1).max() > 0.5


def test_space_that_is_cropped_away_has_no_normal(draw):
    outputs = draw(2, OrientedBox.from_params((0.0,) * 3, (0.0,) * 3, (0.6, 0.6, 0.6)))
    empty = outputs["accumulation"][..., 0] < 0.5
    assert 0.5 < empty.float().mean() < 0.99
    assert torch.equal(outputs["normals"][empty], torch.full((int(empty.sum()), 3), 0.5))
    assert (outputs["normals"][~empty] * 2 - 1).norm(dim=-1).median() > 0.95
