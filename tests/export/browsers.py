"""Firefox and WebKit as Debian ships them, under Xvfb. Playwright drives only its own builds of those.

Both take the input actions of the WebDriver standard: Firefox over its BiDi socket, and WebKit over HTTP.
"""

import base64
import io
import itertools
import json
import os
import shutil
import signal
import subprocess
import urllib.request
from contextlib import contextmanager

import numpy as np
from PIL import Image
from websockets.sync.client import connect

from benchmarks.commands import free_port, is_listening
from tests.commands.test_viewer import eventually

FIREFOX_PREFERENCES = {
    "webgl.force-enabled": True,
    "ui.prefersReducedMotion": 1,
    # These two keep it from calling anyone.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
}


class Browser:
    def screenshot(self):
        return np.array(Image.open(io.BytesIO(base64.b64decode(self._screenshot()))).convert("RGB")) / 255


class Firefox(Browser):
    program = "firefox-esr"

    @staticmethod
    def line(port, folder):
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in FIREFOX_PREFERENCES.items())
        (folder / "user.js").write_text("\n".join(lines))
        return ["firefox-esr", "--profile", folder, "--no-remote", "--remote-debugging-port", str(port)]

    def __init__(self, port):
        self.socket, self.numbers = (
            connect(f"ws://127.0.0.1:{port}/session", max_size=None, proxy=None),
            itertools.count(),
        )
        self._call("session.new", capabilities={})
        self.tab = self._call("browsingContext.getTree")["contexts"][0]["context"]

    def _call(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.numbers), "method": method, "params": params}))
        answer = json.loads(self.socket.recv(120))
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, url):
        self._call("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def evaluate(self, expression):
        expression, target = f"(async () => JSON.stringify(await ({expression}) ?? null))()", {"context": self.tab}
        return json.loads(
            self._call("script.evaluate", expression=expression, target=target, awaitPromise=True)["result"]["value"]
        )

    def act(self, source):
        self._call("input.performActions", context=self.tab, actions=[source])

    def _screenshot(self):
        return self._call("browsingContext.captureScreenshot", context=self.tab)["data"]


class WebKit(Browser):
    program = "WebKitWebDriver"

    @staticmethod
    def line(port, folder):
        return ["WebKitWebDriver", f"--port={port}", "--host=127.0.0.1"]

    def __init__(self, port):
        self.address = f"http://127.0.0.1:{port}/session"
        self.address += "/" + self._call("", capabilities={})["sessionId"]

    def _call(self, path, **body):
        request = urllib.request.Request(self.address + path, json.dumps(body).encode() if body else None)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as answer:
            return json.load(answer)["value"]

    def open(self, url):
        self._call("/url", url=url)

    def evaluate(self, expression):
        return self._call("/execute/sync", script=f"return {expression}", args=[])

    def act(self, source):
        self._call("/actions", actions=[source])

    def _screenshot(self):
        return self._call("/screenshot")


def is_installed(kind):
    return all(map(shutil.which, (kind.program, "xvfb-run")))


@contextmanager
def started(kind, folder):
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    line = [
        "xvfb-run",
        "--auto-servernum",
        "--server-args=-screen 0 800x700x24 -nolisten tcp",
        *kind.line(port, folder),
    ]
    with subprocess.Popen(line, env=os.environ | {"HOME": str(folder)}, start_new_session=True, **quiet) as process:
        try:
            eventually(lambda: is_listening(port), patience=120)
            yield kind(port)
        finally:
            os.killpg(process.pid, signal.SIGTERM)
