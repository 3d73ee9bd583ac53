import shutil

import numpy as np
import pytest

from fsnerf_plugin import api
from tests.export.conftest import stored  # noqa: F401


@pytest.fixture
def own(trained, tmp_path):
    """Opens a copy of a method's run, which a test may edit."""
    return lambda method: api.open_run(shutil.copytree(trained(method), tmp_path / method))


@pytest.fixture
def run(own):
    return own("fsnerf-splat")


@pytest.fixture
def truth(trained):
    """The demo scene's own coordinates, as the test runs have them."""
    from fsnerf_plugin.runs.opening import OpenedRun

    return Truth(OpenedRun(trained("fsnerf-splat")).from_capture().numpy())


class Truth:
    BALL, RADIUS = np.array([-0.05, 0.1, 0.45]), 0.45

    def __init__(self, from_capture):
        self.from_capture, self.unit = from_capture, float(np.linalg.norm(from_capture[:, 0]))

    def in_run(self, point):
        return self.from_capture @ [*point, 1]

    def in_capture(self, point):
        return np.linalg.solve(self.from_capture[:, :3], point - self.from_capture[:, 3])

    def pixel(self, camera, point):
        """The column and row that show a point of the capture."""
        pose = camera.camera_to_worlds[0].numpy()
        x, y, z = (self.in_run(point) - pose[:, 3]) @ pose[:, :3]
        return float(camera.cx - camera.fx * x / z) - 0.5, float(camera.cy + camera.fy * y / z) - 0.5

    def box(self, centre, sides):
        return [*self.in_run(centre), *self.unit * np.array(sides)]
