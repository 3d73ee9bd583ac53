"""The thread that draws the viewer's frames for one browser."""

import time
from types import FrameType
from typing import Any

from nerfstudio.utils.colormaps import apply_colormap
from nerfstudio.viewer.render_state_machine import RenderAction, RenderStateMachine
from nerfstudio.viewer.utils import CameraState
from nerfstudio.viewer_legacy.server.viewer_utils import IOChangeException

from fsnerf_plugin.console import warn

_SECONDS_BETWEEN_REFRESHES = 3
# Refreshing leaves training this many times as long as it takes itself.
_TRAINING_PER_REFRESH = 4
# nerfstudio shrinks a frame's depth, and fails if a side comes to nothing.
_LEAST_SIDE, _LONGEST_SIDE = 32, 4096
_COMPOSITING_DEPTH = "gl_z_buf_depth"


class _Outputs(dict[str, Any]):
    """Holds the depth for compositing without offering it as an output: it is smaller than the others."""

    def keys(self) -> Any:
        return [name for name in self if name != _COMPOSITING_DEPTH]


class FrameThread(RenderStateMachine):
    """Outlives any fault in a frame, and draws again whenever what the browser shows is out of date."""

    wants_lock = False
    _shown_step, _next_refresh = -1, 0.0
    _asked = _answered = 0
    _last_fault = ""

    def action(self, action: RenderAction) -> None:
        """Take a request. While none comes, the thread sends itself "static", which a sharp picture ignores."""
        if action.action in ("move", "rerender"):
            self._asked += 1
        elif action.action == "static" and self.state == "high":
            # nerfstudio drops a request that comes just as it takes the one before.
            is_due = self._shown_step != self.viewer.step and time.monotonic() > self._next_refresh
            if is_due or self._answered != self._asked:
                action = RenderAction("step", action.camera_state)
                self.viewer.update_step(self.viewer.step)
        super().action(action)

    def check_interrupt(self, frame: FrameType, event: str, arg: Any) -> Any:
        """Interrupt only our own lines. Kernels call back into numba's, and crash if an exception comes from there."""
        is_ours = frame.f_globals.get("__name__", "").startswith("fsnerf_plugin.")
        return super().check_interrupt(frame, event, arg) if is_ours else None

    def _calculate_image_res(self, aspect_ratio: float) -> tuple[int, int]:
        height, width = (
            min(max(int(side), _LEAST_SIDE), _LONGEST_SIDE) for side in super()._calculate_image_res(aspect_ratio)
        )
        return height, width

    def _render_img(self, camera_state: CameraState) -> _Outputs:
        started, asked, self.wants_lock = time.monotonic(), self._asked, True
        step = self.viewer.step
        try:
            outputs = _Outputs(super()._render_img(camera_state))
        except IOChangeException:
            raise
        except Exception as error:
            self._report(error)
            outputs = _Outputs()
        finally:
            self.wants_lock = False
        now = time.monotonic()
        self._next_refresh = now + max(_SECONDS_BETWEEN_REFRESHES, _TRAINING_PER_REFRESH * (now - started))
        self._shown_step, self._answered = step, asked
        return outputs

    def _send_output_to_viewer(self, outputs: _Outputs, static_render: bool = True) -> None:
        try:
            if outputs:
                # The viewer would stretch numbers over its whole scale, and paint a view that is well seen as unseen.
                outputs["coverage"] = apply_colormap(outputs["coverage"])
                super()._send_output_to_viewer(outputs, static_render)
        except Exception as error:
            self._report(error)

    def _report(self, error: Exception) -> None:
        if str(error) != self._last_fault:
            warn(f"the viewer could not draw a frame with these settings: {error}")
        self._last_fault = str(error)
