import pytest
import torch
from nerfstudio.model_components.lib_bilagrid import color_correct
from skimage.metrics import structural_similarity

from fsnerf_plugin.scene.metrics import psnr_after_color_fit, score
from tests.runs import ns_eval


def plain_psnr(image, target):
    return float(-10 * (image - target).square().mean().log10())


@pytest.mark.parametrize("height", [11, 74, 75, 201])
def test_ssim_is_scikit_images_at_any_height(height):
    target, noise = torch.rand(2, height, 20, 3, generator=torch.Generator().manual_seed(0))
    image = target.lerp(noise, torch.linspace(0, 1, height)[:, None, None])
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 2}
    found = score(image, target, torch.ones(height, 20, 1, dtype=torch.bool))["ssim"]
    assert found == pytest.approx(structural_similarity(image.numpy(), target.numpy(), **options), abs=1e-5)


@pytest.mark.parametrize("pixels", [5000, 300_000])
def test_the_colour_fit_scores_as_splatfactos(pixels):
    random = torch.Generator().manual_seed(0)
    target = torch.rand(pixels, 3, generator=random)
    image = (target * torch.tensor([0.7, 0.8, 0.9]) + 0.02 * torch.randn(pixels, 3, generator=random)).clamp(0, 1)
    fitted = psnr_after_color_fit(image, target)
    assert fitted == pytest.approx(plain_psnr(color_correct(image, target), target), abs=0.03)
    assert fitted > plain_psnr(image, target) + 10


@pytest.mark.parametrize("value", [0.0, 0.5, 1.0])
def test_a_blank_picture_scores_no_worse_for_the_fit(value):
    image, target = torch.full((100, 3), value), torch.full((100, 3), 0.99)
    assert psnr_after_color_fit(image, target) >= plain_psnr(image, target) - 1e-4


def test_ns_eval_reports_it(trained, method, tmp_path):
    results = ns_eval(trained(method), tmp_path)
    assert results["psnr"] < results["cc_psnr"] < results["psnr"] + 3
