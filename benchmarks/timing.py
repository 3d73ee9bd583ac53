"""What the parts of the speed benchmark share."""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from nerfstudio.engine.trainer import Trainer

from benchmarks import peers
from fsnerf_plugin import methods


@dataclass
class Bench:
    scene: Path
    work: Path
    rounds: int = 3
    opensplat: Path | None = None
    _trained: dict[str, tuple[Trainer, float]] = field(default_factory=dict)

    def trainer(self, method: str, extend_borders: bool = True, **model_flags: object) -> Trainer:
        config = copy.deepcopy((methods.fsnerf if method == "fsnerf" else methods.fsnerf_splat).config)
        config.pipeline.datamanager.dataparser.num_views = 3
        config.pipeline.extend_borders = extend_borders
        vars(config.pipeline.model).update(model_flags)
        return peers.set_up(config, self.scene, self.work)

    def trained(self, method: str) -> tuple[Trainer, float]:
        """A default run, and the seconds that it took with its stereo."""
        if method not in self._trained:
            started, trainer = time.perf_counter(), self.trainer(method)
            for step in range(trainer.total_steps):
                trainer.train_iteration(step)
            trainer.save_checkpoint(step)
            self._trained[method] = trainer, time.perf_counter() - started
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
