"""Starts nerfstudio's viewer on a run that was opened without trusting its files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from types import SimpleNamespace

import numpy as np
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
from nerfstudio.utils import writer
from nerfstudio.viewer.viewer import Viewer

from fsnerf_plugin.console import say, warn, while_slow
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.ns.logs import apart_from_other_runs
from fsnerf_plugin.ns.viewer import ViewerHooks
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.scene.cameras import to_pose

_MOST_THUMBNAILS = 64


@contextmanager
def serving(run: OpenedRun, port: int | None) -> Iterator[Viewer]:
    """Listen on loopback. The run's photos are needed only for their thumbnails, and for a mesh's texture."""
    run.edits()
    model, hooks = (
        run.model,
        ViewerHooks(np.array([to_pose(one.viewmat).numpy() for one in run.as_trained.cameras]), run),
    )
    with while_slow("compiling kernels for this processor, which is needed only once"):
        model.warm_up()
    pipeline = SimpleNamespace(model=model, datamanager=SimpleNamespace(includes_time=False), viewer_hooks=hooks)
    config = ViewerConfig(websocket_host="127.0.0.1", websocket_port=port, max_num_display_images=_MOST_THUMBNAILS)
    try:
        photos = run.photos.train_dataset
    except FsnerfError as error:
        warn(f"the viewer will show no photos, and a .glb cannot be saved: {error}")
        photos = []
    with apart_from_other_runs():
        # The viewer sizes its frames by the times that this keeps.
        writer.setup_local_writer(LoggingConfig(local_writer=LocalWriterConfig(enable=False)), max_iter=1)
        viewer = Viewer(config, run.folder / config.relative_log_filename, run.folder, pipeline, train_lock=Lock())
        try:
            viewer.viser_server.on_client_connect(lambda client: setattr(client.camera, "fov", _field_of_view(run)))
            viewer.init_scene(photos, "completed")
            # The photos' frames would be in the way of clicks.
            viewer.set_camera_visibility(False)
            viewer.toggle_cameravis_button()
            viewer.pause_train.visible, viewer.step = False, run.step
            viewer.update_step(run.step)
            viewer.control_panel._max_res.value *= run.as_trained.drawable.enlargement
            say(f"open http://127.0.0.1:{viewer.viser_server.get_port()} in a browser. Ctrl-C ends the viewer")
            yield viewer
        finally:
            hooks.stop_drawing()
            viewer.viser_server.stop()


def _field_of_view(run: OpenedRun) -> float:
    """Take that of the photos' longer side. The viewer's own is so wide that it shows much that no photo saw."""
    spans = [max(one.width, one.height) / float(one.intrinsics[0, 0]) for one in run.as_trained.cameras]
    return 2 * math.atan(np.median(spans) / 2)
