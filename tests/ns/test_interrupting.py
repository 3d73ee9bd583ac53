import sys
from itertools import count

import torch
from nerfstudio.viewer_legacy.server.viewer_utils import IOChangeException

from fsnerf_plugin.ns.frames import FrameThread
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.scene.cameras import resized


def test_a_frame_survives_a_move_of_the_camera_at_any_line(trained, method):
    scene, thread = OpenedRun(trained(method)).scene, FrameThread(None, 1.0, None)
    camera = resized(scene.cameras[0], 8, 8)
    expected = scene.render(camera).rgb
    for moment in count():
        lines, thread.interrupt_render_flag = count(), False

        def moving(frame, event, arg, moment=moment, lines=lines):
            thread.interrupt_render_flag |= event == "line" and next(lines) == moment
            return moving if thread.check_interrupt(frame, event, arg) else None

        before = sys.gettrace()
        try:
            with torch.no_grad():
                sys.settrace(moving)
                picture = scene.render(camera).rgb
                sys.settrace(before)
            break
        except IOChangeException:
            sys.settrace(before)
    assert moment > 50 and torch.equal(picture, expected)
