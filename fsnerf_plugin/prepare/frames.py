"""Choose a video's frames: sharp ones, evenly spread along the camera's way."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from fsnerf_plugin.capture.records import some_of
from fsnerf_plugin.console import progress, warn, while_slow
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.prepare.exif import Camera
from fsnerf_plugin.prepare.motion import CUT_TRAVEL, Moment, follow
from fsnerf_plugin.prepare.photos import Stage, check_usable
from fsnerf_plugin.prepare.video import Video, clock

# Travel is in long sides of the picture. One step is about five degrees around a subject.
_STEP = 0.08
_MIN_TRAVEL = 0.04
_MOST_CUTS = 0.15
FEWEST_FRAMES, MOST_FRAMES = 12, 240


def read_frames(path: Path, num_frames: int | None, stage: Stage, prefix: str = "") -> None:
    """Stage the chosen frames. The video is decoded twice, so that only one frame is ever in memory."""
    video = Video(path)
    with while_slow(f"following the camera through {path.name}"):
        moments = list(follow(video.frames()))
    _report_faults(video, moments)
    chosen = choose_frames(moments, num_frames)
    if num_frames and len(chosen) < num_frames:
        warn(f"{path} has only {len(chosen)} frames that differ, not the {num_frames} of --num-frames.")
    frames = enumerate(video.frames())
    for moment in progress(chosen, f"taking {len(chosen)} frames from {clock(moments[-1].seconds)} of video"):
        image = video.picture(next(frame for index, (_, frame) in frames if index == moment.index))
        if moment is chosen[0]:
            check_usable(image, path)
        stage.add(prefix + frame_name(moment), image, Camera(max(image.size), min(image.size), None, ()))


def frame_name(moment: Moment) -> str:
    """Name a frame by its time, so that a message about it leads to its place in the video."""
    minutes, milliseconds = divmod(round(1000 * moment.seconds), 60_000)
    return f"{minutes:02d}m{milliseconds // 1000:02d}s{milliseconds % 1000:03d}.jpg"


def choose_frames(moments: list[Moment], count: int | None) -> list[Moment]:
    travel = np.array([moment.travel for moment in moments])
    sharpness = np.array([moment.sharpness for moment in moments])
    count = count or int(np.clip(round(travel[-1] / _STEP), FEWEST_FRAMES, MOST_FRAMES))
    step = travel[-1] / count
    chosen = []
    for middle, stretch in _stretches(travel, count):
        # A frame at the end of its stretch has to be a third sharper than the one in the middle.
        merit = sharpness[stretch] * (1 - np.minimum(np.abs(travel[stretch] - middle) / step, 0.5) ** 2)
        chosen.append(stretch[merit.argmax()])
    # Where the camera moved quickly, a stretch has no frame. Its share goes to the frames farthest from all chosen.
    while len(chosen) < count and (gaps := np.abs(travel[:, None] - travel[chosen]).min(axis=1)).any():
        chosen.append((gaps * sharpness).argmax())
    return [moments[index] for index in sorted(set(chosen))]


def _stretches(travel: Float[np.ndarray, "frames"], count: int) -> Iterator[tuple[float, Int[np.ndarray, "some"]]]:
    """Yield the middle of each equal stretch of the way that has frames, and those frames."""
    numbers = np.minimum(travel / travel[-1] * count, count - 1).astype(int)
    for number in np.unique(numbers):
        yield (number + 0.5) * travel[-1] / count, np.flatnonzero(numbers == number)


def _report_faults(video: Video, moments: list[Moment]) -> None:
    if video.damaged_at is not None:
        warn(f"{video.path} is damaged or cut short at {clock(video.damaged_at)}. The frames that are whole are used.")
    if len(moments) < 2:
        raise FsnerfError(
            f"{video.path} is a single picture, or has no two frames with detail in them. "
            "Give a folder of photos, or a well-lit video of a walk around the subject."
        )
    cuts = [clock(last.seconds) for last, moment in itertools.pairwise(moments) if moment.follows_cut]
    # Where jumps are the rule, the video has few frames a second, and each is a step.
    cuts = cuts if len(cuts) <= _MOST_CUTS * len(moments) else []
    if moments[-1].travel - len(cuts) * CUT_TRAVEL < _MIN_TRAVEL:
        raise FsnerfError(
            f"the camera does not move in {video.path}, so it shows no depth. Walk around the subject as you film."
        )
    if cuts:
        warn(
            f"{video.path} has a cut, or moves too quickly to follow, after {some_of(cuts)}. "
            "The parts are joined if they show the same things; otherwise the largest is used."
        )
