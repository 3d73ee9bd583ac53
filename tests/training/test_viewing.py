"""Training while another thread renders as nerfstudio's viewer does."""

import contextlib
import random
import sys
import threading
import time

import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer_legacy.server.viewer_utils import IOChangeException, SetTrace

from tests.runs import differing, model_state


class Viewer(threading.Thread):
    def __init__(self, trainer, lock):
        super().__init__()
        self.model, self.cameras = trainer.pipeline.model, trainer.pipeline.datamanager.eval_dataset.cameras
        self.lock, self.done, self.errors, self.frames, self.interruptions = lock, threading.Event(), [], 0, 0

    def run(self):
        rng = random.Random(0)
        while not self.done.is_set():
            try:
                self.render(rng)
                self.frames += 1
            except IOChangeException:
                self.interruptions += 1
            except Exception as error:
                self.errors.append(error)
            time.sleep(0.005)

    def render(self, rng):
        camera, lines_left = self.cameras[:1], rng.choice([10**9, rng.randrange(400), rng.randrange(3000)])
        camera.rescale_output_resolution(rng.uniform(0.1, 0.7))
        crop = rng.choice([None, OrientedBox(torch.eye(3), torch.zeros(3), torch.ones(3))])

        def interrupt(frame, event, argument):
            nonlocal lines_left
            lines_left -= event == "line"
            if lines_left < 0:
                raise IOChangeException
            return interrupt

        with self.lock:
            if hasattr(self.model, "set_background"):
                self.model.set_background(torch.tensor([rng.random()] * 3))
            self.model.eval()
            try:
                with torch.no_grad(), SetTrace(interrupt):
                    outputs = self.model.get_outputs_for_camera(camera, crop)
            finally:
                sys.settrace(None)
                self.model.train()
        assert all(outputs[name].isfinite().all() for name in ("rgb", "depth", "accumulation"))


@pytest.mark.parametrize("locked", [True, False], ids=["with the lock", "without it"])
def test_interrupted_renders_crash_nothing_and_under_the_lock_change_no_bit(trained, start, method, locked):
    trainer = start(method, "--max-num-iterations", "200" if locked else "70")
    viewer = Viewer(trainer, trainer.train_lock if locked else contextlib.nullcontext())
    # Python's locks are not fair, and the viewer would seldom get its turn.
    trainer._update_viewer_state = lambda step: time.sleep(0.002)
    viewer.start()
    try:
        trainer.train()
    finally:
        viewer.done.set()
        viewer.join()
    assert viewer.errors == []
    assert viewer.frames > 0
    assert viewer.interruptions > 0
    assert not locked or not differing(model_state(trainer.base_dir), model_state(trained(method)))
