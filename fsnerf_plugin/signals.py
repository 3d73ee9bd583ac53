"""Handles Ctrl-C, and the signals with which a system ends a program, so that work is saved or tidied away."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# From Slurm, Docker or a shutdown; a closed terminal; a scheduler's warning or limit; Ctrl-Break on Windows.
_ENDING = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")


class Interrupted(SystemExit):
    """Ends the program with the status that the signal would have given it."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


class StopRequest:
    def __init__(self, on_request: Callable[[], None]) -> None:
        self.signal = 0
        """The number of the first signal that came."""
        self._on_request = on_request
        self._previous: dict[int, Any] = {}

    def listen(self, to_ctrl_c: bool = True) -> None:
        """Take the signals over. One that is ignored, as under nohup, or that the program handles is left alone."""
        if threading.current_thread() is threading.main_thread():
            ending = [getattr(signal, name) for name in _ENDING if hasattr(signal, name)]
            unhandled = [number for number in ending if signal.getsignal(number) == signal.SIG_DFL]
            for number in [signal.SIGINT] * to_ctrl_c + unhandled:
                self._previous[number] = signal.signal(number, self._note)

    def release(self) -> None:
        for number in list(self._previous):
            self._restore(number)

    def _restore(self, number: int) -> None:
        signal.signal(number, self._previous.pop(number))

    def _note(self, number: int, _: object) -> None:
        # A second Ctrl-C stops at once. Other signals often come twice, to a process and to its group.
        if number == signal.SIGINT:
            self._restore(number)
        if not self.signal:
            self.signal = number
            self._on_request()


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raise `Interrupted` for a signal that would end the program on the spot."""

    def unwind() -> None:
        raise Interrupted(request.signal)

    request = StopRequest(unwind)
    request.listen(to_ctrl_c=False)
    try:
        yield
    finally:
        request.release()
