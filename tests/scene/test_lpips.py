import hashlib

import pytest
import torch

from fsnerf_plugin.scene import lpips as module
from fsnerf_plugin.scene.lpips import find_lpips_weights, lpips


@pytest.fixture(autouse=True)
def weights(tmp_path, monkeypatch):
    """Where the weights would be, in an empty cache that cannot download."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: pytest.fail("a download was started"))
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    yield tmp_path / "hub" / "checkpoints" / "alexnet-owt-7be5be79.pth"
    module._network.cache_clear()


def test_without_weights_there_is_no_score_and_no_download():
    assert find_lpips_weights() is None
    assert lpips(torch.rand(64, 64, 3), torch.rand(64, 64, 3)) is None


def test_a_file_with_only_the_right_name_gives_no_score_and_one_warning(weights, capsys):
    weights.write_bytes(b"something else")
    assert [lpips(torch.rand(64, 64, 3), torch.rand(64, 64, 3)) for _ in range(2)] == [None, None]
    assert capsys.readouterr().out.count(f"{weights} is damaged") == 1


def test_with_weights_the_score_is_that_of_torchmetrics(weights, monkeypatch):
    from torchmetrics.functional.image import learned_perceptual_image_patch_similarity as reference
    from torchvision.models import alexnet

    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in alexnet().state_dict().items()}
    # The classifier is unused, and takes no room when expanded from one number.
    stand_in = {
        name: 0.05 * torch.randn(shape) if name.startswith("features") else torch.zeros(1).expand(shape)
        for name, shape in shapes.items()
    }
    torch.save(stand_in, weights)
    monkeypatch.setattr(module, "_WEIGHTS_SHA256_PREFIX", hashlib.sha256(weights.read_bytes()).hexdigest())
    image, target = torch.rand(2, 31, 40, 3)

    random_state = torch.get_rng_state()
    score = lpips(image, target)
    assert torch.equal(torch.get_rng_state(), random_state)
    expected = reference(image.permute(2, 0, 1)[None], target.permute(2, 0, 1)[None], normalize=True)
    assert score == pytest.approx(float(expected)) and score > 0
    assert lpips(image, image) == 0
    assert lpips(image[:30], target[:30]) is None
