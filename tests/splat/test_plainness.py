import torch

from fsnerf_plugin.splat import plainness
from fsnerf_plugin.splat.gaussians import SH_C0
from tests.runs import run_steps


def plain(colors, shown, rest=((0.0, 0.0, 0.0),), scales=(1.0, 1.0, 1.0)):
    gaussians = {
        "features_dc": (torch.tensor([colors]) - 0.5) / SH_C0,
        "features_rest": torch.tensor([rest]),
        "scales": torch.tensor([scales]).log(),
    }
    plainness.keep_plain(gaussians, torch.tensor([shown]))
    return gaussians["features_dc"][0] * SH_C0 + 0.5, gaussians["features_rest"][0], gaussians["scales"][0].exp()


def test_an_ordinary_gaussian_is_left_alone():
    given = (0.9, 0.3, 0.2), ((0.4, 0.41, 0.38),), (0.001, 1.0, 3.0)
    torch.testing.assert_close(plain(given[0], (0.8, 0.2, 0.12), *given[1:]), tuple(map(torch.tensor, given)))


def test_neon_on_grey_turns_grey_from_every_side_and_a_needle_is_shortened():
    color, rest, scales = plain((1.0, 0.1, 1.3), (0.6, 0.6, 0.6), ((0.9, -0.9, 0.3),), (0.1, 9.0, 0.2))
    assert color.max() - color.min() < 0.2 and rest.max() - rest.min() < 0.2
    torch.testing.assert_close(scales, torch.tensor([0.1, 0.2 * plainness.MAX_ELONGATION, 0.2]))


def test_an_unseen_gaussian_keeps_any_colour_that_a_screen_can_show():
    color = plain((0.7, -2.0, 5.0), (torch.nan,) * 3)[0]
    torch.testing.assert_close(color, torch.tensor([0.7, 0.0, plainness.BRIGHTEST]))


def test_training_puts_out_a_flare_sooner_than_gradients_could(start):
    trainer = start("fsnerf-splat", "--max-num-iterations", "100", "--optimizers.features-dc.optimizer.lr", "1e-9")
    model, violet = trainer.pipeline.model, torch.tensor([1.0, 0.0, 1.0])
    model.gauss_params["features_dc"].data[::10] = (violet - 0.5) / SH_C0

    def share_of_violet():
        return float(((model.colors - violet).abs().amax(dim=1) < 0.2).float().mean())

    before = share_of_violet()
    run_steps(trainer, 0, 20)
    assert share_of_violet() < before / 5


def test_masked_pixels_lend_no_colour(start):
    model = (pipeline := start("fsnerf-splat", "--pipeline.auto-exposure", "False").pipeline).model
    camera, batch = pipeline.datamanager.next_train(0)
    batch |= {"image": torch.full((48, 64, 3), 0.75), "mask": (torch.arange(64) < 32).expand(48, 64)[..., None]}
    outputs = model.get_outputs(camera)
    sum(model.get_loss_dict(outputs, batch).values()).backward()
    model.begin_step(model.progress._replace(step=0))
    model.end_step(outputs | {"batch": batch}, None, applied=True)
    colors = model.densifier.collect().colors
    torch.testing.assert_close(*(seen := colors[colors.isfinite()], torch.full_like(seen, 0.75)))
    assert len(seen) > 300
