"""The rules between the package's parts."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fsnerf_plugin

ROOT = Path(fsnerf_plugin.__file__).parent
MAY_IMPORT = {
    "ops": set(),
    "capture": set(),
    "geometry": {"ops"},
    "scene": {"geometry", "ops"},
    "nerf": {"scene", "geometry", "ops"},
    "splat": {"scene", "geometry", "ops"},
    "training": {"capture", "scene", "geometry", "ops"},
}


def imports_of(part):
    for path in (ROOT / part).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
                yield from (".".join([*prefix, alias.name]).split(".") for alias in node.names)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_data_flows_one_way(part):
    used = {name[1] for name in imports_of(part) if name[0] == "fsnerf_plugin"}
    assert used <= MAY_IMPORT[part] | {part, "console", "errors"}


def test_the_ops_do_not_import_nerfstudio():
    assert "nerfstudio" not in {name[0] for name in imports_of("ops")}


def test_only_the_ops_choose_between_the_back_ends():
    for part in ("scene", "nerf", "splat"):
        assert not [name for name in imports_of(part) if name[1:3] in (["ops", "cpu"], ["ops", "cuda"])]


def test_registering_the_methods_loads_no_compiler_and_changes_no_stock_method():
    code = """
import sys, yaml
from nerfstudio.plugins import registry
discover, registry.discover_methods = registry.discover_methods, lambda: ({}, {})
from nerfstudio.configs.method_configs import method_configs
before = yaml.dump(method_configs)
assert set(discover()[0]) == {"fsnerf", "fsnerf-splat"}
assert yaml.dump(method_configs) == before
assert not {"numba", "gsplat.cuda._backend", "nerfacc.cuda._backend"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
