import pytest
from PIL import Image

from fsnerf_plugin.cli.demo_scene import demo_photo
from fsnerf_plugin.prepare import posing
from tests.cli.prepare.helpers import HEIGHT, POSES, WIDTH


@pytest.fixture(scope="module")
def pictures():
    return [Image.fromarray(demo_photo(pose, WIDTH, HEIGHT)) for pose in POSES]


@pytest.fixture
def photos(tmp_path, pictures):
    folder = tmp_path / "my photos"
    folder.mkdir()
    for index, picture in enumerate(pictures[:3]):
        picture.save(folder / f"{index}.png")
    return folder


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """This saves each test the start of another Python. tests/prepare/test_process.py has the real thing."""
    monkeypatch.setattr("fsnerf_plugin.prepare.capture.call_in_own_process", lambda _, *given: posing.pose(*given))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my scene"
