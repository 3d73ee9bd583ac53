"""What the plugin prints. Text is never read as markup, so file names come out as they are."""

import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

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


def progress(items: Sequence[Item], description: str) -> Generator[Item, None, None]:
    """Yield the items under a progress bar with the time left. A log file gets a line now and then instead."""
    if "progress" in _muted:
        yield from items
    elif _console.is_terminal or _console.is_jupyter:
        label, left = TextColumn("{task.description}", markup=False), TimeRemainingColumn(elapsed_when_finished=True)
        with Progress(label, BarColumn(), MofNCompleteColumn(), left, console=_console) as bar:
            yield from bar.track(items, description=f"fsnerf: {description}")
    else:
        yield from _logged(items, description)


def _logged(items: Sequence[Item], description: str) -> Iterator[Item]:
    _console.print(f"fsnerf: {description} ...")
    since, done_then = time.monotonic(), 0
    for done, item in enumerate(items):
        if done > done_then and (seconds := time.monotonic() - since) >= _SECONDS_BETWEEN_LOG_LINES:
            left = round(seconds / (done - done_then) * (len(items) - done))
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
