"""Prints events. Text is never read as markup or as escape codes, so a file's name stays text."""

import re
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from fsnerf_plugin.events import Event, NoteEvent, ProgressEvent, WarningEvent

_SECONDS_BETWEEN_LOG_LINES = 30
# Control codes, line breaks, marks that reverse the text, and the bytes of a name that are not UTF-8.
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def as_text(text: str) -> str:
    """Spell out the characters that a terminal would act on, or could not encode."""
    return _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1].replace("udc", "x"), text)


class Terminal:
    """Shows a task as a bar with the time left. A log file gets a line now and then instead."""

    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bars: dict[str, Progress] = {}
        self._last_lines: dict[str, tuple[float, float]] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case NoteEvent(text):
                self._print(text)
            case WarningEvent(text):
                self._print(f"warning: {text}", style="yellow")
            case ProgressEvent() if self._console.is_terminal or self._console.is_jupyter:
                self._move_bar(event)
            case ProgressEvent():
                self._log(event)

    def _print(self, text: str, style: str | None = None) -> None:
        encoding = self._console.encoding
        self._console.print(
            f"fsnerf: {as_text(text)}".encode(encoding, "backslashreplace").decode(encoding), style=style
        )

    def _move_bar(self, event: ProgressEvent) -> None:
        if event.task not in self._bars:
            label, left = (
                TextColumn("{task.description}", markup=False),
                TimeRemainingColumn(elapsed_when_finished=True),
            )
            bar = self._bars[event.task] = Progress(
                label, BarColumn(), TaskProgressColumn(), left, console=self._console
            )
            bar.add_task(f"fsnerf: {as_text(event.task)}", total=1)
            bar.start()
        bar = self._bars[event.task]
        bar.update(bar.task_ids[0], completed=event.fraction)
        if event.ended:
            self._bars.pop(event.task).stop()

    def _log(self, event: ProgressEvent) -> None:
        now = time.monotonic()
        since, fraction_then = self._last_lines.get(event.task, (now, 0.0))
        if event.ended:
            return
        if event.done == 0:
            self._print(f"{event.task} ...")
        elif now - since >= _SECONDS_BETWEEN_LOG_LINES and fraction_then < event.fraction < 1:
            left = round((now - since) / (event.fraction - fraction_then) * (1 - event.fraction))
            self._print(f"{event.task}: {event.done:,} of {event.total:,}, {left // 60}:{left % 60:02d} left")
        else:
            return
        self._last_lines[event.task] = now, event.fraction
