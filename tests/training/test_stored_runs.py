"""Runs that earlier releases stored. Never make these again: add a folder for each new format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fsnerf_plugin import api
from tests.runs import load_checkpoint, ns_eval, ns_train

STORED = Path(__file__).parent / "stored"
FORMATS = sorted(path for path in STORED.iterdir() if path.is_dir())


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_a_stored_run_scores_as_it_did_and_can_be_resumed(stored, method, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    run, expected = folder / "runs" / method / "stored", json.loads((folder / "expected.json").read_text())[method]
    assert ns_eval(run, tmp_path)["psnr"] == pytest.approx(expected["psnr"], abs=0.01)
    steps = load_checkpoint(run)["step"] + 6
    flags = "--load-dir", run, "--max-num-iterations", steps, *expected["flags"], "fsnerf-data"
    resumed = ns_train(method, folder / "capture", tmp_path, *flags)
    assert ns_eval(resumed, tmp_path)["psnr"] == pytest.approx(expected["psnr"], abs=1)


@pytest.mark.parametrize("file", sorted(STORED.rglob("edits.json")), ids=lambda path: path.parents[3].name)
def test_stored_edits_of_every_kind_are_read_whole_and_apply(file, tmp_path):
    folder = shutil.copytree(file.parents[3], tmp_path / "copy") / file.parent.relative_to(file.parents[3])
    run, steps = api.open_run(folder), {step["kind"]: step for step in json.loads(file.read_text())["steps"]}
    assert run.distance(steps["scale"]["a"], steps["scale"]["b"]) == pytest.approx(steps["scale"]["millimetres"])
    edits = run._opened.edits()
    assert edits.up == pytest.approx(steps["level"]["up"]) and edits.kept == pytest.approx(steps["keep"]["point"])
    assert edits.crop.center == pytest.approx(steps["crop"]["box"]["center"])
    np.testing.assert_allclose(edits.erased[0].corners, steps["erase"]["corners"], atol=1e-6)
    erased = run.export(tmp_path / "a.ply").counts["gaussians"]
    run.undo()
    assert 0 < erased < run.export(tmp_path / "a.ply").counts["gaussians"]
