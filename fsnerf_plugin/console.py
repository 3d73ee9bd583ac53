"""What the plugin prints. Text is never read as markup, so file names come out as they are."""

import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Literal, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")
Kind = Literal["notes", "warnings", "progress"]

_SECONDS_BETWEEN_LOG_LINES = 30

_console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
_muted: list[Kind] = []
_listeners: list[list[str]] = []


def say(text: str) -> None:
    if "notes" not in _muted:
        _console.print(f"fsnerf: {text}")


def warn(text: str) -> None:
    for heard in _listeners:
        heard.append(text)
    if "warnings" not in _muted:
        _console.print(f"fsnerf: warning: {text}", style="yellow")


@contextmanager
def muted(*kinds: Kind) -> Iterator[None]:
    _muted.extend(kinds)
    try:
        yield
    finally:
        del _muted[len(_muted) - len(kinds) :]


@contextmanager
def kept_warnings() -> Iterator[list[str]]:
    """The list gets each warning, printed or not."""
    _listeners.append([])
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()


def progress(
    items: Sequence[Item], description: str, costs: Sequence[float] | None = None
) -> Generator[Item, None, None]:
    """Yield the items under a progress bar with the time left. A log file gets a line now and then instead.

    `costs` say how long each item takes beside the others.
    """
    work = [0.0, *accumulate([1.0] * len(items) if costs is None else costs)]
    if "progress" in _muted:
        yield from items
    elif _console.is_terminal or _console.is_jupyter:
        label, left = TextColumn("{task.description}", markup=False), TimeRemainingColumn(elapsed_when_finished=True)
        with Progress(label, BarColumn(), TaskProgressColumn(), left, console=_console) as bar:
            task = bar.add_task(f"fsnerf: {description}", total=work[-1])
            for item, done in zip(items, work[1:]):
                yield item
                bar.update(task, completed=done)
    else:
        yield from _logged(items, description, work)


def _logged(items: Sequence[Item], description: str, work: Sequence[float]) -> Iterator[Item]:
    _console.print(f"fsnerf: {description} ...")
    since, done_then = time.monotonic(), 0
    for done, item in enumerate(items):
        if done > done_then and (seconds := time.monotonic() - since) >= _SECONDS_BETWEEN_LOG_LINES:
            left = round(seconds / (work[done] - work[done_then]) * (work[-1] - work[done]))
            _console.print(f"fsnerf: {description}: {done:,} of {len(items):,}, {left // 60}:{left % 60:02d} left")
            since, done_then = time.monotonic(), done
        yield item


@contextmanager
def while_slow(description: str) -> Iterator[None]:
    """Says nothing if the work is quick. Otherwise reports every few seconds that it goes on."""
    done = threading.Event()

    def report() -> None:
        seconds = 0
        while not done.wait(5):
            seconds += 5
            say(f"{description} ({seconds} s)")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()
