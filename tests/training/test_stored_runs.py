"""Runs that earlier releases stored. Never make these again: add a folder for each new format."""

import json
import shutil
from pathlib import Path

import pytest

from tests.runs import load_checkpoint, ns_eval, ns_train

FORMATS = sorted(path for path in (Path(__file__).parent / "stored").iterdir() if path.is_dir())


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_a_stored_run_scores_as_it_did_and_can_be_resumed(stored, method, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    run, expected = folder / "runs" / method / "stored", json.loads((folder / "expected.json").read_text())[method]
    assert ns_eval(run, tmp_path)["psnr"] == pytest.approx(expected["psnr"], abs=0.01)
    steps = load_checkpoint(run)["step"] + 6
    flags = "--load-dir", run, "--max-num-iterations", steps, *expected["flags"], "fsnerf-data"
    resumed = ns_train(method, folder / "capture", tmp_path, *flags)
    assert ns_eval(resumed, tmp_path)["psnr"] == pytest.approx(expected["psnr"], abs=1)
