"""Talks to nerfstudio's viewer as its web page does, without a browser."""

import io
import queue
import re
import threading
import time
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy.spatial.transform import Rotation
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

# The viewer's world is this many times the run's.
VIEWER_SCALE = 10.0


class ViewerClient:
    def __init__(self, port: int) -> None:
        self.socket = connect(f"ws://127.0.0.1:{port}", max_size=None, proxy=None)
        self.frames: queue.Queue[bytes] = queue.Queue()
        self.controls: dict[str, dict[str, Any]] = {}
        """Each control as the page knows it now, by its id."""
        self.texts: dict[str, str] = {}
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            for packet in self.socket:
                messages = msgspec.msgpack.decode(packet)
                for message in messages if isinstance(messages, list) else [messages]:
                    if message["type"] == "BackgroundImageMessage":
                        self.frames.put(message["rgb_bytes"])
                    elif message["type"].startswith("GuiAdd") and {"label", "value"} <= message.keys():
                        self.controls[message["id"]] = message
                    elif message["type"] == "GuiUpdateMessage" and message["id"] in self.controls:
                        self.controls[message["id"]].update(message["updates"])
                    elif message["type"] == "GuiUpdateMessage" and "markdown" in message["updates"]:
                        self.texts[message["id"]] = re.sub(r"\\(.)", r"\1", message["updates"]["markdown"])
                    elif message["type"] == "GuiRemoveMessage":
                        self.controls.pop(message["id"], None)
        except ConnectionClosed:
            pass

    def _send(self, kind: str, **fields: Any) -> None:
        self.socket.send(msgspec.msgpack.encode({"type": kind, **fields}))

    def look_from(self, pose: Float[np.ndarray, "3 4"], fov: float = 0.6, aspect: float = 4 / 3) -> None:
        """The pose is in the run's world, with OpenGL axes."""
        position, rotation = VIEWER_SCALE * pose[:, 3], pose[:, :3] * [1, -1, -1]
        self._send(
            "ViewerCameraMessage",
            wxyz=np.roll(Rotation.from_matrix(rotation).as_quat(), 1).tolist(),
            position=position.tolist(),
            fov=float(fov),
            aspect=aspect,
            look_at=(position + rotation[:, 2]).tolist(),
            up_direction=[0.0, 0.0, 1.0],
        )

    def point(self, *places: tuple[float, float]) -> None:
        """Click one place, or drag a rectangle between two. They are shares of the picture's width and height."""
        kind = "click" if len(places) == 1 else "rect-select"
        self._send("ScenePointerMessage", event_type=kind, ray_origin=None, ray_direction=None, screen_pos=places)

    def set(self, label: str, value: Any, patience: float = 30) -> None:
        """Change the control with this label. A button is pressed with True."""
        deadline = time.monotonic() + patience
        while not (found := [key for key, one in list(self.controls.items()) if one["label"] == label]):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the viewer has no control called {label}")
            time.sleep(0.01)
        self.set_by_id(found[0], value)

    def set_by_id(self, control: str, value: Any) -> None:
        self.controls[control]["value"] = value
        self._send("GuiUpdateMessage", id=control, updates={"value": value})

    def next_frame(self, patience: float = 60) -> Float[np.ndarray, "h w 3"]:
        return np.array(Image.open(io.BytesIO(self.frames.get(timeout=patience)))) / 255

    def close(self) -> None:
        self.socket.close()
