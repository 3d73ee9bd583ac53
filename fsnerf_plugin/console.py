"""How work reports its events, and who hears them. Unless a caller has chosen listeners, the terminal does."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import accumulate
from typing import TypeVar

from fsnerf_plugin.events import Event, Listener, NoteEvent, ProgressEvent, WarningEvent
from fsnerf_plugin.terminal import Terminal

Item = TypeVar("Item")

terminal = Terminal()
_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=(terminal,))


def hearing() -> tuple[Listener, ...]:
    return _listeners.get()


@contextmanager
def heard_by(*chosen: Listener) -> Iterator[None]:
    """Send this thread's events to these listeners, and to no others."""
    token = _listeners.set(chosen)
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def kept_warnings() -> Iterator[list[str]]:
    """Yield a list that gets each warning as well."""
    kept: list[str] = []
    with heard_by(*hearing(), lambda event: kept.append(event.text) if isinstance(event, WarningEvent) else None):
        yield kept


def emit(event: Event, to: Sequence[Listener] | None = None) -> None:
    for listener in hearing() if to is None else to:
        listener(event)


def say(text: str) -> None:
    emit(NoteEvent(text))


def warn(text: str) -> None:
    emit(WarningEvent(text))


def progress(items: Sequence[Item], task: str, costs: Sequence[float] | None = None) -> Generator[Item, None, None]:
    """Yield the items, and report how far the task has come. `costs` say how long each takes beside the others."""
    work, done = [0.0, *accumulate([1.0] * len(items) if costs is None else costs)], 0
    # An abandoned generator is closed later, when others may be listening.
    audience, whole = hearing(), work[-1] or 1.0
    try:
        emit(ProgressEvent(task, 0, len(items), 0.0), audience)
        for item in items:
            yield item
            done += 1
            emit(ProgressEvent(task, done, len(items), work[done] / whole), audience)
    finally:
        emit(ProgressEvent(task, done, len(items), work[done] / whole, ended=True), audience)


@contextmanager
def while_slow(task: str) -> Iterator[None]:
    """Say every few seconds that the task goes on, and nothing if it is quick."""
    done = threading.Event()

    def report() -> None:
        seconds = 0
        while not done.wait(5):
            seconds += 5
            say(f"{task} ({seconds} s)")

    threading.Thread(target=copy_context().run, args=(report,), daemon=True).start()
    try:
        yield
    finally:
        done.set()
