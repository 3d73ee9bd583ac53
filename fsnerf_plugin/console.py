"""What the plugin prints. Text is never read as markup, so file names come out as they are."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

Item = TypeVar("Item")

_console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str) -> None:
    _console.print(f"fsnerf: {text}")


def warn(text: str) -> None:
    _console.print(f"fsnerf: warning: {text}", style="yellow")


def progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield the items under a progress bar. A log file gets one line instead."""
    if not _console.is_terminal:
        say(f"{description} ...")
        yield from items
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=_console) as bar:
        yield from bar.track(items, description=f"fsnerf: {description}")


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
