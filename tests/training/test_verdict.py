import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from fsnerf_plugin.cli.main import main
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.training.verdict import give_verdict
from tests.runs import ns_eval, ns_train


def test_a_run_ends_with_its_scores_its_worst_view_and_a_command_that_works(
    capture, method, tmp_path, capsys, monkeypatch
):
    run = ns_train(method, capture, tmp_path / "my runs", "--max-num-iterations", "3")
    said, expected = capsys.readouterr().out, ns_eval(run, tmp_path)
    assert f"on 2 held-out photos: PSNR {expected['psnr']:.1f} dB, SSIM {expected['ssim']:.3f}" in said
    name, worst = re.search(r"The worst is (\S+), with ([\d.]+) dB", said).groups()
    photo, render = np.hsplit(np.array(Image.open(run / "verdict.png")), 2)
    assert np.array_equal(photo, np.array(Image.open(capture / "images" / name)))
    assert peak_signal_noise_ratio(photo, render) == pytest.approx(float(worst), abs=0.1)
    assert float(worst) <= expected["psnr"] + 0.05 and "warning" not in said
    monkeypatch.chdir(tmp_path)
    words = shlex.split(re.search("to share it: fsnerf (.*)", said)[1])
    main([*words, *["--seconds", "1"] * (method == "fsnerf")])
    assert (tmp_path / words[-1]).exists()


def test_it_gives_no_score_if_nothing_was_held_out_and_warns_of_little_confirmed_depth(capture, tmp_path, capsys):
    flags = "--max-num-iterations", "2", "fsnerf-data", "--train-on-all", "True"
    run = OpenedRun(ns_train("fsnerf-splat", capture, tmp_path, *flags))
    said = capsys.readouterr().out
    assert "no photo was held out" in said and "PSNR" not in said
    give_verdict(replace(run.scene, confirmed_share=0.14), run.photos, tmp_path)
    assert re.search("warning: other photos confirmed only 14% of the depth.*Add photos", capsys.readouterr().out)
