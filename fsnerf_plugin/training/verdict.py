"""What a run says at its end: how good it is, and what to do next."""

import shlex
from pathlib import Path

import numpy as np
from PIL import Image

from fsnerf_plugin.console import say, warn
from fsnerf_plugin.disk import written_whole
from fsnerf_plugin.fitting import evenly_spread
from fsnerf_plugin.results import Scores
from fsnerf_plugin.runs.comparison import compare, depth_advice
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.training.datamanagers import PhotoDataManager
from fsnerf_plugin.training.findings import report_findings

# So that a capture with hundreds of test photos does not keep its user waiting.
MOST_HELD_OUT, MOST_TRAINED_ON = 16, 3


def give_verdict(scene: Scene, photos: PhotoDataManager, folder: Path) -> None:
    report_findings(photos.train_dataset, folder)
    dataset, held_out = photos.scored_photos()
    indices = evenly_spread(len(dataset), MOST_HELD_OUT if held_out else MOST_TRAINED_ON)
    comparisons = [compare(scene, dataset, index, held_out) for index in indices]
    scores = Scores.of((comparison.score for comparison in comparisons), held_out)
    worst, picture = min(comparisons, key=lambda comparison: comparison.score.psnr), folder / "verdict.png"
    with written_whole(picture) as unfinished:
        Image.fromarray(np.hstack([worst.photo, worst.render])).save(unfinished, "PNG", compress_level=1)
    if held_out:
        which = f"{len(indices)} of the {len(dataset)}" if len(indices) < len(dataset) else len(dataset)
        say(
            f"on {which} held-out photo{'s' * (len(dataset) > 1)}: PSNR {scores.psnr:.1f} dB, SSIM {scores.ssim:.3f}. "
            f"The worst is {worst.score.name}, with {worst.score.psnr:.1f} dB and {worst.score.ssim:.3f}"
        )
    else:
        say("no photo was held out, so there is no score for how good new views are")
    say(f"{picture} shows the {'held-out' if held_out else 'training'} photo {worst.score.name} beside its render")
    if advice := depth_advice(scene):
        warn(advice)
    shared = "scene.mp4" if scene.drawable.splats is None else "scene.html"
    say(f"to share it: fsnerf export {shlex.quote(str(folder))} {shared}")
    say(f"to clean it up or measure it: fsnerf view {shlex.quote(str(folder))}")
    say(f"to view it later: {viewer_command(folder)}")


def viewer_command(folder: Path) -> str:
    return f"ns-viewer --load-config {shlex.quote(str(folder / 'config.yml'))}"
