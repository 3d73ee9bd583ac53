"""Our part in nerfstudio's viewer: where it listens, where it opens, and who draws its frames."""

import pkgutil
import socket
import time
from typing import Any

import numpy as np
from jaxtyping import Float
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from viser import ClientHandle

from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError, require_range
from fsnerf_plugin.ns.frames import FrameThread

# In the viewer's units, this is past the thumbnail that it draws in front of each camera.
_STEP_FORWARD = 0.3
# After this many, viser gives up without a word.
_PORTS_TRIED = 1000
_LAST_PORT = 65535
_SECONDS_FOR_LAST_FRAME = 30


class ViewerHooks(ViewerControl):
    """The viewer finds this among the pipeline's attributes, in ns-viewer as in ns-train."""

    def __init__(self, poses: Float[np.ndarray, "photos 3 4"], opened: Any = None) -> None:
        """`opened` is the run for the panel, if it is open already."""
        super().__init__()
        self._opened = opened
        offsets = poses[:, :, 3] - poses[:, :, 3].mean(axis=0)
        self._opening = poses[np.linalg.norm(offsets, axis=1).argmin()].astype(np.float64)
        self._threads: list[FrameThread] = []

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        _name_the_port(viewer, "--viewer.websocket-port" if self._opened is None else "--port")
        viewer.viser_server.on_client_connect(self._welcome)
        if viewer.trainer is None:
            self._add_panel()
            return
        offer = viewer.viser_server.gui.add_button("Clean up, measure and save", order=0)

        @offer.on_click
        def _(event: Any) -> None:
            # The viewer gets this attribute once the last checkpoint is written.
            if getattr(viewer, "training_state", None) != "completed":
                event.client.add_notification("Not yet", "Training has to end first.", auto_close=4000)
            elif offer.visible:
                offer.visible = False
                self._add_panel()

    def _add_panel(self) -> None:
        # It is loaded by name: it opens and exports runs, and so builds on the pipeline that holds these hooks.
        pkgutil.resolve_name("fsnerf_plugin.ns.panel.main:add_panel")(self.viewer, self._opened)

    def _welcome(self, client: ClientHandle) -> None:
        # The viewer has just made this thread, and has no setting for its class. It has drawn nothing yet.
        thread = self.viewer.render_statemachines[client.client_id]
        thread.__class__ = FrameThread
        self._threads = [*filter(FrameThread.is_alive, self._threads), thread]
        # The viewer's own first view is from inside the subject.
        position, ahead = VISER_NERFSTUDIO_SCALE_RATIO * self._opening[:, 3], -self._opening[:, 2]
        with client.atomic():
            client.camera.position = position + _STEP_FORWARD * ahead
            client.camera.look_at = position + max(float(np.linalg.norm(position)), 1.0) * ahead

    def let_frames_through(self) -> None:
        """Call this between steps. The loop takes its lock again so soon that a waiting thread may never get it."""
        for _ in range(50):
            if not any(thread.wants_lock for thread in self._threads) or self.viewer.train_lock.locked():
                return
            time.sleep(0.001)

    def stop_drawing(self) -> None:
        """End the threads. One that is inside torch when Python exits aborts the process."""
        for thread in self._threads:
            thread.running, thread.interrupt_render_flag = False, True
            thread.join(_SECONDS_FOR_LAST_FRAME)


def check_viewer(viewer: ViewerConfig) -> None:
    """Refuse flags that would end in a traceback or a hang."""
    require_range("viewer.websocket_port", viewer.websocket_port, 1, _LAST_PORT)
    require_range("viewer.websocket_port_default", viewer.websocket_port_default, 1, _LAST_PORT)
    require_range("viewer.jpeg_quality", viewer.jpeg_quality, 0, 100)
    host = viewer.websocket_host
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except (OSError, TypeError) as error:
        raise FsnerfError(
            f"--viewer.websocket-host is {host}, where the viewer cannot listen. Give 127.0.0.1, or another address "
            "of this machine, without a port."
        ) from error


def _name_the_port(viewer: Viewer, flag: str) -> None:
    """Say where the viewer is. viser moves on from a port that is taken, and nerfstudio names the one it asked for."""
    server = viewer.viser_server
    host, asked, used = server.get_host(), viewer.config.websocket_port, server.get_port()
    if used - (asked or viewer.config.websocket_port_default) == _PORTS_TRIED:
        raise FsnerfError(f"the viewer cannot listen on {host}. Give --viewer.websocket-host 127.0.0.1.")
    if asked is not None and used != asked:
        address = f"http://{'localhost' if host == '0.0.0.0' else host}:{used}"
        warn(f"{flag} {asked} is in use or not allowed, so the viewer is at {address}")
        viewer.viewer_info = [line.replace(f":{asked}", f":{used}") for line in viewer.viewer_info]
