"""What takes too long for the test suite: a busy viewer, repeated kills, and the plugin's cost to other methods."""

import contextlib
import io
import multiprocessing
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from nerfstudio.utils.eval_utils import eval_setup
from websockets.exceptions import ConnectionClosed

from benchmarks.commands import free_port, training
from benchmarks.quality import METHODS
from benchmarks.viewer_client import ViewerClient
from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.cli.demo_scene import write_demo_capture
from fsnerf_plugin.runs.checkpoints import saved_steps

VIEWS = "fsnerf-data", "--num-views", "4"
# nerfstudio holds training back while the camera moves, so the clients must leave it gaps.
SECONDS_BETWEEN_ACTIONS = 0.4
ACTIONS = {
    "Max res": [64, 128, 256],
    "Output type": ["rgb", "depth", "accumulation", "coverage"],
    "Enable ": [True, False],
    "Background color": [[255, 0, 0], [0, 0, 0]],
}


def parts(work: Path, steps: int, kills: int, only: str) -> Iterator[dict]:
    shutil.rmtree(work, ignore_errors=True)
    write_demo_capture(work / "capture")
    measures = {f"soak_{method}": partial(soak, method, work, steps) for method in METHODS} | {
        "kills": lambda: [kill(METHODS[attempt % 2], work, attempt) for attempt in range(kills)],
        "seconds_added_to_help": seconds_added_to_help,
    }
    return ({name: measure()} for name, measure in measures.items() if re.search(only, name))


def soak(method: str, work: Path, steps: int) -> dict:
    port, rng, log = free_port(), random.Random(0), work / f"soak-{method}.log"
    poses = FsnerfDataParserConfig(data=work / "capture").setup().get_dataparser_outputs().cameras.camera_to_worlds
    flags = "--max-num-iterations", steps, "--viewer.websocket-port", port, "--viewer.quit-on-train-completion", True
    line = training(method, work / "capture", work / "soak" / method / "run", *flags, *VIEWS, vis="viewer+tensorboard")
    with log.open("w") as file:
        process = psutil.Popen(line, stdout=file, stderr=file)
    while "Step (% Done)" not in log.read_text() and process.poll() is None:
        time.sleep(0.2)
    connecting = time.perf_counter()
    clients = [ViewerClient(port)]
    clients[0].look_from(poses[0].numpy())
    clients[0].next_frame()
    first_picture, memory = time.perf_counter() - connecting, []
    moving = _while_moving(clients[0], poses[0].numpy())
    clients.append(ViewerClient(port))
    try:
        while process.poll() is None:
            rng.choice(clients).look_from(rng.choice(poses).numpy(), rng.uniform(0.4, 1.2))
            label = rng.choice(list(ACTIONS))
            rng.choice(clients).set(label, rng.choice(ACTIONS[label]))
            memory.append(process.memory_info().rss / 1e6)
            time.sleep(SECONDS_BETWEEN_ACTIONS)
    except (ConnectionClosed, psutil.NoSuchProcess):
        pass
    return {
        "exit_status": process.wait(),
        "tracebacks": log.read_text().count("Traceback"),
        "seconds_to_first_picture": first_picture,
        "actions": 2 * len(memory),
        "frames": sum(client.frames.qsize() for client in clients),
        "megabytes_by_quarter": [round(float(np.median(part))) for part in np.array_split(memory, 4)],
    } | moving


def _while_moving(client: ViewerClient, pose: np.ndarray, seconds: float = 5) -> dict:
    started, widths = time.perf_counter(), []
    while (elapsed := time.perf_counter() - started) < seconds:
        client.look_from(pose + np.outer([1, 0, 0], [0, 0, 0, 0.1 * elapsed]))
        time.sleep(1 / 30)
    while not client.frames.empty():
        widths.append(client.next_frame().shape[1])
    return {"moving_frames_per_second": len(widths) / seconds, "moving_width": statistics.median(widths)}


def _ns_train(line: list[str]) -> None:
    from nerfstudio.scripts.train import entrypoint

    sys.argv = line
    with contextlib.redirect_stdout(io.StringIO()):
        entrypoint()


def kill(method: str, work: Path, attempt: int) -> dict:
    """Training saves at every step, so that most kills land in a save."""
    folder = work / "kills" / method / str(attempt)
    line = training(method, work / "capture", folder, "--steps-per-save", 1, *VIEWS)
    # Forked from a server that has imported nerfstudio already, which is most of a launch.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["nerfstudio.scripts.train", __name__])
    process = context.Process(target=_ns_train, args=(line,))
    process.start()
    while not saved_steps(folder / "nerfstudio_models") and process.is_alive():
        time.sleep(0.05)
    time.sleep(random.Random(attempt).uniform(0, 1))
    process.kill()
    process.join()
    # A checkpoint that does not load ends the benchmark here.
    _, pipeline, _, step = eval_setup(folder / "config.yml")
    psnr = pipeline.get_average_eval_image_metrics()["psnr"]
    return {"method": method, "during_a_save": (folder / ".partial.ckpt").exists(), "step": step, "psnr": psnr}


def seconds_added_to_help() -> float:
    return float(subprocess.check_output([sys.executable, "-m", "benchmarks.help_cost"]))
