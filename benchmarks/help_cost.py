"""Prints the seconds that the plugin adds to `ns-train --help`. It needs a process of its own.

Whole launches vary by more than the answer, so the libraries that nerfstudio itself needs are imported once, and each
timed run is a fork that does the rest.
"""

import contextlib
import importlib
import importlib.metadata
import io
import multiprocessing
import statistics
import sys
import time
from typing import Any
from unittest import mock

ROUNDS = 15
_entry_points = importlib.metadata.entry_points


def _without_plugins(**selection: Any) -> Any:
    return importlib.metadata.EntryPoints() if "nerfstudio" in str(selection) else _entry_points(**selection)


def _show_help(with_plugin: bool) -> None:
    finder, said = _entry_points if with_plugin else _without_plugins, io.StringIO()
    with mock.patch("importlib.metadata.entry_points", finder), mock.patch("sys.argv", ["ns-train", "--help"]):
        entrypoint = importlib.import_module("nerfstudio.scripts.train").entrypoint
        with contextlib.redirect_stdout(said), contextlib.suppress(SystemExit):
            entrypoint()
    assert "nerfacto" in said.getvalue() and ("fsnerf" in said.getvalue()) == with_plugin


def _seconds(with_plugin: bool) -> float:
    process = multiprocessing.get_context("fork").Process(target=_show_help, args=(with_plugin,))
    started = time.perf_counter()
    process.start()
    process.join()
    assert process.exitcode == 0
    return time.perf_counter() - started


if __name__ == "__main__":
    _show_help(with_plugin=False)
    for name in [name for name in sys.modules if name.split(".")[0] == "nerfstudio"]:
        del sys.modules[name]
    print(statistics.median(_seconds(True) - _seconds(False) for _ in range(ROUNDS)))
