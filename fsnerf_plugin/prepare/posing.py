"""The part of `fsnerf prepare` that runs in a process of its own, from the originals to a finished capture."""

from pathlib import Path

from fsnerf_plugin.capture.records import some_of
from fsnerf_plugin.console import heard_by, say, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.events import Event
from fsnerf_plugin.prepare.advice import likely_cause, retake_advice
from fsnerf_plugin.prepare.folder import MOST_PHOTOS, is_clip
from fsnerf_plugin.prepare.frames import read_frames
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.job import Job
from fsnerf_plugin.prepare.output import write_capture
from fsnerf_plugin.prepare.photos import Stage, read_photos
from fsnerf_plugin.prepare.poses import place_photos
from fsnerf_plugin.prepare.trimming import clip_to_what_turns, trim
from fsnerf_plugin.prepare.verdict import give_verdict, name_left_out
from fsnerf_plugin.results import Prepared

# Of fewer photos, each gets its own advice however few are placed.
_MANY = 10


def pose(work: Path, job: Job) -> tuple[Prepared, list[Event]]:
    """Write `work/capture`. The events are the verdict, which is due once that has been moved to its place."""
    stage = Stage(work, job.names_in_use)
    unusable = _read(job, stage)
    rings = trim(stage)
    graph = MatchGraph(stage.photos)
    if graph.copies:
        say(f"leaving out cropped or scaled copies: {some_of([graph.photos[i].name for i in graph.copies])}")
    search = place_photos(graph, work)
    photos, placed, left_over = graph.photos, search.best.photos if search.best else [], search.left_over
    unusable |= {
        photos[copy].name: f"It is a copy of {photos[original].name}." for copy, original in graph.copies.items()
    }
    noun, total = "photos" if job.folder else "frames", len(placed) + len(left_over)
    if total >= _MANY and len(left_over) > len(placed):
        cause = likely_cause(left_over, graph, [*map(search.doubt_about, left_over)])
        advice, fault = (
            {photos[i].name: cause for i in left_over},
            f"{len(left_over)} of the {total} {noun} in {job.source} could not be placed",
        )
        if search.best is None or job.needs_most:
            anyway = " To go on with the rest, use `fsnerf prepare`, and give its capture to `fsnerf make`."
            raise FsnerfError(f"{fault}, so nothing was written. {cause}{anyway * bool(placed)}")
        warn(f"{fault}. {cause}")
    else:
        advice = {
            photos[i].name: retake_advice(i, placed or range(len(photos)), graph, search.doubt_about(i))
            for i in left_over
        }
        name_left_out(advice)
    if search.best is None:
        raise FsnerfError(f"no two {noun} in {job.source} could be placed reliably, so nothing was written. See above.")

    if rings:
        clip_to_what_turns(stage, rings, search.best.fit.scene)
    plan = write_capture(work / "capture", [photos[i] for i in placed], search.best.fit.scene, job.earlier)
    verdict: list[Event] = []
    with heard_by(verdict.append):
        give_verdict(search.best, plan, total + len(unusable) - len(graph.copies), noun, job.out)
    return Prepared(job.out, tuple(plan.names), unusable | advice, len(plan.points)), verdict


def _read(job: Job, stage: Stage) -> dict[str, str]:
    if job.folder is None:
        read_frames(job.source, job.num_frames, stage)
        return {}
    clips = [path for path in job.originals if is_clip(path)]
    photos = [path for path in job.originals if path not in clips]
    unusable = read_photos(photos, job.folder, stage) if photos else {}
    for clip in clips:
        name = clip.relative_to(job.folder)
        try:
            read_frames(clip, job.num_frames, stage, f"{name.with_suffix('').as_posix()}-")
        except FsnerfError as error:
            unusable[name.as_posix()] = str(error)
            warn(f"leaving out a clip: {error}")
        if len(stage.photos) > MOST_PHOTOS:
            raise FsnerfError(f"{job.source} gives over {MOST_PHOTOS:,} frames. Give fewer clips, or --num-frames.")
    if len(stage.photos) < 2:
        raise FsnerfError(f"{job.source} holds {len(stage.photos)} readable photos, and no clip. Take 3 or more.")
    return unusable
