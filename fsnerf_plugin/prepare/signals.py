"""Let SIGTERM unwind the program as Ctrl-C does, so that temporary files are removed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """Enter it after importing pycolmap, which takes the signal over to print a stack trace.

    A program's own handler stays in force.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    signal.signal(signal.SIGTERM, signal.default_int_handler if before == signal.SIG_DFL else before)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
