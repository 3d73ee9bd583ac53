import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def splat_run(trained):
    from fsnerf_plugin.runs.opening import OpenedRun

    return OpenedRun(trained("fsnerf-splat"))


@pytest.fixture
def stored(tmp_path):
    """A copy of the first release's tiny runs, with their capture. They were trained somewhere else."""
    return shutil.copytree(Path(__file__).parents[1] / "training" / "stored" / "format-1", tmp_path / "stored")
