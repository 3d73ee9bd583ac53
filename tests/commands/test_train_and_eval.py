import json
import re
import subprocess

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from benchmarks.commands import command
from fsnerf_plugin.cli.demo_scene import write_demo_capture
from fsnerf_plugin.cli.main import main
from tests.runs import held_out_psnr, ns_eval, ns_train, open_run, train_arguments


def photo_and_render(path):
    return np.split(np.array(Image.open(path)) / 255, 2, axis=1)


def test_the_real_commands_train_and_score(capture, method, start, tmp_path):
    arguments = train_arguments(method, capture, tmp_path, "--max-num-iterations", "200")
    said = subprocess.run([command("ns-train"), method, *arguments], check=True, capture_output=True, text=True).stdout
    assert "training on the CPU" in said or "training on cuda" in said
    config = re.search(r"ns-viewer --load-config (\S+)", said)[1]
    subprocess.run([command("ns-eval"), "--load-config", config, "--output-path", tmp_path / "out.json"], check=True)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert results["scored_on_training_views"] == 0
    assert results["psnr"] > max(22, held_out_psnr(start(method).pipeline) + 2)


def test_scores_agree_with_scikit_image_on_the_saved_renders(trained, method, tmp_path):
    results = ns_eval(trained(method), tmp_path, renders=tmp_path)
    pairs = [photo_and_render(path) for path in tmp_path.glob("eval_img_*.png")]
    window = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 2}
    assert len(pairs) == 2
    assert results["psnr"] == pytest.approx(np.mean([peak_signal_noise_ratio(*pair) for pair in pairs]), abs=0.02)
    assert results["ssim"] == pytest.approx(np.mean([structural_similarity(*p, **window) for p in pairs]), abs=2e-3)


def test_a_single_masked_view_gives_valid_json_and_only_its_kept_pixels_count(tmp_path):
    data, kept = tmp_path / "capture", np.arange(64) < np.full((48, 1), 40)
    write_demo_capture(data, num_photos=4, width=64, height=48)
    Image.fromarray(kept).save(data / "mask.png")
    transforms = json.loads((data / "transforms.json").read_text())
    names = [frame["file_path"] for frame in transforms["frames"]]
    transforms["frames"][1]["mask_path"] = "mask.png"
    transforms |= {"train_filenames": names[:1] + names[2:], "val_filenames": names[1:2], "test_filenames": names[1:2]}
    (data / "transforms.json").write_text(json.dumps(transforms))
    run = ns_train("fsnerf-splat", data, tmp_path, "--max-num-iterations", "20", "fsnerf-data")
    results = ns_eval(run, tmp_path, renders=tmp_path)
    photo, render = photo_and_render(tmp_path / "eval_img_0000.png")
    assert results["psnr"] == pytest.approx(peak_signal_noise_ratio(photo[kept], render[kept]), abs=0.02)
    assert results["psnr"] != pytest.approx(peak_signal_noise_ratio(photo, render), abs=0.05)


def test_a_run_that_held_nothing_out_says_so(capture, tmp_path, capsys):
    run = ns_train(
        "fsnerf-splat", capture, tmp_path, "--max-num-iterations", "2", "fsnerf-data", "--train-on-all", "True"
    )
    assert ns_eval(run, tmp_path)["scored_on_training_views"] == 1
    assert "on training photos" in capsys.readouterr().out


def test_the_demo_trains_both_methods_and_leaves_runs_that_open(tmp_path, capsys):
    main(["demo", "--output-dir", str(tmp_path), "--steps", "40", "--width", "48"])
    said = capsys.readouterr().out
    assert Image.open(tmp_path / "demo.png").size == (4 * 48, 36)
    scores = re.findall(r"PSNR ([\d.]+)", said)
    configs = sorted(tmp_path.rglob("config.yml"), key=lambda path: path.parts[-3])
    assert [f"{held_out_psnr(open_run(config.parent)):.1f}" for config in configs] == scores
    assert len(scores) == said.count("ns-viewer --load-config") == 2
    assert said.endswith(f"open {(tmp_path / 'index.html').as_uri()}\n") and (tmp_path / "index.html").exists()
