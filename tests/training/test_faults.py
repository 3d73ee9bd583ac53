"""What the system, and flags out of range, can do to a run."""

import json
import os
import re
import shutil
import signal
import socket
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageFile

from fsnerf_plugin.cli.demo_scene import write_demo_capture
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import ascii_ply, mean_error, write_transforms
from tests.prepare.test_color_profile import IN_P3, IN_SRGB, display_p3
from tests.runs import load_checkpoint, ns_eval, ns_train, open_run, parse, set_up

SPLAT, BRIEF = "fsnerf-splat", ("--max-num-iterations", "2")
STORED = Path(__file__).parent / "stored" / "format-1"


def at_step(trainer, wanted, action):
    step_once = trainer.train_iteration

    def step(number):
        if number == wanted:
            action()
        return step_once(number)

    trainer.train_iteration = step


@pytest.fixture
def handled_as():
    """Sets a signal's handler for this test."""
    before = {}
    yield lambda number, handler: before.setdefault(number, signal.signal(number, handler))
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def resumed(trained, start):
    """A trainer that is at step 200 without having run stereo."""
    return lambda *flags: start(SPLAT, "--load-dir", trained(SPLAT), "--max-num-iterations", "206", *flags)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1", "SIGXCPU"])
def test_a_signal_that_would_end_the_run_saves_it_also_when_it_comes_twice(resumed, handled_as, capsys, name):
    number, trainer = getattr(signal, name), resumed()
    handled_as(number, signal.SIG_DFL)

    def send():
        for _ in range(2):
            assert signal.getsignal(number) != signal.SIG_DFL, "the signal would kill the process"
            signal.raise_signal(number)

    at_step(trainer, 202, send)
    with pytest.raises(SystemExit) as ending:
        trainer.train()
    assert ending.value.code == 128 + number and load_checkpoint(trainer.base_dir)["step"] == 202
    assert f"--load-dir {trainer.checkpoint_dir}" in capsys.readouterr().out
    assert signal.getsignal(number) == signal.SIG_DFL


def test_a_run_under_nohup_goes_on(resumed, handled_as):
    trainer = resumed()
    handled_as(signal.SIGHUP, signal.SIG_IGN)
    at_step(trainer, 202, lambda: signal.raise_signal(signal.SIGHUP))
    trainer.train()
    assert load_checkpoint(trainer.base_dir)["step"] == 205


def test_a_paused_run_is_saved_too(resumed):
    trainer = resumed()

    def pause():
        trainer.training_state = "paused"
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    at_step(trainer, 202, pause)
    with pytest.raises(SystemExit):
        trainer.train()
    assert load_checkpoint(trainer.base_dir)["step"] == 202


def test_ctrl_c_before_the_first_step_is_one_line_and_no_success(capture, tmp_path, start, monkeypatch, capsys):
    monkeypatch.setattr("fsnerf_plugin.capture.checks.check_capture", refuse(KeyboardInterrupt()))
    with pytest.raises(SystemExit, match="130"):
        ns_train(SPLAT, capture, tmp_path)
    assert "Traceback" not in capsys.readouterr().out
    with pytest.raises(KeyboardInterrupt):
        start(SPLAT)


def test_a_closed_terminal_or_pipe_loses_no_step(resumed, monkeypatch):
    trainer = resumed()

    def print_to_nobody():
        raise BrokenPipeError

    at_step(trainer, 202, lambda: monkeypatch.setattr("nerfstudio.utils.writer.write_out_storage", print_to_nobody))
    with pytest.raises(BrokenPipeError):
        trainer.train()
    assert load_checkpoint(trainer.base_dir)["step"] == 202


@pytest.mark.parametrize(
    "flags",
    [
        "--machine.seed -1",
        f"--machine.seed {2**32}",
        "--machine.num-devices 0",
        "--machine.num-devices -2",
        "--machine.num-machines 0",
        "--machine.machine-rank 2 --machine.num-devices 2",
        "--logging.max-buffer-size 0",
        "--logging.steps-per-log 0 --logging.local-writer.enable True",
        "--viewer.websocket-port 70000 --vis viewer",
        "--viewer.websocket-port-default -1 --vis viewer",
        "--viewer.jpeg-quality 101 --vis viewer",
        "--start-paused True",
        "--pipeline.model.camera-optimizer.rot-l2-penalty nan",
        "--optimizers.tables.optimizer.lr inf",
    ],
)
def test_a_flag_out_of_range_is_named_before_anything_starts(capture, tmp_path, flags):
    with pytest.raises(FsnerfError, match=f"^{flags.split()[0]} [^\n]*$"):
        parse("fsnerf", capture, tmp_path, *flags.split()).save_config()


@pytest.mark.parametrize(
    ("key", "typed"),
    [("sh_degree", "'1'"), ("size_weight", "1e-3"), ("densify", "'false'"), ("rasterize_mode", "Classic")],
)
def test_so_is_a_value_mistyped_in_config_yml(trained, tmp_path, key, typed):
    run = shutil.copytree(trained(SPLAT), tmp_path / "run")
    (run / "config.yml").write_text(re.sub(f" {key}: .*", f" {key}: {typed}", (run / "config.yml").read_text()))
    with pytest.raises(FsnerfError, match=rf"config\.yml has pipeline\.model\.{key}: .*Write"):
        open_run(run)


def test_so_is_a_scale_that_leaves_no_picture(start):
    with pytest.raises(FsnerfError, match=r"camera-res-scale-factor is 0\.01"):
        start(SPLAT, "--pipeline.datamanager.camera-res-scale-factor", "0.01")


def test_so_are_more_gpus_than_there_are(capture, tmp_path, monkeypatch):
    config = parse("fsnerf", capture, tmp_path, "--machine.num-devices", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(FsnerfError, match=r"num-devices is 3\. Give 1 to 2"):
        config.save_config()


def refuse(error):
    def refusing(*args, **kwargs):
        raise error

    return refusing


def test_so_is_a_host_that_the_viewer_cannot_listen_on(capture, tmp_path, monkeypatch):
    config = parse(SPLAT, capture, tmp_path, "--vis", "viewer")
    monkeypatch.setattr(socket.socket, "bind", refuse(OSError(99, "Cannot assign requested address")))
    with pytest.raises(FsnerfError, match=r"--viewer\.websocket-host is 127\.0\.0\.1"):
        config.save_config()


@pytest.mark.parametrize("place", ["file", "file/below", "dangling", "read-only/new", "x" * 300])
def test_so_is_a_place_where_the_run_cannot_be_saved(capture, tmp_path, monkeypatch, place):
    (tmp_path / "file").touch()
    (tmp_path / "dangling").symlink_to(tmp_path / "unplugged")
    (tmp_path / "read-only").mkdir(0o555)
    if os.geteuid() == 0 and "read-only" in place:
        monkeypatch.setattr("tempfile.TemporaryFile", refuse(PermissionError(13, "Permission denied")))
    with pytest.raises(FsnerfError, match=r"^[^\n]*--output-dir[^\n]*$"):
        parse(SPLAT, capture, tmp_path / place).save_config()
    assert len(list(tmp_path.rglob("*"))) == 3


# More than a process can address, so that each library fails for real and at once.
SHORTAGES = {
    "numpy": lambda *_, **__: np.empty(2**60, np.uint8),
    "torch": lambda *_, **__: torch.empty(2**60, dtype=torch.uint8),
    "opencv": lambda *_, **__: cv2.resize(np.zeros((1, 1)), (2**28, 2**28)),
    "gpu": refuse(torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")),
}


@pytest.mark.parametrize("library", SHORTAGES)
def test_lack_of_memory_in_a_step_names_the_flags_and_the_last_checkpoint(resumed, library):
    trainer = resumed("--steps-per-save", "201")
    at_step(trainer, 203, SHORTAGES[library])
    with pytest.raises(FsnerfError, match=r"memory ran out while training.*draft.*max-gaussians.*step-000000201\.ckpt"):
        trainer.train()


def test_lack_of_memory_is_not_blamed_on_a_file(trained, start, monkeypatch):
    run = trained("fsnerf")
    with monkeypatch.context() as patch, pytest.raises(FsnerfError, match=r"^memory ran out.*--downscale-factor"):
        patch.setattr(ImageFile.ImageFile, "load", SHORTAGES["numpy"])
        start("fsnerf")
    with monkeypatch.context() as patch, pytest.raises(FsnerfError, match=r"^memory ran out.*log2-table-size"):
        patch.setattr("fsnerf_plugin.nerf.model.HashField", SHORTAGES["torch"])
        start("fsnerf")
    with monkeypatch.context() as patch, pytest.raises(FsnerfError, match=r"^memory ran out while reading .*\.ckpt"):
        patch.setattr(torch, "load", SHORTAGES["torch"])
        open_run(run)


def test_lack_of_memory_in_our_own_commands_is_one_line(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("fsnerf_plugin.export.files.export", SHORTAGES["numpy"])
    with pytest.raises(FsnerfError, match=r"^memory ran out.*--quality draft"):
        main(["export", str(trained(SPLAT)), str(tmp_path / "scene.spz")])


@pytest.mark.parametrize("parser", ["fsnerf-data", "nerfstudio-data --load-3D-points True"])
def test_a_run_opens_and_resumes_after_its_points_are_damaged(tmp_path, capsys, parser):
    data = tmp_path / "capture"
    write_transforms(data, ply_file_path="points.ply")
    (data / "points.ply").write_text(ascii_ply())
    run = ns_train(SPLAT, data, tmp_path / "first", *BRIEF, *parser.split())
    assert "of the capture's own" in capsys.readouterr().out
    (data / "points.ply").write_bytes(b"ply\njunk")
    assert ns_eval(run, tmp_path)["psnr"] > 10
    trainer = set_up(SPLAT, data, tmp_path / "second", "--load-dir", run, "--max-num-iterations", "3", *parser.split())
    for pipeline in (open_run(run), trainer.pipeline):
        assert not getattr(pipeline.datamanager.dataparser.config, "load_3D_points", False)


def datamanager_of(data, *parser):
    config = parse(SPLAT, data, data, *parser).pipeline.datamanager
    config.data = data
    return config


def test_a_stock_dataparsers_fault_in_the_held_out_split_is_not_swallowed(tmp_path, capsys):
    names = [f"images/00{index}.png" for index in range(3)]
    write_transforms(tmp_path, train_filenames=names, val_filenames=["images/mistyped.png"])
    config = datamanager_of(tmp_path, "nerfstudio-data")
    with pytest.raises(FsnerfError, match=r"val split .*mistyped\.png"):
        config.setup()
    config.requires_readable_split = False
    assert config.setup().scores_training_photos() and "mistyped.png" in capsys.readouterr().out


@pytest.mark.parametrize("parser", ["nerfstudio-data", "instant-ngp-data"])
@pytest.mark.parametrize("lists", [{}, {"train_filenames": ["images/000.png", "images/001.png"]}])
def test_a_stock_dataparsers_empty_split_is_no_fault(tmp_path, parser, lists):
    write_transforms(tmp_path, **lists)
    assert datamanager_of(tmp_path, parser).setup().scores_training_photos()


def test_a_stock_dataparsers_photos_are_converted_by_their_profile_but_not_in_format_1(tmp_path):
    write_transforms(tmp_path)
    Image.new("RGB", (48, 36), IN_P3).save(tmp_path / "images/000.png", icc_profile=display_p3())
    config = datamanager_of(tmp_path, "nerfstudio-data")
    assert mean_error(config.setup().train_dataset.photo(0), IN_SRGB) < 1
    config.chooses_reading = False
    assert mean_error(config.setup().train_dataset.photo(0), IN_P3) == 0


def with_transparent_corners(folder):
    for path in (folder / "images").iterdir():
        image = Image.open(path).convert("RGB")
        rows, columns = np.mgrid[-1 : 1 : image.height * 1j, -1 : 1 : image.width * 1j]
        image.putalpha(Image.fromarray(np.hypot(rows, columns) < 1.15))
        image.save(path)


@pytest.mark.parametrize("parser", ["fsnerf-data", "nerfstudio-data"])
def test_transparent_corners_leave_no_white_holes(tmp_path, start, parser):
    write_demo_capture(tmp_path / "capture", num_photos=5, width=64, height=48)
    whole = np.array(Image.open(tmp_path / "capture/images/002.png")) / 255
    with_transparent_corners(tmp_path / "capture")
    corners = np.array(Image.open(tmp_path / "capture/images/002.png"))[..., 3] == 0
    trainer = start(SPLAT, "--max-num-iterations", "60", parser, data=tmp_path / "capture")
    trainer.train()
    pipeline = trainer.pipeline
    outputs = pipeline.model.get_outputs_for_camera(pipeline.datamanager.train_dataset.cameras[2:3])
    assert np.abs(outputs["rgb"].numpy() - whole)[corners].mean() < 0.15


@pytest.mark.parametrize(
    "flags", [[], ["--train-on-all", "True", "--downscale-factor", "1"]], ids=["same", "spelled out"]
)
def test_a_run_of_format_1_opens_and_resumes_with_its_way_of_reading(tmp_path, flags):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    run, capture = folder / "runs" / SPLAT / "stored", folder / "capture"
    with_transparent_corners(capture)
    Image.open(capture / "images/000.png").getchannel("A").save(capture / "images/000.png.mask.png")
    stored = json.loads((folder / "expected.json").read_text())[SPLAT]["flags"]
    longer = "--load-dir", run, "--max-num-iterations", "61", *stored, "fsnerf-data", *flags
    for opened in (run, ns_train(SPLAT, capture, tmp_path, *longer)):
        datamanager = open_run(opened).datamanager
        photo = datamanager.train_dataset.photo(0)
        assert photo.alpha is not None and photo.mask is None and not datamanager.config.chooses_reading


def test_a_full_disk_under_the_log_is_one_warning_and_the_run_goes_on(resumed, capsys):
    trainer = resumed("--logging.steps-per-log", "1")
    (log,) = trainer.base_dir.glob("events.*")
    log.unlink()
    log.symlink_to("/dev/full")
    trainer.train()
    assert capsys.readouterr().out.count("No space left on device), so the run goes on without that log") == 1
    assert load_checkpoint(trainer.base_dir)["step"] == 205


def test_a_full_disk_under_another_of_the_runs_files_names_the_run(resumed):
    trainer = resumed()
    (trainer.base_dir / "dataparser_transforms.json").symlink_to("/dev/full")
    with pytest.raises(FsnerfError, match=f"^the disk under {re.escape(str(trainer.base_dir))} is full"):
        trainer.train()
