"""What the plugin prints. Text is never read as markup, so file names come out as they are."""

from collections.abc import Iterator, Sequence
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
