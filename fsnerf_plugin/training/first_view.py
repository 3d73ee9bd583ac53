"""Opens the viewer where a photo was taken. Its own first view is from inside the subject."""

import numpy as np
from jaxtyping import Float
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from viser import ClientHandle

# In the viewer's units: past the thumbnail that it draws in front of each camera.
_STEP_FORWARD = 0.3


class FirstView(ViewerControl):
    """The viewer finds this among the pipeline's attributes."""

    def __init__(self, poses: Float[np.ndarray, "photos 3 4"]) -> None:
        super().__init__()
        offsets = poses[:, :, 3] - poses[:, :, 3].mean(axis=0)
        self.pose = poses[np.linalg.norm(offsets, axis=1).argmin()].astype(np.float64)

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        viewer.viser_server.on_client_connect(self._place)

    def _place(self, client: ClientHandle) -> None:
        position, ahead = VISER_NERFSTUDIO_SCALE_RATIO * self.pose[:, 3], -self.pose[:, 2]
        with client.atomic():
            client.camera.position = position + _STEP_FORWARD * ahead
            client.camera.look_at = position + max(float(np.linalg.norm(position)), 1.0) * ahead
