"""Fixtures import the plugin late, so that the tests of the ops run without nerfstudio."""

import os

import pytest


def pytest_configure(config):
    """Runs choose a GPU where there is one, and only the `cuda` tests are written for that."""
    if config.getoption("markexpr") != "cuda":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def capture(tmp_path_factory):
    """Ten photos of the demo scene at 64x48, of which 0 and 8 are held out."""
    from fsnerf_plugin.cli.demo_scene import write_demo_capture

    folder = tmp_path_factory.mktemp("scenes") / "still-life"
    write_demo_capture(folder, width=64, height=48)
    return folder


@pytest.fixture(params=["fsnerf", "fsnerf-splat"])
def method(request):
    return request.param


@pytest.fixture(scope="session")
def trained(capture, tmp_path_factory):
    """The folder of a finished run of a method, on four photos. Tests must not change it."""
    from functools import cache

    from tests.runs import ns_train

    @cache
    def run(method):
        return ns_train(method, capture, tmp_path_factory.mktemp("trained"), "--max-num-iterations", "200")

    return run


@pytest.fixture
def start(capture, tmp_path):
    """Makes a trainer that is ready for its first step."""
    from itertools import count

    from tests.runs import set_up

    runs = count()
    return lambda method, *flags, data=capture: set_up(method, data, tmp_path / f"run-{next(runs)}", *flags)
