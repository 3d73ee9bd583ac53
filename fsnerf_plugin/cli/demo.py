"""`fsnerf demo`: both methods on a few photos of a made-up scene."""

import time
from dataclasses import dataclass
from pathlib import Path

from fsnerf_plugin import api
from fsnerf_plugin.console import say
from fsnerf_plugin.errors import MOST_STEPS, require_range
from fsnerf_plugin.export.destination import set_aside

TRAINING_VIEWS = 4


@dataclass
class Demo:
    """Make a small scene, train both methods on four photos of it, score them on others, and export a page."""

    output_dir: Path = Path("outputs/demo")
    """Where the capture, the runs, the picture and the page go."""
    steps: int = 500
    """Training steps of each method."""
    width: int = 160
    """Of the photos, in pixels."""

    def main(self) -> None:
        require_range("steps", self.steps, 1, MOST_STEPS)
        require_range("width", self.width, 32, 2000)
        say("loading nerfstudio ...")
        from fsnerf_plugin.cli.demo_scene import write_demo_capture

        # Named by size, since earlier runs in this folder still need their own photos.
        capture, started = self.output_dir / f"capture-{self.width}", time.strftime("%Y-%m-%d_%H%M%S")
        write_demo_capture(capture, width=self.width, height=self.width * 3 // 4)
        runs = []
        for method in ("fsnerf", "fsnerf-splat"):
            out = self.output_dir / "runs" / method / started
            run = api.train(
                capture, out, method=method, steps=self.steps, num_views=TRAINING_VIEWS, name="Still life", verbose=True
            )
            scores = run.score()
            say(f"{method} on held-out photos: PSNR {scores.psnr:.1f}, SSIM {scores.ssim:.3f}")
            runs.append(run)
        self._show(*runs)

    def _show(self, nerf: api.Run, splats: api.Run) -> None:
        import numpy as np
        import torch
        from nerfstudio.utils.colormaps import apply_depth_colormap
        from PIL import Image

        from fsnerf_plugin.export.still import save_png
        from fsnerf_plugin.training.verdict import viewer_command

        photo, camera = list(splats.held_out_cameras.items())[1]
        depth = apply_depth_colormap(torch.from_numpy(splats.render(camera, "depth"))).numpy()
        panels = [np.array(Image.open(photo)) / 255, nerf.render(camera), splats.render(camera), depth]
        picture = self.output_dir / "demo.png"
        for earlier in (picture, self.output_dir / "index.html"):
            set_aside(earlier)
        save_png(picture, (255 * np.hstack(panels)).round().astype(np.uint8))
        say(f"{picture} shows a held-out photo, the NeRF, the splats and their depth. For nerfstudio's viewer:")
        print(*(viewer_command(run.folder) for run in (nerf, splats)), sep="\n")
        page = splats.export(self.output_dir / "index.html").file
        say(f"to look around, open {page.absolute().as_uri()}")
