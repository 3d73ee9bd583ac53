"""The time left that ns-train shows."""

from collections.abc import Sequence
from statistics import fmean

from nerfstudio.utils import writer
from nerfstudio.utils.writer import EventName


def show_time_left(costs: Sequence[float], step: int, first_step: int) -> None:
    """Replaces nerfstudio's estimate with one that allows for the cost of each step to come."""
    events = writer.GLOBAL_BUFFER["events"]
    recent = events[EventName.ITER_TRAIN_TIME.value]
    measured = costs[max(step + 1 - len(recent["buffer"]), first_step) : step + 1]
    seconds = recent["avg"] * sum(costs[step + 1 :]) / fmean(measured)
    events[EventName.ETA.value] = writer._format_time(seconds)
    for event in writer.EVENT_STORAGE:
        if event["name"] == EventName.ETA.value:
            event["event"] = seconds
