"""What work reports while it goes on. The terminal is one listener, and the API's `on_event` is another."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class NoteEvent:
    """Says what was chosen, found or written."""

    text: str


@dataclass(frozen=True)
class WarningEvent:
    """Names something that may spoil the result, and its cure."""

    text: str


@dataclass(frozen=True)
class ProgressEvent:
    """Comes as a task starts, after each of its items, and once more as it ends."""

    task: str
    done: int
    total: int
    fraction: float
    """The share of the work that is done. It allows for items that take longer than others."""
    ended: bool = False
    """True in a task's last event, also if the task was broken off."""


Event = NoteEvent | WarningEvent | ProgressEvent
Listener = Callable[[Event], object]
