"""`fsnerf demo`: both methods on a few photos of a made-up scene."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fsnerf_plugin.console import progress, say
from fsnerf_plugin.errors import FsnerfError

if TYPE_CHECKING:
    from fsnerf_plugin.training.run_config import FsnerfTrainerConfig
    from fsnerf_plugin.training.trainer import FsnerfTrainer

TRAINING_VIEWS = 4


@dataclass
class Demo:
    """Make a small scene, train both methods on four photos of it, and score them on others."""

    output_dir: Path = Path("outputs/demo")
    """Where the capture, the runs and the picture go."""
    steps: int = 500
    """Training steps of each method."""
    width: int = 160
    """Of the photos, in pixels."""

    def main(self) -> None:
        if self.steps < 1 or not 32 <= self.width <= 2000:
            raise FsnerfError("--steps must be 1 or more, and --width from 32 to 2000.")
        say("loading nerfstudio ...")
        import torch
        from nerfstudio.utils.colormaps import apply_depth_colormap
        from PIL import Image

        from fsnerf_plugin import methods
        from fsnerf_plugin.cli.demo_scene import write_demo_capture
        from fsnerf_plugin.training.trainer import viewer_command

        # Named by size, since earlier runs in this folder still need their own photos.
        capture = self.output_dir / f"capture-{self.width}"
        write_demo_capture(capture, width=self.width, height=self.width * 3 // 4)
        renders, commands = [], []
        for method in (methods.fsnerf, methods.fsnerf_splat):
            trainer = self._train(copy.deepcopy(method.config), capture)
            scores = trainer.pipeline.get_average_eval_image_metrics()
            say(f"{method.config.method_name} on held-out photos: PSNR {scores['psnr']:.1f}, SSIM {scores['ssim']:.3f}")
            camera, batch = trainer.pipeline.datamanager.eval_dataloader.get_camera(1)
            renders.append(trainer.pipeline.model.get_outputs_for_camera(camera))
            commands.append(viewer_command(trainer.base_dir / "config.yml"))
        panels = [batch["image"], renders[0]["rgb"], renders[1]["rgb"], apply_depth_colormap(renders[1]["depth"])]
        picture = self.output_dir / "demo.png"
        Image.fromarray((torch.cat([panel.cpu() for panel in panels], dim=1) * 255).round().byte().numpy()).save(
            picture
        )
        say(f"{picture} shows a held-out photo, the NeRF, the splats and their depth. To look around:")
        print("", *commands, sep="\n")

    def _train(self, config: "FsnerfTrainerConfig", capture: Path) -> "FsnerfTrainer":
        config.output_dir, config.experiment_name, config.vis = self.output_dir, "runs", "tensorboard"
        config.max_num_iterations = self.steps
        config.logging.local_writer.enable, config.logging.profiler = False, "none"
        config.pipeline.datamanager.data = capture
        config.pipeline.datamanager.dataparser.num_views = TRAINING_VIEWS
        config.set_timestamp()
        trainer = config.setup()
        trainer.setup()
        for step in progress(range(self.steps), f"training {config.method_name}"):
            trainer.train_iteration(step)
        trainer.save_checkpoint(self.steps - 1)
        return trainer
