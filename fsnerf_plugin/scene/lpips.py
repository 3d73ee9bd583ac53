"""LPIPS, for those who already have AlexNet's weights. The network lives here, so it is never in a checkpoint."""

import hashlib
from functools import cache
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.console import warn

FETCH_WEIGHTS = "import torchvision; torchvision.models.alexnet(weights='DEFAULT')"
"""Python that downloads the weights (233 MB) to where `find_lpips_weights` looks."""

_WEIGHTS_NAME = "alexnet-owt-7be5be79.pth"
_WEIGHTS_SHA256_PREFIX = "7be5be79"
# AlexNet's second pooling has nothing left to pool below this.
_MIN_SIDE = 31


def find_lpips_weights() -> Path | None:
    """Find AlexNet's weights in torch hub's cache, if they are there and genuine. This never downloads."""
    path = Path(torch.hub.get_dir()) / "checkpoints" / _WEIGHTS_NAME
    return path if path.is_file() and _is_genuine(path) else None


def lpips(image: Float[Tensor, "h w 3"], target: Float[Tensor, "h w 3"]) -> float | None:
    """Return LPIPS (AlexNet) between images with values from 0 to 1, or None without weights or for tiny images."""
    if min(image.shape[:2]) < _MIN_SIDE or find_lpips_weights() is None:
        return None
    # On the CPU whatever the device: a GPU's memory is needed for training.
    first, second = (side.detach().cpu().float().clamp(0, 1).permute(2, 0, 1)[None] for side in (image, target))
    with torch.no_grad():
        return float(_network()(first, second, normalize=True))


@cache
def _is_genuine(path: Path) -> bool:
    """Check the file's hash. Any weights at all give plausible scores, so its name is not proof enough."""
    if hashlib.sha256(path.read_bytes()).hexdigest().startswith(_WEIGHTS_SHA256_PREFIX):
        return True
    warn(f"{path} is damaged, so LPIPS is left out. Delete it; `fsnerf doctor` then says how to fetch it again.")
    return False


@cache
def _network() -> torch.nn.Module:
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

    # Building it draws random numbers, and a run must not depend on whether LPIPS is at hand.
    with torch.random.fork_rng(devices=[]):
        return LearnedPerceptualImagePatchSimilarity(net_type="alex").net
