import json
import os
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from nerfstudio.scripts import train as ns_train_script

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.training import budgets
from fsnerf_plugin.training import start as start_module
from fsnerf_plugin.training.budgets import BUDGETS, PHOTO_COUNTS
from fsnerf_plugin.training.datamanagers import PhotoDataManager
from tests.runs import (
    METHODS,
    checkpoints_of,
    differing,
    load_checkpoint,
    model_state,
    ns_eval,
    ns_train,
    open_run,
    parse,
)


def stored_config(run):
    return yaml.load((run / "config.yml").read_text(), yaml.Loader)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def copied(trained, tmp_path):
    """A copy of a finished run, where a run with the tests' usual flags would go."""
    return lambda method: shutil.copytree(trained(method), tmp_path / "still-life" / method / "now")


def test_ctrl_c_saves_and_resuming_ends_with_the_uninterrupted_runs_bits(
    trained, start, capture, method, tmp_path, monkeypatch, capsys
):
    uninterrupted = model_state(trained(method))
    trainer = start(method, "--max-num-iterations", "200")
    step_once, handler_before = trainer.train_iteration, signal.getsignal(signal.SIGINT)

    def interrupted(step):
        if step == 70:
            os.kill(os.getpid(), signal.SIGINT)
        return step_once(step)

    monkeypatch.setattr(trainer, "train_iteration", interrupted)
    with pytest.raises(SystemExit):
        trainer.train()
    assert load_checkpoint(trainer.base_dir)["step"] == 70
    assert f"--load-dir {trainer.checkpoint_dir}" in capsys.readouterr().out
    assert signal.getsignal(signal.SIGINT) is handler_before

    monkeypatch.setattr(start_module, "starting_geometry", None)
    # Neither the number of steps nor the views are given again.
    resumed = ns_train(method, capture, tmp_path / "resumed", "--load-dir", trainer.checkpoint_dir, "fsnerf-data")
    assert load_checkpoint(resumed)["step"] == 199
    assert not differing(model_state(resumed), uninterrupted)


def test_all_but_a_draft_take_higher_harmonics_from_many_photos_and_a_flag_wins(start, monkeypatch):
    def degree(*flags):
        trainer = start("fsnerf-splat", *flags)
        rows = trainer.pipeline.model.features_rest.shape[1]
        assert rows == (stored_config(trainer.base_dir).pipeline.model.sh_degree + 1) ** 2 - 1
        return trainer.pipeline.model.config.sh_degree

    assert degree("--quality", "best") == 1
    monkeypatch.setattr(budgets, "PHOTOS_PER_HARMONIC", 0.25)
    assert [degree("--quality", "draft"), degree()] == [1, 3]
    assert degree("--quality", "best", "--pipeline.model.sh-degree", "1") == 1


def test_quality_sets_what_no_flag_gives_and_a_resumed_run_keeps_it(start):
    draft, best = (start("fsnerf-splat", "--quality", quality) for quality in ("draft", "best"))
    assert draft.total_steps < 1000 < 3000 < best.total_steps
    assert draft.config.pipeline.model.max_gaussians == best.config.pipeline.model.max_gaussians == 4000
    draft.train_iteration(0)
    draft.save_checkpoint(0)
    resumed = start("fsnerf-splat", "--load-dir", draft.base_dir)
    assert (stored_config(resumed.base_dir).quality, resumed.total_steps) == ("draft", draft.total_steps)
    with pytest.raises(FsnerfError, match=r"--quality is best.*draft"):
        start("fsnerf-splat", "--load-dir", draft.base_dir, "--quality", "best")


def test_a_finished_run_can_be_extended_in_place(copied, capture, method, tmp_path):
    run = copied(method)
    before, flags = model_state(run), ["--load-checkpoint", checkpoints_of(run)[-1]]
    with pytest.raises(FsnerfError, match="larger --max-num-iterations"):
        ns_train(method, capture, tmp_path, *flags)
    assert ns_train(method, capture, tmp_path, *flags, "--max-num-iterations", "203") == run
    assert [path.name for path in checkpoints_of(run)] == ["step-000000202.ckpt"]
    assert differing(before, model_state(run))
    assert ns_eval(run, tmp_path)["psnr"] > 20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("fsnerf-data --num-views 3", "other photos"),
        ("fsnerf-data --num-views 4 --downscale-factor 2", "another size"),
        ("--pipeline.model.sh-degree 2", "does not fit this model"),
    ],
)
def test_resuming_as_another_run_is_refused_and_harms_nothing(copied, capture, tmp_path, flags, message):
    run = copied("fsnerf-splat")
    before = contents(run)
    with pytest.raises(FsnerfError, match=message):
        ns_train("fsnerf-splat", capture, tmp_path, "--load-dir", run, "--max-num-iterations", "300", *flags.split())
    assert contents(run) == before


def test_no_flags_overwrite_a_run_that_was_not_resumed(trained, copied, capture, tmp_path):
    original, run = trained("fsnerf"), copied("fsnerf")
    before, longer = (contents(original), contents(run)), ("--max-num-iterations", "300")
    for flags in ([], ["--load-dir", original]):
        with pytest.raises(FsnerfError, match="already holds a run"):
            ns_train_script.main(parse("fsnerf", capture, tmp_path, *longer, *flags))
    with pytest.raises(FsnerfError, match="already holds a run"):
        ns_train_script.main(replace(METHODS["fsnerf"].config, load_config=original / "config.yml"))
    with pytest.raises(FsnerfError, match="would ignore --data beside --load-config"):
        parse("fsnerf", capture, tmp_path, "--load-config", original / "config.yml")
    assert (contents(original), contents(run)) == before


def test_a_run_moved_with_its_capture_opens(capture, method, tmp_path):
    data = shutil.copytree(capture, tmp_path / "here" / "capture")
    run = ns_train(method, data, tmp_path / "here" / "outputs", "--max-num-iterations", "3")
    before = ns_eval(run, tmp_path)["psnr"]
    moved = (tmp_path / "here").rename(tmp_path / "there") / run.relative_to(tmp_path / "here")
    (moved / "nerfstudio_models" / ".DS_Store").touch()
    assert ns_eval(moved, tmp_path)["psnr"] == before
    shutil.rmtree(tmp_path / "there" / "capture")
    with pytest.raises(FsnerfError, match="needs the photos of the run"):
        ns_eval(moved, tmp_path)


@pytest.mark.parametrize("damage", ["cut short", "is of fsnerf-splat", "Upgrade fsnerf", "not saved by", "is missing"])
def test_a_checkpoint_that_does_not_fit_gets_a_clear_error(trained, copied, capture, tmp_path, damage):
    run = copied("fsnerf")
    path, checkpoint = checkpoints_of(run)[-1], load_checkpoint(run)
    if damage == "Upgrade fsnerf":
        checkpoint["pipeline"]["fsnerf"]["format"] += 1
    checkpoint["pipeline"].pop({"not saved by": "fsnerf", "is missing": "_model.grid.scores"}.get(damage), None)
    torch.save(load_checkpoint(trained("fsnerf-splat")) if damage == "is of fsnerf-splat" else checkpoint, path)
    if damage == "cut short":
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(FsnerfError, match=damage):
        ns_eval(run, tmp_path)
    with pytest.raises(FsnerfError, match=damage):
        ns_train("fsnerf", capture, tmp_path / "other", "--load-dir", run, "--max-num-iterations", "300")


def test_a_full_disk_leaves_the_last_checkpoint_whole(start):
    resource = pytest.importorskip("resource")
    trainer = start("fsnerf-splat")
    trainer.train_iteration(0)
    trainer.save_checkpoint(0)
    trainer.train_iteration(1)
    before, limits = contents(trainer.base_dir), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(FsnerfError, match="could not be written"):
            trainer.save_checkpoint(1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: data for path, data in contents(trainer.base_dir).items() if "events" not in path.name} == {
        path: data for path, data in before.items() if "events" not in path.name
    }


def test_a_resumed_run_keeps_the_flags_that_are_not_given_anew(capture, tmp_path):
    flags = "--pipeline.model.rasterize-mode antialiased --pipeline.model.sh-degree 0 --pipeline.model.dropout 0.1"
    flags += " --pipeline.model.camera-optimizer.mode SO3xR3 --optimizers.means.optimizer.lr 1e-5 --machine.seed 7"
    run = ns_train("fsnerf-splat", capture, tmp_path, "--max-num-iterations", "2", *flags.split())
    flags = "--load-dir", run, "--max-num-iterations", "4", "--pipeline.model.dropout", "0.25"
    config = stored_config(ns_train("fsnerf-splat", capture, tmp_path, *flags))
    model = config.pipeline.model
    assert (model.rasterize_mode, model.sh_degree, model.camera_optimizer.mode) == ("antialiased", 0, "SO3xR3")
    assert (model.dropout, config.optimizers["means"]["optimizer"].lr, config.machine.seed) == (0.25, 1e-5, 7)


def test_the_size_of_a_batch_is_chosen_once(capture, tmp_path):
    run = ns_train("fsnerf", capture, tmp_path, "--max-num-iterations", "1", "--pipeline.model.samples-per-batch", None)
    assert stored_config(run).pipeline.model.samples_per_batch == np.interp(
        4, PHOTO_COUNTS, BUDGETS["fsnerf"]["cpu"]["standard"].samples
    )


def test_resuming_without_a_capture_asks_for_it(trained, capture, tmp_path):
    config = parse("fsnerf", capture, tmp_path, "--load-dir", trained("fsnerf"), "--max-num-iterations", "300")
    config.data = None
    with pytest.raises(FsnerfError, match="Give --data"):
        ns_train_script.main(config)


@pytest.mark.parametrize("changed", ["poses", "lenses"])
def test_a_changed_capture_is_refused_on_resuming_and_named_on_opening(capture, tmp_path, capsys, changed):
    data = shutil.copytree(capture, tmp_path / "capture")
    run = ns_train("fsnerf-splat", data, tmp_path, "--max-num-iterations", "1")
    open_run(run)
    assert "was trained on" not in capsys.readouterr().out
    transforms = json.loads((data / "transforms.json").read_text())
    for frame in transforms["frames"]:
        frame["transform_matrix"][0][3] += 0.1 * (changed == "poses")
    transforms["fl_x"] *= 1 + 0.05 * (changed == "lenses")
    (data / "transforms.json").write_text(json.dumps(transforms))
    open_run(run)
    assert f"was trained on other {changed}" in capsys.readouterr().out
    with pytest.raises(FsnerfError, match=f"other {changed}"):
        ns_train("fsnerf-splat", data, tmp_path, "--load-dir", run, "--max-num-iterations", "2")


def test_a_capture_given_with_a_tilde_is_found_again(capture, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(capture.parent))
    run = ns_train("fsnerf-splat", f"~/{capture.name}", tmp_path, "--max-num-iterations", "1")
    assert stored_config(run).data == capture


def test_a_run_opens_though_it_saves_again_while_its_capture_is_read(copied, monkeypatch):
    run, set_up = copied("fsnerf-splat"), PhotoDataManager.setup_eval

    def saving(self):
        checkpoints_of(run)[-1].rename(run / "nerfstudio_models" / "step-000001000.ckpt")
        set_up(self)

    monkeypatch.setattr(PhotoDataManager, "setup_eval", saving)
    assert open_run(run).model.num_points > 0


@pytest.fixture(scope="module")
def unusual(capture, tmp_path_factory):
    flags = "--pipeline.model.rasterize-mode antialiased --pipeline.model.dropout 0.1 --pipeline.model.densify False"
    flags += " --pipeline.model.camera-optimizer.mode SO3xR3 --quality draft --pipeline.extend-borders False"
    flags += " --max-num-iterations 1 fsnerf-data --train-on-all True"
    return ns_train("fsnerf-splat", capture, tmp_path_factory.mktemp("unusual"), *flags.split())


def test_a_flag_at_its_default_is_honoured(unusual, start):
    flags = "--pipeline.model.rasterize-mode classic --pipeline.model.dropout=0.2 --pipeline.model.densify True"
    trainer = start("fsnerf-splat", "--load-dir", unusual, "--max-num-iterations", "2", *flags.split(), "fsnerf-data")
    model = trainer.config.pipeline.model
    assert (model.rasterize_mode, model.dropout, model.densify) == ("classic", 0.2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pipeline.model.camera-optimizer.mode off fsnerf-data", "mode is off, but a resumed run keeps its own"),
        ("--quality standard fsnerf-data", "--quality is standard"),
        ("--pipeline.extend-borders True fsnerf-data", "extend-borders is True"),
        ("--pipeline.start random fsnerf-data", "start is random"),
        ("--pipeline.model.pixels-per-step None fsnerf-data", "pixels-per-step is None"),
        ("fsnerf-data --train-on-all False", "other photos"),
    ],
)
def test_or_refused_where_it_can_no_longer_act(unusual, start, flags, message):
    with pytest.raises(FsnerfError, match=message):
        start("fsnerf-splat", "--load-dir", unusual, "--max-num-iterations", "2", *flags.split())


def test_a_limit_that_the_run_has_outgrown_is_refused(trained, start):
    flags = "--load-dir", trained("fsnerf-splat"), "--max-num-iterations", "201", "--pipeline.model.max-gaussians"
    with pytest.raises(FsnerfError, match=r"max-gaussians is 100, but the run has \d+ already"):
        start("fsnerf-splat", *flags, "100")
    assert start("fsnerf-splat", *flags, "5000").pipeline.model.config.max_gaussians == 5000
