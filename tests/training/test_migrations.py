"""Older formats under today's code. The stored runs' scores are in test_stored_runs.py."""

import copy
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from torch.utils._pytree import tree_flatten

from fsnerf_plugin.runs.migrations import FORMAT, migrate_checkpoint, migrate_state
from tests.runs import load_checkpoint, open_run, set_up

STORED = Path(__file__).parent / "stored" / "format-1"
GROUPS = "means", "scales", "quats", "features_dc", "features_rest", "opacities"


def stored_run(method, folder=STORED):
    return folder / "runs" / method / "stored"


def assert_same(first, second):
    (values, shape), (others, other_shape) = map(tree_flatten, (first, second))
    assert shape == other_shape
    assert all(torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b for a, b in zip(values, others))


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_a_migration_leaves_its_input_alone_and_needs_only_the_state(method, folder):
    old = load_checkpoint(stored_run(method, STORED.with_name(folder)))
    before = copy.deepcopy(old)
    new = migrate_checkpoint(old)
    assert_same(old, before)
    assert new["pipeline"]["fsnerf"]["format"] == FORMAT
    assert_same(migrate_state(old["pipeline"]), new["pipeline"])
    assert_same(migrate_checkpoint(new), new)


def test_every_gaussian_comes_through_in_its_order_with_its_moments(tmp_path):
    run = stored_run("fsnerf-splat", shutil.copytree(STORED, tmp_path / "copy"))
    old, model = load_checkpoint(run), open_run(run).model
    borders = int(old["pipeline"]["_model.margin_count"])
    assert len(model.borders) == borders > 0
    for group in GROUPS:
        assert torch.equal(getattr(model, group), old["pipeline"][f"_model.gauss_params.{group}"])
        before, after = (each["optimizers"][group]["state"][0]["exp_avg"] for each in (old, migrate_checkpoint(old)))
        assert torch.equal(after, before[borders:])


def test_an_old_config_has_the_new_mechanisms_off_and_a_new_one_keeps_them(trained, method):
    old, new = (
        yaml.load((run / "config.yml").read_text(), Loader=yaml.Loader) for run in (stored_run(method), trained(method))
    )
    assert (old.pipeline.auto_exposure, new.pipeline.auto_exposure) == (False, True)
    assert old.format == new.format == FORMAT


def test_an_old_run_resumes_with_the_new_mechanisms_off_and_its_own_rates(tmp_path, method):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    run = stored_run(method, folder)
    flags = (
        "--load-dir",
        run,
        "--max-num-iterations",
        10_000,
        *yaml.safe_load((folder / "expected.json").read_text())[method]["flags"],
    )
    trainer = set_up(method, folder / "capture", tmp_path, *flags, "fsnerf-data")
    model = trainer.pipeline.model
    assert not model.exposure.is_learned and not model.empty_cells
    assert model.batch_wanted().get("pixels", 10**9) >= 10**9
    for group, parts in trainer.config.optimizers.items():
        rate, factor = (
            load_checkpoint(run)["flags"][f"optimizers.{group}.optimizer.{name}"] for name in ("lr", "final_lr_factor")
        )
        assert parts["optimizer"].lr_at(0.9) == pytest.approx(rate * factor**0.9)


def test_an_axis_that_was_stored_without_its_sign_gets_one():
    run = stored_run("fsnerf-splat", STORED.with_name("format-2"))
    old, text = load_checkpoint(run), (run / "config.yml").read_text()
    old["pipeline"]["fsnerf"]["view_flags"]["up"] = "y"
    assert migrate_checkpoint(old)["pipeline"]["fsnerf"]["view_flags"]["up"] == "+y"
    assert yaml.load(text.replace(" up: null", " up: y"), yaml.Loader).pipeline.datamanager.dataparser.up == "+y"
