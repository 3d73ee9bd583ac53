"""Talks to nerfstudio's viewer as its web page does, without a browser."""

import contextlib
import io
import queue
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
        self.controls: dict[str, str] = {}
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            for packet in self.socket:
                messages = msgspec.msgpack.decode(packet)
                for message in messages if isinstance(messages, list) else [messages]:
                    if message["type"] == "BackgroundImageMessage":
                        self.frames.put(message["rgb_bytes"])
                    elif message["type"].startswith("GuiAdd") and "value" in message:
                        self.controls.setdefault(message["label"], message["id"])
        except ConnectionClosed:
            pass

    def _send(self, kind: str, **fields: Any) -> None:
        self.socket.send(msgspec.msgpack.encode({"type": kind, **fields}))

    def look_from(self, pose: Float[np.ndarray, "3 4"], fov: float = 0.6, aspect: float = 4 / 3) -> None:
        """The pose is in the run's world, with OpenGL axes."""
        self._camera = pose, fov, aspect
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

    def set(self, label: str, value: Any, patience: float = 30) -> None:
        """Change the control with this label. A button is pressed with True."""
        deadline = time.monotonic() + patience
        while label not in self.controls and time.monotonic() < deadline:
            time.sleep(0.01)
        self._send("GuiUpdateMessage", id=self.controls[label], updates={"value": value})

    def next_frame(self, tries: int = 20) -> Float[np.ndarray, "h w 3"]:
        """The viewer can drop a request that arrives during a render, so the camera is sent again while none comes."""
        for _ in range(tries):
            with contextlib.suppress(queue.Empty):
                return np.array(Image.open(io.BytesIO(self.frames.get(timeout=3)))) / 255
            self.look_from(*self._camera)
        raise TimeoutError("the viewer sends no frames")

    def close(self) -> None:
        self.socket.close()
