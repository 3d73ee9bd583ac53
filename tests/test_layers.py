"""The rules between the package's parts."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import fsnerf_plugin

ROOT = Path(fsnerf_plugin.__file__).parent
MAY_IMPORT = {
    "ops": set(),
    "capture": set(),
    "prepare": {"capture"},
    "geometry": {"ops"},
    "scene": {"geometry", "ops"},
    "nerf": {"scene", "geometry", "ops"},
    "splat": {"scene", "geometry", "ops"},
    "training": {"capture", "scene", "geometry", "ops"},
    "export": {"methods", "training", "splat", "scene", "geometry", "ops"},
}


def imports_in(path):
    """Also those inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
            yield from (".".join([*prefix, alias.name]).split(".") for alias in node.names)


def imports_of(part):
    for path in (ROOT / part).rglob("*.py"):
        yield from imports_in(path)


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        tuple(part for part in path.relative_to(ROOT.parent).with_suffix("").parts if part != "__init__"): path
        for path in ROOT.rglob("*.py")
    }
    graph = {
        module: {tuple(name if tuple(name) in paths else name[:-1]) for name in imports_in(path)} & paths.keys()
        for module, path in paths.items()
    }
    assert ("fsnerf_plugin", "training", "trainer") in graph["fsnerf_plugin", "training", "run_config"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_two_classes_have_one_name():
    trees = (ast.parse(path.read_text()) for path in ROOT.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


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
