"""Whether `fsnerf prepare` makes of a video a capture that trains to a clear, upright scene."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from benchmarks import quality
from benchmarks.phone_video import walk_picture, walk_pose, write_phone_video
from benchmarks.poses import PROTOCOL, compare, timed_prepare
from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.capture.images import read_header
from fsnerf_plugin.capture.layouts.detect import read_capture

PLAN = PROTOCOL["videos"]
FILES = {f"video-{Path(file).parent.name}": file for file in PLAN["files"]}
NAMES = (*FILES, "video-portrait")


def measure(name: str, scenes: Path, work: Path, source: Path | None) -> dict:
    work.mkdir(parents=True, exist_ok=True)
    out, video = work / name, scenes / FILES[name] if name in FILES else work / "portrait.mov"
    truth = None if name in FILES else _make_portrait(video)
    row = {"name": name, "placed": [], **timed_prepare(video, out, source)}
    if not out.exists():
        return row
    views = read_capture(out, prefer_llff=False).views
    row["placed"] = [view.path.stem for view in views]
    if truth:
        poses = np.stack([truth[stem][0] for stem in row["placed"]])
        row |= compare(views, poses, np.full(len(views), PLAN["portrait"]["focal"]))
        row["blurred_frames_taken"] = sum(truth[stem][1] for stem in row["placed"])

    # The vertical of the trained world, in each camera's axes.
    outputs = FsnerfDataParserConfig(data=out, train_on_all=True).setup().get_dataparser_outputs("train")
    ups = outputs.cameras.camera_to_worlds[:, 2, :3].numpy()
    row["max_horizon_degrees"] = float(np.degrees(np.abs(np.arctan2(ups[:, 0], ups[:, 1]))).max())
    if truth:
        true_ups = np.stack([truth[path.stem][0][2, :3] for path in outputs.image_filenames])
        row["vertical_error_degrees"] = float(np.degrees(np.arccos((ups * true_ups).sum(axis=1).clip(-1, 1))).max())

    downscale = max(read_header(views[0].path).stored_size) / PLAN["longest_side"]
    flags = [*PLAN["flags"].split(), "fsnerf-data", f"--downscale-factor={downscale}"]
    run = quality.Run(f"{name}-run/fsnerf-splat", "fsnerf-splat", name, flags, downscale, turn=False)
    return row | {"training": quality.measure(run, work, work)}


def _make_portrait(path: Path) -> dict[str, tuple[Float[np.ndarray, "4 4"], bool]]:
    """For the name that each frame would get, its true pose and whether it is blurred."""
    frames, degrees, width, height, focal = PLAN["portrait"].values()
    numbers = np.arange(frames)
    times = np.cumsum(np.where(numbers % 20 < 10, 33, 66)) - 33
    angles, blurred = degrees * (np.linspace(0, 1, frames) ** 1.6 - 0.5), numbers % 5 > 1
    pictures = (walk_picture(angle, width, height, focal, blur) for angle, blur in zip(angles, blurred))
    write_phone_video(path, zip(times.tolist(), pictures), hdr=True)
    names = (f"00m{time // 1000:02d}s{time % 1000:03d}" for time in times)
    return {name: (walk_pose(angle), bool(blur)) for name, angle, blur in zip(names, angles, blurred)}
