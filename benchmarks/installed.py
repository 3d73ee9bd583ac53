"""What scripts/test-installs does in each new environment: a user's first hour, on a small generated scene."""

import json
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np

# This runs as a script, so that the checkout's own package stays off the path.
from commands import command, free_port, is_listening, training
from PIL import Image
from viewer_client import ViewerClient

from fsnerf_plugin.cli.demo_scene import demo_photo, demo_poses

SIZE = 256, 192


def run(*words: object) -> None:
    print("$", *words, flush=True)
    subprocess.run([str(word) for word in words], check=True)


def write_inputs() -> None:
    Path("photos").mkdir()
    for index, pose in enumerate(demo_poses(13)[1:11]):
        Image.fromarray(demo_photo(pose, *SIZE)).save(f"photos/{index}.jpg", quality=95)
    with av.open("walk.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, options={"crf": "15"})
        stream.width, stream.height = SIZE
        for pose in demo_poses(30)[4:24]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(demo_photo(pose, *SIZE), format="rgb24")))
        container.mux(stream.encode())


def viewer_frame(run_folder: Path) -> np.ndarray:
    port = free_port()
    line = [command("ns-viewer"), "--load-config", str(run_folder / "config.yml"), "--viewer.websocket-port", str(port)]
    with subprocess.Popen(line) as viewer:
        try:
            while not is_listening(port) and viewer.poll() is None:
                time.sleep(0.2)
            client = ViewerClient(port)
            client.look_from(np.array([[1.0, 0, 0, 0], [0, 0, -1, -2], [0, 1, 0, 0]]))
            client.next_frame()
            client.set("Enable", True)
            while (frame := client.next_frame()).shape[1] < 512:
                pass
            return frame
        finally:
            viewer.kill()


def main() -> None:
    write_inputs()
    run(command("fsnerf"), "doctor")
    for source in ("photos", "walk.mp4"):
        out = Path(f"from-{Path(source).stem}")
        run(command("fsnerf"), "make", source, out, "--quality", "draft", "--steps", 30)
        assert all((out / name).stat().st_size for name in ("index.html", "scene.spz", "turntable.mp4", "report.html"))
    for method in ("fsnerf-splat", "fsnerf"):
        folder = Path("outputs", "scene", method, "run")
        run(*training(method, Path("from-photos/capture"), folder, "--quality", "draft", "--max-num-iterations", 200))
        run(command("ns-eval"), "--load-config", folder / "config.yml", "--output-path", folder / "scores.json")
        psnr = json.loads((folder / "scores.json").read_text())["results"]["psnr"]
        print(f"{method} scores {psnr:.1f} dB on Python {sys.version.split()[0]}", flush=True)
        assert psnr > 20 and viewer_frame(folder).std() > 0.05
    run(command("fsnerf"), "export", "from-photos/run", "scene.glb", "--faces", 2000)


if __name__ == "__main__":
    main()
