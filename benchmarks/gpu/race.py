"""splatfacto and instant-ngp as shipped, on the photos that one of our runs had, and who got there first."""

import copy
import math
from pathlib import Path

import yaml
from nerfstudio.configs.method_configs import method_configs
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanager
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.utils import external

from benchmarks import peers
from benchmarks.gpu.curves import Contestant, Point
from benchmarks.gpu.main import Result
from benchmarks.gpu.runs import quietly
from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.errors import FsnerfError


class PhotosWithPoints(PhotoDataset):
    """A stored run no longer reads its capture's points, and splatfacto looks for them in the dataparser's outputs."""

    def __init__(self, dataparser_outputs: DataparserOutputs, scale_factor: float = 1.0) -> None:
        super().__init__(dataparser_outputs, scale_factor)
        dataparser_outputs.metadata.update(self.starting_points())


_DATAMANAGERS = {"splatfacto": FullImageDatamanager[PhotosWithPoints], "instant-ngp": VanillaDataManager[PhotoDataset]}


def peer_config(peer: str, our_run: Path, device: str) -> TrainerConfig:
    """With our dataset, and the split, size and world that our run stored."""
    ours, config = yaml.load(our_run.read_text(), yaml.Loader), copy.deepcopy(method_configs[peer])
    quietly(config, ours.output_dir, ours.experiment_name, device)
    datamanager = config.pipeline.datamanager
    datamanager._target, datamanager.data = _DATAMANAGERS[peer], ours.data
    datamanager.dataparser = ours.pipeline.datamanager.dataparser
    return config


def against(peer: str, ours: Result, seconds: float, device: str) -> Result:
    if ours["scored_on_training_views"]:
        raise FsnerfError("the capture has no held-out photos to race on. Give one with more photos.")
    config = peer_config(peer, Path(ours["config"]), device)
    with peers.without_lpips():
        # As for our runs, what is compiled or loaded only once is not timed.
        peers.step(Contestant(copy.deepcopy(config)).trainer, 0)
        contestant = Contestant(config)
    contestant.train(config.max_num_iterations, seconds)
    finished = contestant.curve[-1].step == config.max_num_iterations
    handicapped = peer == "instant-ngp" and not external.TCNN_EXISTS
    return verdict([Point(**point) for point in ours["curve"]], contestant.curve, peer, handicapped) | {
        "tiny_cuda_nn": external.TCNN_EXISTS,
        "peer_did_all_its_steps": finished,
        "peer_had_points": getattr(contestant.trainer.pipeline.model, "seed_points", None) is not None,
        "curve": [point._asdict() for point in contestant.curve],
    }


def verdict(ours: list[Point], theirs: list[Point], peer: str, handicapped: bool) -> Result:
    """The goal is the best that the peer scored. Without tiny-cuda-nn, instant-ngp cannot lose: it is not itself."""
    goal = max((point.psnr for point in theirs if math.isfinite(point.psnr)), default=None)
    if goal is None:
        return {"status": "failed", "summary": f"{peer} never gave a finite score"}
    our_time, their_time = (next((p.seconds for p in curve if p.psnr >= goal), None) for curve in (ours, theirs))
    ahead = our_time is not None and our_time < their_time
    summary = f"{peer} reached {goal:.2f} dB in {their_time:.1f} s; ours "
    summary += f"only {max(point.psnr for point in ours):.2f} dB" if our_time is None else f"in {our_time:.1f} s"
    return {
        "summary": summary + (". No win is claimed: tiny-cuda-nn is missing" if ahead and handicapped else ""),
        "winner": peer if not ahead else None if handicapped else "ours",
        "goal_psnr": goal,
        "our_seconds": our_time,
        "peer_seconds": their_time,
    }
