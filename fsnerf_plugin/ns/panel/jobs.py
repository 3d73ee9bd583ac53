"""Does what the panel is asked to, one thing after another, and shows how that goes."""

import re
import threading
from collections.abc import Callable
from typing import Any

from viser import GuiApi

from fsnerf_plugin.console import heard_by, terminal
from fsnerf_plugin.errors import FsnerfError, explaining_system_faults
from fsnerf_plugin.events import Event, ProgressEvent, WarningEvent
from fsnerf_plugin.terminal import as_text

# It returns what to tell the user.
Job = Callable[[], str]


class _StoppedError(Exception):
    pass


class Jobs:
    def __init__(self, gui: GuiApi) -> None:
        self._status = gui.add_markdown("")
        self._bar = gui.add_progress_bar(0, visible=False, animated=True)
        self._stop = gui.add_button("Stop", visible=False, color="gray")
        self._stop.on_click(self._ask_to_stop)
        self._stopping, self._queueing = threading.Event(), threading.Lock()
        self._last: threading.Thread | None = None
        self._warnings: list[str] = []

    def on(self, button: Any, job: Job) -> None:
        button.on_click(lambda _: self.start(job))

    def start(self, job: Job) -> None:
        # It is no daemon, since a thread that is inside torch when Python exits aborts the process.
        with self._queueing:
            self._last = threading.Thread(target=self._run, args=(job, self._last), daemon=False)
            self._last.start()

    def _ask_to_stop(self, _: object) -> None:
        if self._stop.visible:
            self._stopping.set()
            self._say("Stopping ...")

    def _run(self, job: Job, before: threading.Thread | None) -> None:
        if before is not None:
            before.join()
        self._stopping.clear()
        self._warnings, said = [], "That failed. The terminal says why."
        try:
            with heard_by(terminal, self._hear), explaining_system_faults():
                said = job()
        except FsnerfError as error:
            said = f"Not done: {error.args[0]}"
        except _StoppedError:
            said = "Stopped."
        finally:
            self._bar.visible = self._stop.visible = False
            self._say(said, *self._warnings)

    def _hear(self, event: Event) -> None:
        if isinstance(event, WarningEvent):
            self._warnings.append(f"Warning: {event.text}")
        elif isinstance(event, ProgressEvent) and not event.ended:
            if self._stopping.is_set() or not threading.main_thread().is_alive():
                raise _StoppedError
            self._bar.value, self._bar.visible, self._stop.visible = min(100 * event.fraction, 100), True, True
            if event.done == 0:
                self._say(f"{event.task.capitalize()} ...")

    def _say(self, *paragraphs: str) -> None:
        """Show them as plain text. The page would run what stands in braces, and a folder's name may have some."""
        self._status.content = "\n\n".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", as_text(one)) for one in paragraphs)
