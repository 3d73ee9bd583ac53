"""Turns Ctrl-C, and the signals with which a system ends a program, into a request to stop."""

import signal
import threading
from collections.abc import Callable
from typing import Any

# From Slurm, Docker or a shutdown; a closed terminal; a scheduler's warning or limit; Ctrl-Break on Windows.
_ENDING = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")


class StopRequest:
    def __init__(self, on_request: Callable[[], None]) -> None:
        self.signal = 0
        """The number of the first signal that came."""
        self._on_request = on_request
        self._previous: dict[int, Any] = {}

    def listen(self) -> None:
        """A signal that is ignored, as under nohup, or that the program handles itself, is left alone."""
        if threading.current_thread() is threading.main_thread():
            ending = [getattr(signal, name) for name in _ENDING if hasattr(signal, name)]
            for number in (signal.SIGINT, *(number for number in ending if signal.getsignal(number) == signal.SIG_DFL)):
                self._previous[number] = signal.signal(number, self._note)

    def release(self) -> None:
        for number in list(self._previous):
            self._restore(number)

    def _restore(self, number: int) -> None:
        signal.signal(number, self._previous.pop(number))

    def _note(self, number: int, _: object) -> None:
        self.signal = self.signal or number
        # A second Ctrl-C stops at once. Other signals often come twice, to a process and to its group.
        if number == signal.SIGINT:
            self._restore(number)
        self._on_request()
