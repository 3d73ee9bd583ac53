"""`scripts/gpu-check`: runs the stages, keeps to the time limit, and writes the report."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import tyro

PEERS = {"fsnerf-splat": "splatfacto", "fsnerf": "instant-ngp"}
# So that a checkout that pip never installed can open its own runs.
_METHODS = "fsnerf=fsnerf_plugin.methods:fsnerf,fsnerf-splat=fsnerf_plugin.methods:fsnerf_splat"

Result = dict[str, Any]


class Stage(NamedTuple):
    name: str
    function: str
    """In stages.py."""
    arguments: dict[str, Any]
    needs: str | None = None
    """The stage that must have passed. The function gets its result as `earlier`."""


@dataclass
class GpuCheck:
    """Build the CUDA extensions, test them, train, score and render both methods, and race splatfacto and instant-ngp.

    Run it again to carry on: stages that have passed are not repeated. The exit status is 0 once all have.
    """

    capture: Path | None = None
    """A capture to train on besides the demo scene. The races are then run on it."""
    output_dir: Path = Path("outputs/gpu-check")
    """Where report.json, the logs, the runs and their pictures go."""
    minutes: float = 20
    """The time limit. A stage that it cuts short starts again next time; a build keeps what it had compiled."""
    race_seconds: float = 120
    """How long each peer may train."""
    steps: int | None = None
    """Of each of our runs. By default, those of --quality standard."""

    def stages(self) -> list[Stage]:
        """The most telling first."""
        scenes = {"the demo scene": None} | ({"the capture": str(self.capture.absolute())} if self.capture else {})
        raced, capture = list(scenes.items())[-1]
        return [
            Stage("machine", "machine", {}),
            Stage("build", "build", {}, "machine"),
            Stage("tests", "tests", {}, "build"),
            *(
                Stage(
                    f"{method} on {scene}", "train", {"method": method, "capture": path, "steps": self.steps}, "build"
                )
                for scene, path in scenes.items()
                for method in PEERS
            ),
            *(
                Stage(
                    f"{method} against {peer}",
                    "race",
                    {"peer": peer, "capture": capture, "steps": self.steps, "seconds": self.race_seconds},
                    f"{method} on {raced}",
                )
                for method, peer in PEERS.items()
            ),
            Stage("ns-train on all GPUs", "on_all_gpus", {"steps": self.steps}, "build"),
        ]

    def main(self) -> int:
        if self.capture is not None and not self.capture.exists():
            raise SystemExit(f"gpu-check: --capture {self.capture} does not exist.")
        if not (self.minutes > 0 and self.race_seconds > 0 and (self.steps is None or self.steps > 0)):
            raise SystemExit("gpu-check: --minutes, --race-seconds and --steps must be above 0.")
        deadline, folder = time.monotonic() + 60 * self.minutes, self.output_dir.absolute()
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        path = folder / "report.json"
        before = json.loads(path.read_text()) if path.exists() else {}
        report = {stage.name: _carried_over(stage, before.get(stage.name)) for stage in self.stages()}
        for stage in self.stages():
            ready = stage.needs is None or report[stage.needs]["status"] == "passed"
            if report[stage.name]["status"] != "passed" and ready and (left := deadline - time.monotonic()) > 0:
                print(f"gpu-check: {stage.name} ...", flush=True)
                started, earlier = time.monotonic(), report.get(stage.needs, {})
                result = run_apart(stage, earlier, folder, left)
                report[stage.name] |= result | {"stage_seconds": round(time.monotonic() - started, 1)}
            _write(path, report)
        for name, result in report.items():
            print(f"{name:<36} {result['status']:<12} {result.get('summary', '')}")
        passed = all(result["status"] == "passed" for result in report.values())
        print(f"gpu-check: the report is {path}." + ("" if passed else " Run the same command again to carry on."))
        return int(not passed)


def _carried_over(stage: Stage, result: Result | None) -> Result:
    if result and result["status"] == "passed" and result["arguments"] == stage.arguments:
        return result
    return {"status": "not run", "arguments": stage.arguments}


def _write(path: Path, report: dict[str, Result]) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(report, indent=2) + "\n")
    partial.replace(path)


def run_apart(stage: Stage, earlier: Result, folder: Path, seconds: float) -> Result:
    """In a process of its own, since a fault in one CUDA call spoils all that follow it."""
    log = folder / "logs" / f"{stage.name.replace(' ', '-')}.log"
    answer = log.with_suffix(".json")
    answer.unlink(missing_ok=True)
    request = json.dumps([stage.function, str(folder), earlier, stage.arguments])
    command = [sys.executable, "-m", "benchmarks.gpu.stages", request, str(answer)]
    environment = {"NERFSTUDIO_METHOD_CONFIGS": _METHODS} | os.environ
    with log.open("w") as file:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment, start_new_session=True
        )
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            return {"status": "out of time"}
        finally:
            _end(process)
    if not answer.exists():
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return {"status": "failed", "summary": f"ended with status {process.returncode}: {last_line}", "log": str(log)}
    result = json.loads(answer.read_text())
    answer.unlink()
    return result | {"log": str(log)}


def _end(process: subprocess.Popen) -> None:
    """With the compilers that it started, but before them: it would store their end as a failed build."""
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


if __name__ == "__main__":
    try:
        sys.exit(tyro.cli(GpuCheck, prog="scripts/gpu-check").main())
    except KeyboardInterrupt:
        sys.exit(130)
