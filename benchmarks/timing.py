"""What the parts of the speed benchmark share."""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from nerfstudio.engine.trainer import Trainer

from benchmarks import peers
from fsnerf_plugin import methods

# A run is scored each time that its steps have grown by this factor.
_SCORE_EVERY = 1.4


class Score(NamedTuple):
    seconds: float
    """From reading the capture, with stereo, and without the time taken to score."""
    steps: int
    psnr: float


@dataclass
class Bench:
    scene: Path
    work: Path
    rounds: int = 3
    opensplat: Path | None = None
    _trained: dict[str, tuple[Trainer, list[Score]]] = field(default_factory=dict)

    def trainer(self, method: str, extend_borders: bool = True, **model_flags: object) -> Trainer:
        config = copy.deepcopy((methods.fsnerf if method == "fsnerf" else methods.fsnerf_splat).config)
        config.pipeline.datamanager.dataparser.num_views = 3
        config.pipeline.extend_borders = extend_borders
        vars(config.pipeline.model).update(model_flags)
        return peers.set_up(config, self.scene, self.work)

    def trained(self, method: str) -> tuple[Trainer, list[Score]]:
        """A default run, and its held-out scores along the way."""
        if method not in self._trained:
            started, trainer = time.perf_counter(), self.trainer(method)
            curve: list[Score] = []
            for steps in range(1, trainer.total_steps + 1):
                trainer.train_iteration(steps - 1)
                if not curve or steps >= min(_SCORE_EVERY * curve[-1].steps, trainer.total_steps):
                    taken = time.perf_counter() - started
                    curve.append(Score(taken, steps, peers.held_out_psnr(trainer.pipeline)))
                    started = time.perf_counter() - taken
            trainer.save_checkpoint(steps - 1)
            self._trained[method] = trainer, curve
        return self._trained[method]

    def medians(self, **measures: Callable[[], float]) -> dict[str, float]:
        """The measures take turns, so that a busy spell of the machine falls on all of them."""
        rounds = [{name: measure() for name, measure in measures.items()} for _ in range(self.rounds)]
        return {name: statistics.median(found[name] for found in rounds) for name in measures}


def seconds(work: Callable[[], object], repeats: int, threads: int | None = None) -> float:
    before, times = torch.get_num_threads(), []
    torch.set_num_threads(threads or before)
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    torch.set_num_threads(before)
    return statistics.median(times)
