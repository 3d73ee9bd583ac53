"""The part of `fsnerf prepare` that runs in a process of its own, from the originals to a finished capture."""

from collections.abc import Collection
from pathlib import Path

from fsnerf_plugin.console import heard_by, warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.events import Event
from fsnerf_plugin.prepare.advice import STILL_BACKGROUND, retake_advice
from fsnerf_plugin.prepare.frames import read_frames
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.output import write_capture
from fsnerf_plugin.prepare.photos import Stage, read_photos
from fsnerf_plugin.prepare.poses import place_photos
from fsnerf_plugin.prepare.verdict import give_verdict, name_left_out
from fsnerf_plugin.results import Prepared


def pose(
    work: Path, source: Path, originals: list[Path], out: Path, num_frames: int | None, names_in_use: Collection[str]
) -> tuple[Prepared, list[Event]]:
    """Write `work/capture`. The events are the verdict, which is due once that has been moved to `out`."""
    stage, unusable = Stage(work, names_in_use), {}
    if source.is_dir():
        unusable = read_photos(originals, source, stage)
    else:
        read_frames(source, num_frames, stage)
    photos = stage.photos
    if len(photos) < 2:
        raise FsnerfError(f"{source} holds {len(photos)} readable JPEG, PNG or HEIC photos. Take 3 or more.")

    graph = MatchGraph(photos)
    search = place_photos(graph, work)
    neighbours = search.best.photos if search.best else search.left_over
    advice = {photos[i].name: retake_advice(i, neighbours, graph, search.doubt_about(i)) for i in search.left_over}
    if search.best is None and graph.has_still_background:
        raise FsnerfError(f"nothing was written: in {source}, {STILL_BACKGROUND}")
    name_left_out(advice)
    noun = "photos" if source.is_dir() else "frames"
    if search.best is None:
        raise FsnerfError(f"no two {noun} in {source} could be placed reliably, so nothing was written. See above.")

    plan = write_capture(work / "capture", [photos[i] for i in search.best.photos], search.best.fit.scene)
    verdict: list[Event] = []
    with heard_by(verdict.append):
        give_verdict(search.best, plan, len(photos) + len(unusable), noun, out)
        if graph.has_still_background:
            warn(f"the cameras follow the subject, but expect fog around it: {STILL_BACKGROUND}")
    return Prepared(out, tuple(plan.names), unusable | advice, len(plan.points)), verdict
