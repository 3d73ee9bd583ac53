import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fsnerf_plugin

RUN_ONE_KERNEL = """
import torch
from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.contracts import Samples
from fsnerf_plugin.ops.cpu.locating import _locate
one, ray = torch.ones(1), torch.tensor([[0.0, 0.0, 0.5]])
assert cpu.locate(ray, ray, Samples(one, one, one, torch.tensor([0, 1]))).tolist() == [[0.5, 0.5, 0.75]]
print("loaded" if _locate.stats.cache_hits else "compiled")
"""


@pytest.fixture
def site(tmp_path):
    """A copy of the ops beside which nothing can be cached. Root ignores permissions, so a file bars the way."""
    source, package = Path(fsnerf_plugin.__file__).parent, tmp_path / "site" / "fsnerf_plugin"
    shutil.copytree(source / "ops", package / "ops", ignore=shutil.ignore_patterns("__pycache__"))
    for module in source.glob("*.py"):
        shutil.copy(module, package)
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    return package.parent


def run_one_kernel(site: Path, user_cache: Path, before: str = "") -> str:
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(user_cache)
    return subprocess.check_output(
        [sys.executable, "-c", before + RUN_ONE_KERNEL], cwd=site, env=environment, text=True
    ).strip()


def test_kernels_of_a_read_only_package_are_cached_until_a_module_that_they_import_changes(site, tmp_path):
    files = sorted(site.rglob("*"))
    assert [run_one_kernel(site, tmp_path / "cache") for _ in range(2)] == ["compiled", "loaded"]
    assert sorted(site.rglob("*")) == files and any((tmp_path / "cache" / "fsnerf").rglob("*.nbc"))
    with (site / "fsnerf_plugin" / "ops" / "cpu" / "blending.py").open("a") as file:
        file.write("# edited\n")
    assert run_one_kernel(site, tmp_path / "cache") == "loaded"
    for helper in ("cpu/jit.py", "plain.py"):
        with (site / "fsnerf_plugin" / "ops" / helper).open("a") as file:
            file.write("# edited\n")
        assert run_one_kernel(site, tmp_path / "cache") == "compiled"


def test_kernels_run_when_there_is_nowhere_to_cache_them(site, tmp_path):
    (tmp_path / "a-file").touch()
    assert run_one_kernel(site, tmp_path / "a-file" / "cache") == "compiled"


def test_kernels_run_when_the_disk_under_their_cache_is_full(site, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_one_kernel(site, tmp_path / "cache", before=full) == "compiled"
