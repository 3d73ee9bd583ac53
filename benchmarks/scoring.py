"""ns-eval's scores, for each held-out view, and at a size that does not depend on what the run trained at."""

import copy
from pathlib import Path

import torch
from nerfstudio.utils.eval_utils import eval_setup

from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.training.pipeline import FsnerfPipeline


def open_at_size(config: Path, downscale: float) -> FsnerfPipeline:
    """With the held-out photos at their size on disk, divided by `downscale`."""
    pipeline = eval_setup(config)[1]
    parser = copy.copy(pipeline.datamanager.dataparser.config)
    parser.downscale_factor = downscale
    pipeline.datamanager.eval_dataset = PhotoDataset(parser.setup().get_dataparser_outputs("test"))
    pipeline.datamanager.correct(pipeline.datamanager.train_dataset.corrections)
    return pipeline


def held_out_view(pipeline: FsnerfPipeline, index: int) -> tuple[dict[str, float], dict[str, torch.Tensor]]:
    model, dataset = pipeline.model, pipeline.datamanager.eval_dataset
    outputs = model.get_outputs_for_camera(dataset.cameras[index : index + 1].to(model.device))
    return model.get_image_metrics_and_images(outputs, dataset.get_data(index))
