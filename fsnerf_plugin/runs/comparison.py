"""A scene's renders beside the photos that they should match."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from fsnerf_plugin.ops.contracts import Pinhole
from fsnerf_plugin.results import PhotoScore
from fsnerf_plugin.runs.scene import Picture, Scene, to_bytes
from fsnerf_plugin.scene.cameras import to_pinhole
from fsnerf_plugin.scene.exposure import CLIPPED, undo_gains
from fsnerf_plugin.scene.metrics import on_background, psnr_after_color_fit, score

if TYPE_CHECKING:
    from fsnerf_plugin.capture.dataset import PhotoDataset

_MASKED_GREY = 0.5
_LITTLE_CONFIRMED = 0.25


@dataclass(frozen=True)
class Comparison:
    """Both pictures are grey where a mask hides the photo."""

    score: PhotoScore
    photo: Picture
    render: Picture


class Pair(NamedTuple):
    camera: Pinhole
    render: Float[Tensor, "h w 3"]
    photo: Float[Tensor, "h w 3"]
    mask: Bool[Tensor, "h w 1"]


def paired(scene: Scene, dataset: "PhotoDataset", index: int, held_out: bool) -> Pair:
    """Render a photo's view. A held-out photo stays as it is; a training photo's exposure is evened, as in training."""
    batch = dataset.get_data(index)
    given = to_pinhole(dataset.cameras[index : index + 1], torch.device("cpu"))
    camera = scene.placed(given) if held_out else scene.cameras[index]
    render, photo = scene.render(camera).rgb, batch["image"]
    if not held_out and scene.log_gains.any():
        photo = torch.cat([undo_gains(photo[..., :3], scene.log_gains[index], render, CLIPPED), photo[..., 3:]], dim=-1)
    mask = batch.get("mask", torch.ones_like(render[..., :1], dtype=torch.bool))
    return Pair(camera, render, on_background(photo, scene.background).clamp(0, 1), mask)


def compare(scene: Scene, dataset: "PhotoDataset", index: int, held_out: bool) -> Comparison:
    """Score a photo as ns-eval does."""
    _, render, photo, mask = paired(scene, dataset, index, held_out)
    scores = score(render, photo, mask) | {"cc_psnr": psnr_after_color_fit(render[mask[..., 0]], photo[mask[..., 0]])}
    pictures = (to_bytes(torch.where(mask, picture, _MASKED_GREY)) for picture in (photo, render))
    return Comparison(PhotoScore(dataset.image_filenames[index].name, **scores), *pictures)


def depth_advice(scene: Scene) -> str | None:
    if not 0 <= scene.confirmed_share < _LITTLE_CONFIRMED:
        return None
    return (
        f"other photos confirmed only {scene.confirmed_share:.0%} of the depth, so much of the scene's shape is a "
        "guess. Add photos between these, 10 to 20 degrees apart. Blank walls, sky and plain backdrops are never "
        "confirmed."
    )
