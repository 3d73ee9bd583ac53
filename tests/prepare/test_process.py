"""The posing's own process, and what is left when either process is ended."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from PIL import Image

from fsnerf_plugin import api
from fsnerf_plugin.cli.demo_scene import demo_photo, demo_poses
from tests.commands.test_viewer import eventually

IN_A_NOTEBOOK = """
import contextlib, sys, threading, torch
from fsnerf_plugin import api
from fsnerf_plugin.cli.main import main
import psutil
def look():
    while not done.wait(0.05):
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                # Between fork and exec, a child still has this script's words and libraries.
                if "serve()" in (line := " ".join(child.cmdline())) and "psutil" not in line:
                    libraries.update(part.path for part in child.memory_maps())
libraries, done = set(), threading.Event()
threading.Thread(target=look, daemon=True).start()
placed = api.prepare(*sys.argv[1:]).placed
done.set()
main(["doctor"])
in_child = [any(name in path for path in libraries) for name in ("pycolmap", "libtorch")]
print(len(placed), "pycolmap" in sys.modules, *in_child)
"""
# It stops at its first event of matching, by when the full-size copies exist.
STOPPED_HALF_WAY = """
import sys, time
from fsnerf_plugin import api
def wait(event):
    if getattr(event, "task", "") == "finding features":
        print("waiting", flush=True)
        time.sleep(600 * (not event.ended))
api.prepare(*sys.argv[1:], on_event=wait)
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index, pose in enumerate(demo_poses(7)[1:4]):
        Image.fromarray(demo_photo(pose, 256, 192)).save(folder / f"{index}.png")
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists another process's libraries")
def test_pycolmap_and_torch_are_never_in_one_process(photos, tmp_path):
    said = subprocess.check_output([sys.executable, "-c", IN_A_NOTEBOOK, photos, tmp_path / "out"], text=True)
    assert said.splitlines()[-1] == "3 False True False"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_no_copy_of_a_photo_and_no_process_outlives_the_next_command(photos, tmp_path, monkeypatch, number):
    scratch, out = tmp_path / "scratch", tmp_path / "out"
    scratch.mkdir()
    line = [sys.executable, "-c", STOPPED_HALF_WAY, photos, out]
    with psutil.Popen(
        line,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as parent:
        assert parent.stdout.readline() == b"waiting\n" and any(scratch.rglob("*.png"))
        (child,) = parent.children()
        if number == signal.SIGKILL:
            child.kill()
        parent.send_signal(number)
    eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert any(scratch.iterdir()) == (number == signal.SIGKILL) and not out.exists()
    if number == signal.SIGKILL:
        monkeypatch.setattr("tempfile.tempdir", str(scratch))
        api.prepare(photos, out)
        assert not any(scratch.iterdir())


def test_a_process_that_the_system_kills_is_one_line(photos, tmp_path):
    def kill(event):
        for child in psutil.Process().children():
            if "fsnerf_plugin.prepare.process" in " ".join(child.cmdline()):
                child.kill()

    with pytest.raises(api.ApiError, match=r"ended with status -9.*fewer photos"):
        api.prepare(photos, tmp_path / "out", on_event=kill)
    assert not (tmp_path / "out").exists()
