"""Makes and undoes a run's edits, for the API and the viewer's panel."""

from collections.abc import Callable

from pydantic import ValidationError

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.parts import NothingLeftError, Part
from fsnerf_plugin.runs.edits import MOST_STEPS, Scale, Step, fault_in, write_edits
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.runs.scene import Scene


def shown(run: OpenedRun, *without: type) -> Scene:
    """Give the scene as an export shows it, but for the steps of these kinds."""
    return Part(run, run.edits().without(*without)).showing().scene


def add_step(run: OpenedRun, build: Callable[[], Step]) -> None:
    """Store a step, unless exports would fail with it."""
    try:
        step, edits = build(), run.edits()
        if len(edits.steps) == MOST_STEPS:
            raise FsnerfError(f"this run has {MOST_STEPS:,} edits, which is the most. Undo some.")
        if not isinstance(step, Scale):
            Part(run, edits.with_steps(*edits.steps, step)).showing()
    except ValidationError as error:
        raise FsnerfError(f"that edit cannot be made ({fault_in(error)}). Give other values.") from None
    except NothingLeftError:
        raise FsnerfError("that edit would leave nothing of the scene, so it is not made.") from None
    # Finding a subject takes long enough for another program to have made an edit.
    edits = run.edits()
    write_edits(run.folder, edits.with_steps(*edits.steps, step))


def undo(run: OpenedRun) -> Step:
    edits = run.edits()
    if not edits.steps:
        raise FsnerfError("there is no edit to undo.")
    write_edits(run.folder, edits.with_steps(*edits.steps[:-1]))
    return edits.steps[-1]
