"""Runs the real commands, and measures them."""

import os
import platform
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_gigabytes: float
    """An upper bound: a child starts with the size of the process that launched it."""
    cpu_seconds: float
    """Of all threads. Unlike `seconds`, other programs hardly change it."""


def command(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def training(method: str, data: Path, run: Path, *flags: object, vis: str = "tensorboard") -> list[str]:
    """The ns-train line whose files go to `run`, a folder that ends in EXPERIMENT/METHOD/TIMESTAMP."""
    place = "--output-dir", run.parents[2], "--experiment-name", run.parents[1].name, "--timestamp", run.name
    return [str(word) for word in (command("ns-train"), method, "--data", data, *place, "--vis", vis, *flags)]


def measured(arguments: Sequence[object], log: Path, source: Path | None = None) -> Cost:
    """`source` is a folder with another version of the plugin to run."""
    environment = os.environ | ({"PYTHONPATH": str(source.absolute())} if source else {})
    log.parent.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    with log.open("w") as file:
        process = subprocess.Popen([str(word) for word in arguments], stdout=file, stderr=file, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{arguments[0]} failed: see {log}")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return Cost(time.perf_counter() - started, gigabytes, usage.ru_utime + usage.ru_stime)


def source_at(commit: str, work: Path) -> Path:
    """A folder with the plugin and its benchmarks as they were at that commit."""
    archive, folder = work.absolute() / "source.zip", work / "source"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    line = ["git", "archive", "--output", str(archive), commit, "fsnerf_plugin", "benchmarks"]
    subprocess.run(line, cwd=Path(__file__).parents[1], check=True)
    shutil.unpack_archive(archive, folder)
    return folder


def machine() -> dict[str, object]:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    facts = dict(re.findall(r"^(model name|cpu family|cpu MHz)\s*: (.*)$", info, re.MULTILINE))
    versions = {name: version(name) for name in ("torch", "numba")}
    return {"cores": os.cpu_count(), "python": platform.python_version(), **facts, **versions}
