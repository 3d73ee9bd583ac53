"""What a run says at its end: how good it is, and what to do next."""

import shlex
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.utils.decorators import check_main_thread
from PIL import Image

from fsnerf_plugin.console import say, warn
from fsnerf_plugin.scene.model import SceneModel
from fsnerf_plugin.training.checkpoints import write_whole
from fsnerf_plugin.training.comparison import Scores, compare, evenly_spread, scored_photos
from fsnerf_plugin.training.pipeline import FsnerfPipeline

LITTLE_CONFIRMED = 0.25
# So that a capture with hundreds of test photos does not keep its user waiting.
MOST_HELD_OUT, MOST_TRAINED_ON = 16, 3


def verdict_callback(pipeline: FsnerfPipeline, folder: Path, viewer_lock: AbstractContextManager) -> TrainingCallback:
    """nerfstudio calls it once the last checkpoint is safe, and before the viewer waits for Ctrl-C."""

    def give(step: int) -> None:
        with viewer_lock:
            check_main_thread(give_verdict)(pipeline, folder)

    return TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN], give)


def give_verdict(pipeline: FsnerfPipeline, folder: Path) -> None:
    dataset, held_out = scored_photos(pipeline)
    indices = evenly_spread(len(dataset), MOST_HELD_OUT if held_out else MOST_TRAINED_ON)
    comparisons = [compare(pipeline, dataset, index) for index in indices]
    scores = Scores(tuple(comparison.score for comparison in comparisons), held_out)
    worst, picture = min(comparisons, key=lambda comparison: comparison.score.psnr), folder / "verdict.png"
    side_by_side = Image.fromarray(np.hstack([worst.photo, worst.render]))
    write_whole(picture, lambda file: side_by_side.save(file, "PNG", compress_level=1), folder)
    if held_out:
        which = f"{len(indices)} of the {len(dataset)}" if len(indices) < len(dataset) else len(dataset)
        say(
            f"on {which} held-out photo{'s' * (len(dataset) > 1)}: PSNR {scores.psnr:.1f} dB, SSIM {scores.ssim:.3f}. "
            f"The worst is {worst.score.name}, with {worst.score.psnr:.1f} dB and {worst.score.ssim:.3f}"
        )
    else:
        say("no photo was held out, so there is no score for how good new views are")
    say(f"{picture} shows the {'held-out' if held_out else 'training'} photo {worst.score.name} beside its render")
    if advice := depth_advice(pipeline.model):
        warn(advice)
    shared = "scene.html" if pipeline.model.method_name == "fsnerf-splat" else "scene.mp4"
    say(f"to share it: fsnerf export {shlex.quote(str(folder))} {shared}")
    say(f"to view it later: {viewer_command(folder)}")


def depth_advice(model: SceneModel) -> str | None:
    if not 0 <= (share := float(model.confirmed_share)) < LITTLE_CONFIRMED:
        return None
    return (
        f"other photos confirmed only {share:.0%} of the depth, so much of the scene's shape is a guess. Add photos "
        "between these, 10 to 20 degrees apart. Blank walls, sky and plain backdrops are never confirmed."
    )


def viewer_command(folder: Path) -> str:
    """With the host, since ns-viewer would otherwise listen to the whole network."""
    return f"ns-viewer --load-config {shlex.quote(str(folder / 'config.yml'))} --viewer.websocket-host 127.0.0.1"
