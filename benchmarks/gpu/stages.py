"""The stages of `scripts/gpu-check`. Each takes the output folder and the result of the stage that it needs."""

import importlib.metadata
import importlib.util
import json
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch

from benchmarks import commands
from benchmarks.gpu.main import PEERS, Result
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ops.cuda import extensions, libraries, toolkit, trial

DEVICE = "cuda"
_STEPS_ON_ALL_GPUS = 300


def gpu_names() -> list[str]:
    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]


def machine(folder: Path, earlier: Result) -> Result:
    names, nvcc = gpu_names(), toolkit.find_toolkit()
    packages = (name for name in ("nerfstudio", "gsplat", "nerfacc", "triton") if importlib.util.find_spec(name))
    return commands.machine() | {
        "status": "passed" if names else "failed",
        "summary": ", ".join(names) or "torch finds no NVIDIA GPU. `fsnerf doctor` says what is missing",
        "gpus": names,
        "capabilities": toolkit.gpu_architectures(),
        "nvcc": nvcc and nvcc.version,
        **{name: importlib.metadata.version(name) for name in packages},
    }


def build(folder: Path, earlier: Result) -> Result:
    seconds = {}
    for extension in libraries.EXTENSIONS:
        started = time.monotonic()
        extensions.load_extension(extension)
        seconds[extension] = round(time.monotonic() - started)
        trial.require_agreement(extension)
    return {"summary": ", ".join(f"{name} in {value} s" for name, value in seconds.items()), "build_seconds": seconds}


def tests(folder: Path, earlier: Result) -> Result:
    if not importlib.util.find_spec("pytest"):
        raise FsnerfError(f"pytest is not installed. Run: {sys.executable} -m pip install pytest")
    record = folder / "logs" / "tests.xml"
    record.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-m", "cuda", "tests/cuda", f"--junitxml={record}", "-q"]
    status = subprocess.run(command, cwd=Path(__file__).parents[2]).returncode
    return test_results(record) | ({"status": "failed"} if status else {})


def test_results(record: Path) -> Result:
    """A test that was skipped has checked nothing, so it does not pass."""
    cases = list(ElementTree.parse(record).iter("testcase"))
    notes = [(case.get("name"), note) for case in cases for note in case]
    failed = {name: note.get("message") for name, note in notes if note.tag in ("failure", "error")}
    skipped = [note.get("message") for _, note in notes if note.tag == "skipped"]
    return {
        "status": "failed" if failed or skipped or not cases else "passed",
        "summary": f"{len(cases) - len(failed) - len(skipped)} passed, {len(failed)} failed, {len(skipped)} skipped",
        "failed": failed,
        "skipped_because": sorted(set(skipped)),
    }


def train(folder: Path, earlier: Result, method: str, capture: str | None, steps: int | None) -> Result:
    from benchmarks.gpu import runs

    return runs.train_score_and_render(runs.our_config(method, capture, steps, folder, DEVICE))


def race(folder: Path, earlier: Result, peer: str, capture: str | None, steps: int | None, seconds: float) -> Result:
    from benchmarks.gpu import race

    # In this process alone, the peer borrows our builds, which have the kernels that it calls as shipped. Its own would
    # outlast the whole check, and nerfacc's fails with CUDA 13.
    for extension, loader in libraries.LOADERS.items():
        extensions.load_extension(extension)
        sys.modules[f"{extension}.cuda._backend"] = loader
    return race.against(peer, earlier, seconds, DEVICE)


def on_all_gpus(folder: Path, earlier: Result, steps: int | None) -> Result:
    """Through nerfstudio's own launcher and training loop."""
    from nerfstudio.scripts import train as ns_train

    from benchmarks.gpu import runs

    scores, count = {}, len(gpu_names())
    for method in PEERS:
        config = runs.our_config(method, None, steps or _STEPS_ON_ALL_GPUS, folder, DEVICE)
        config.machine.num_devices, config.experiment_name = count, "all-gpus"
        ns_train.main(config)
        scores[method] = round(runs.reopened(config, DEVICE).get_average_eval_image_metrics()["psnr"], 2)
    return {"summary": f"{count} GPUs: PSNR {' and '.join(map(str, scores.values()))}", "gpus": count, "psnr": scores}


def run(function: str, folder: Path, earlier: Result, arguments: dict[str, Any]) -> Result:
    try:
        return {"status": "passed"} | globals()[function](folder, earlier, **arguments)
    except Exception as error:
        traceback.print_exc()
        return {"status": "failed", "summary": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}


if __name__ == "__main__":
    function, folder, earlier, arguments = json.loads(sys.argv[1])
    Path(sys.argv[2]).write_text(json.dumps(run(function, Path(folder), earlier, arguments)))
