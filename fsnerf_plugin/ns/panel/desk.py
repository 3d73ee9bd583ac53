"""What the panel's tabs share: the run, the picture, the tool in hand, and leave to write."""

import ipaddress
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.viewer.viewer import Viewer
from viser import ClientHandle, ScenePointerEvent

from fsnerf_plugin import editing
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ns.panel.jobs import Jobs
from fsnerf_plugin.ns.panel.picture import pipeline_showing
from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.runs.edits import Point, Step
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.runs.picking import Vector
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.cameras import pinhole_at

# It gets the eye, and the direction of the click or of the rectangle's four corners.
Tool = Callable[[Vector, Float[np.ndarray, "rays 3"]], str]


class Desk:
    """But for the constructor, its methods are called from jobs, and so one at a time."""

    def __init__(self, viewer: Viewer, opened: OpenedRun | None) -> None:
        self.viewer, self.server, self.folder = viewer, viewer.viser_server, viewer.log_filename.parent
        self.jobs, self._opened, self._pipeline = Jobs(self.server.gui), opened, viewer.pipeline
        self._cancel = self.server.gui.add_button("Put the tool down", visible=False, color="gray")
        self.jobs.on(self._cancel, self._give_up)
        self._tidy: list[Callable[[], object]] = []
        self._shown: Scene | None = None
        self._up: Point | None = None
        self.server.on_client_connect(self._stand_up)

    @cached_property
    def run(self) -> OpenedRun:
        return self._opened or OpenedRun(self.folder)

    @property
    def shown(self) -> Scene:
        return self._shown or self.run.as_trained

    def show(self, *without: type) -> None:
        """Draw the scene with the edits as they are stored now, but for these kinds."""
        edits = self.run.edits()
        self._shown = editing.shown(self.run, *without) if edits.steps or without else None
        self.viewer.pipeline = pipeline_showing(self._shown, self._pipeline.model) if self._shown else self._pipeline
        if self._up != edits.up:
            self._up = edits.up
            for client in self.server.get_clients().values():
                client.camera.up_direction = edits.up or (0, 0, 1)
        # A browser that has only just connected has no thread yet, and will draw when it gets one.
        with suppress(KeyError):
            self.viewer._trigger_rerender()

    def _stand_up(self, client: ClientHandle) -> None:
        if self._up is not None:
            client.camera.up_direction = self._up

    def take_up(self, *without: type) -> None:
        """Change to a tool that works on the scene without these kinds of edit."""
        self._drop()
        self.show(*without)
        self._tidy, self._cancel.visible = [], True

    def point_with(self, gesture: Literal["click", "rect-select"], tool: Tool, *without: type) -> None:
        def pointed(event: ScenePointerEvent) -> None:
            (left, top), (right, bottom) = event.screen_pos[0], event.screen_pos[-1]
            places = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
            pose, camera = self.viewer.get_camera_state(event.client).c2w.numpy(), event.client.camera
            across = (2 * places - 1) * [camera.aspect, -1] * math.tan(camera.fov / 2)
            rays = np.column_stack([across, -np.ones(4)]) @ pose[:, :3].T
            self.jobs.start(lambda: tool(pose[:, 3], rays) if self._tidy is mine else "")

        self.take_up(*without)
        self.when_put_down(self.server.scene.remove_pointer_callback)
        mine = self._tidy
        self.server.scene.on_pointer_event(gesture)(pointed)

    def when_put_down(self, tidy: Callable[[], object]) -> None:
        self._tidy.append(tidy)

    def put_down(self) -> None:
        self._drop()
        self.show()

    def _give_up(self) -> str:
        self.put_down()
        return "The scene can be turned again."

    def _drop(self) -> None:
        for tidy in self._tidy:
            tidy()
        self._tidy, self._cancel.visible = [], False

    def edit(self, build: Callable[[], Step]) -> None:
        self.require_leave()
        editing.add_step(self.run, build)
        self.put_down()

    def require_leave(self) -> None:
        """Refuse to write for a viewer that others can reach. Its page can share it at any time."""
        server: Any = self.server
        addresses = [found[4][0] for found in socket.getaddrinfo(server.get_host() or "0.0.0.0", None)]
        if server._share_tunnel is not None or not all(ipaddress.ip_address(one).is_loopback for one in addresses):
            raise FsnerfError(
                "others can reach this viewer, so it writes no files. To edit or export, start `fsnerf view`, and do "
                "not share it."
            )

    def camera_of(self, client: ClientHandle, longest_side: int) -> Pinhole:
        """Give the camera that draws what this browser shows."""
        state = self.viewer.get_camera_state(client)
        width, height = (max(round(longest_side * min(ratio, 1)), 1) for ratio in (state.aspect, 1 / state.aspect))
        focal = height / 2 / math.tan(state.fov / 2)
        return pinhole_at(state.c2w.to(torch.float32), focal, focal, width / 2, height / 2, width, height)
