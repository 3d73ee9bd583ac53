"""Runs the posing in a Python of its own. pycolmap and torch each bring an OpenMP, and on macOS two of those abort.

`multiprocessing` cannot serve: its child imports the caller's script again, and torch with it.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

from fsnerf_plugin.console import emit, heard_by
from fsnerf_plugin.errors import FsnerfError, is_out_of_memory
from fsnerf_plugin.events import Event, ProgressEvent
from fsnerf_plugin.quota import cpu_quota, threads_within

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def call_in_own_process(function: str, work: Path, *arguments: Any) -> Any:
    """Call "module:function" with `work` and the arguments, pass its events on, and return its result.

    It may write only to the folder `work`, so it can be killed at any moment.
    """
    threads = {"OMP_NUM_THREADS": str(threads_within(quota, 1024))} if (quota := cpu_quota()) < 1024 else {}
    command, running = [sys.executable, "-c", _START, *map(str, sys.path)], None
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=threads | os.environ) as child:
        assert child.stdin is not None and child.stdout is not None
        try:
            pickle.dump((function, work, arguments), child.stdin)
            child.stdin.flush()
            while isinstance(message := pickle.load(child.stdout), Event):
                running = message if isinstance(message, ProgressEvent) else running
                emit(message)
        except (EOFError, pickle.UnpicklingError):
            raise FsnerfError(
                f"the search for the cameras ended with status {child.wait()}, as when memory runs out. Close other "
                "programs, or give fewer photos."
            ) from None
        finally:
            child.kill()
            if running and not running.ended:
                emit(ProgressEvent(running.task, running.done, running.total, running.fraction, ended=True))
    if isinstance(message, Exception):
        raise message
    return message


def serve() -> None:
    """Answer one call. This is the child's whole program."""
    # Ctrl-C reaches both processes, and the parent deals with it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    function, work, arguments = pickle.load(sys.stdin.buffer)

    def leave() -> None:
        shutil.rmtree(work, ignore_errors=True)
        os._exit(1)

    def send(message: object) -> None:
        with lock:
            try:
                answers.write(pickle.dumps(message))
                answers.flush()
            except OSError:
                leave()

    def leave_with_the_parent() -> None:
        os.read(0, 1)
        leave()

    try:
        module, _, name = function.partition(":")
        call = getattr(import_module(module), name)
        # pycolmap takes SIGTERM over as it loads, to print a stack trace.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # On Windows a library cannot load while another thread waits for the standard input.
        if os.name == "posix":
            threading.Thread(target=leave_with_the_parent, daemon=True).start()
        with heard_by(send):
            send(call(work, *arguments))
    except (FsnerfError, OSError) as error:
        send(error)
    except Exception as error:
        send(MemoryError() if is_out_of_memory(error) else RuntimeError(traceback.format_exc()))
