import pytest

from fsnerf_plugin.ops.cuda.extensions import load_extension
from fsnerf_plugin.ops.cuda.libraries import EXTENSIONS


@pytest.fixture(scope="session")
def device():
    """The first run builds nerfacc's and gsplat's extensions."""
    for extension in EXTENSIONS:
        load_extension(extension)
    return "cuda"
