import pytest
import torch

from fsnerf_plugin.errors import FsnerfError
from tests.runs import checkpoints_of, differing, load_checkpoint, ns_train, run_steps


def parameters(trainer):
    return {name: value.detach().clone() for name, value in trainer.pipeline.model.named_parameters()}


def spoil(trainer, monkeypatch, fault, from_step):
    """From that step on, the cameras see nothing, or the photos or only the gradients hold a NaN."""
    datamanager, next_train = trainer.pipeline.datamanager, trainer.pipeline.datamanager.next_train

    def spoiled(step, **size):
        inputs, batch = next_train(step, **size)
        if step >= from_step and fault == "loss":
            batch["image"] = batch["image"] * torch.nan
        elif step >= from_step and fault == "gradient":
            next(iter(trainer.optimizers.parameters.values()))[0].register_hook(lambda grad: grad * torch.nan)
        elif step >= from_step and hasattr(inputs, "origins"):
            trainer.pipeline.model.border_rays.views = torch.zeros(0, dtype=torch.long)
            inputs.origins = inputs.origins + 1e6
        elif step >= from_step:
            inputs.camera_to_worlds[0, :, 3] -= 1e3 * inputs.camera_to_worlds[0, :, 2]
        return inputs, batch

    monkeypatch.setattr(datamanager, "next_train", spoiled)


@pytest.mark.parametrize("fault", ["empty", "loss", "gradient"])
def test_a_bad_step_changes_no_parameter_and_is_counted(start, method, monkeypatch, fault):
    trainer = start(method)
    spoil(trainer, monkeypatch, fault, from_step=3)
    run_steps(trainer, 0, 3)
    before = parameters(trainer)
    assert run_steps(trainer, 3, 5)[-1][2]["skipped_steps"] == 2
    assert not differing(before, parameters(trainer))


@pytest.mark.parametrize(
    ("fault", "advice"), [("empty", "poses may be wrong.*--"), ("loss", "Lower the learning rates")]
)
def test_a_stalled_run_stops_with_advice_and_keeps_its_last_good_checkpoint(start, method, monkeypatch, fault, advice):
    trainer = start(method, "--steps-per-save", "15", "--max-bad-steps", "40")
    spoil(trainer, monkeypatch, fault, from_step=16)
    with pytest.raises(FsnerfError, match=f"40 steps in a row.*{advice}.*step-000000015.ckpt"):
        trainer.train()
    assert load_checkpoint(trainer.base_dir)["step"] == 15


def test_a_short_run_that_never_learned_is_not_called_finished(start, monkeypatch):
    trainer = start("fsnerf", "--max-num-iterations", "30")
    spoil(trainer, monkeypatch, "loss", from_step=0)
    with pytest.raises(FsnerfError, match="were skipped"):
        trainer.train()


def test_mixed_precision_is_turned_off_with_a_notice(capture, tmp_path, method, capsys):
    run = ns_train(method, capture, tmp_path, "--mixed-precision", "True", "--max-num-iterations", "2")
    assert "--mixed-precision is turned off" in capsys.readouterr().out
    assert checkpoints_of(run)


@pytest.mark.parametrize(
    ("name", "flag", "value"),
    [
        ("fsnerf", "--max-num-iterations", "0"),
        ("fsnerf", "--pipeline.model.step-size", "0"),
        ("fsnerf", "--pipeline.model.depth-weight", "nan"),
        ("fsnerf", "--optimizers.tables.optimizer.lr", "-1"),
        ("fsnerf-splat", "--pipeline.model.sh-degree", "4"),
        ("fsnerf-splat", "--pipeline.model.dropout", "1"),
        ("fsnerf-splat", "--machine.num-devices", "2"),
    ],
)
def test_a_flag_out_of_range_is_named(capture, tmp_path, name, flag, value):
    with pytest.raises(FsnerfError, match=flag):
        ns_train(name, capture, tmp_path, flag, value)
