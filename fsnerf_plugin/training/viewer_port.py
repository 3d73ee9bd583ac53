"""Says where the viewer is. viser moves on from a port that is taken, and nerfstudio names the one it asked for."""

from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl

from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError

# After this many, viser gives up without a word.
_PORTS_TRIED = 1000


class ViewerPort(ViewerControl):
    """The viewer finds this among the pipeline's attributes, in ns-viewer as in ns-train."""

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        server = viewer.viser_server
        host, asked, used = server.get_host(), viewer.config.websocket_port, server.get_port()
        if used - (asked or viewer.config.websocket_port_default) == _PORTS_TRIED:
            raise FsnerfError(f"the viewer cannot listen on {host}. Give --viewer.websocket-host 127.0.0.1.")
        if asked is not None and used != asked:
            address = f"http://{'localhost' if host == '0.0.0.0' else host}:{used}"
            warn(f"--viewer.websocket-port {asked} is in use or not allowed, so the viewer is at {address}")
            viewer.viewer_info = [line.replace(f":{asked}", f":{used}") for line in viewer.viewer_info]
