"""The rules between the package's parts."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fsnerf_plugin

ROOT = Path(fsnerf_plugin.__file__).parent
ANYONE_MAY_IMPORT = {
    "console",
    "disk",
    "errors",
    "events",
    "fitting",
    "kinds",
    "quota",
    "results",
    "signals",
    "terminal",
}
MODELS = {"nerf", "splat", "scene", "geometry", "ops"}
MAY_IMPORT = {
    "ops": set(),
    "capture": set(),
    "prepare": {"capture"},
    "geometry": {"ops"},
    "scene": {"geometry", "ops"},
    "nerf": {"scene", "geometry", "ops"},
    "splat": {"scene", "geometry", "ops"},
    "ns": {"capture"},
    # Reading a config.yml takes the classes that it names, which `methods` and `training` have.
    "runs": {"methods", "training", "ns", "capture", *MODELS},
    "training": {"methods", "runs", "ns", "capture", "scene", "geometry", "ops"},
    "surface": {"runs", "capture", *MODELS},
    "export": {"surface", "runs", "splat", "scene", "geometry", "ops"},
}


def imports_in(path):
    """Also those inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
            yield from (".".join([*prefix, alias.name]).split(".") for alias in node.names)


def imports_of(part):
    """The viewer's panel is a front end, as the API is, and may import any part."""
    for path in set((ROOT / part).rglob("*.py")) - set((ROOT / "ns" / "panel").glob("*.py")):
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


def files_that_match(pattern):
    return {path.relative_to(ROOT).as_posix() for path in ROOT.rglob("*.py") if re.search(pattern, path.read_text())}


def test_only_ns_reads_the_stack_a_threads_class_or_the_log_writers_globals():
    tricks = r"currentframe|walk_stack|walk_tb|f_locals|_getframe|type\(threading|threading\.enum|writer\.[A-Z_]{5}"
    assert {name.partition("/")[0] for name in files_that_match(tricks)} == {"ns"}


def test_only_the_migrations_ask_which_format_a_run_has():
    """The one other place refuses a format that is newer than any it knows."""
    asking = r"""\["format"\]|get\("format"|config\.format|as_format"""
    assert files_that_match(asking) == {"runs/migrations.py", "runs/checkpoints.py"}


def test_nothing_branches_on_a_methods_name():
    assert files_that_match(r'''[=!]= "fsnerf(-splat)?"''') == {"runs/migrations.py"}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_data_flows_one_way(part):
    used = {name[1] for name in imports_of(part) if name[0] == "fsnerf_plugin"}
    assert used <= MAY_IMPORT[part] | {part} | ANYONE_MAY_IMPORT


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
