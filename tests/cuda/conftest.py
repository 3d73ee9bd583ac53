import pytest

from fsnerf_plugin.ops.cuda.extensions import EXTENSIONS, load_extension


@pytest.fixture(scope="session")
def device():
    """The first run builds nerfacc's and gsplat's extensions."""
    for extension in EXTENSIONS:
        load_extension(extension)
    return "cuda"
