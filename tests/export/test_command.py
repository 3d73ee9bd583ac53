import errno
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from nerfstudio.configs.dataparser_configs import dataparsers

from benchmarks.commands import command
from fsnerf_plugin import api
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.runs.config_file import read_config
from fsnerf_plugin.runs.config_types import settle_types
from fsnerf_plugin.runs.scene import Scene
from tests.export.readers import read_spz


@pytest.fixture
def run(stored):
    return stored / "runs" / "fsnerf-splat" / "stored"


def fsnerf_export(*arguments):
    main(["export", *map(str, arguments)])


def test_the_real_command_opens_a_moved_run_of_an_older_format_and_prints_only_its_own_lines(run, tmp_path):
    file = tmp_path / "new folder" / "scene.SPZ"
    arguments = [command("fsnerf"), "export", run / "config.yml", file]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert all(line.startswith("fsnerf: ") for line in done.stdout.splitlines())
    assert f"wrote {file}: {len(read_spz(file.read_bytes())[0].means)} Gaussians" in done.stdout
    assert os.listdir(file.parent) == [file.name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.obj", "End it in one of .html, .mp4, .png, .spz, .ply"),
        ("a.html --frame capture", "--frame is for .spz, .ply, .glb, .stl, not .html"),
        ("a.spz --faces 500", "--faces is for .glb, .stl, not .spz"),
        ("a.glb --faces 3", "--faces is 3. Give 100 or more"),
        ("a.stl --size -1", "--size is -1"),
        ("a.stl --size 80 --frame capture", "Give one of them"),
        ("a.spz --box 0 0 0 1 1", "6 or 9 numbers"),
        ("a.spz --box 0 0 0 1 -1 1", "scales above 0"),
        ("a.spz --box 0 0 -90 1 1 1", "nothing of the scene lies inside --box"),
        ("a.stl --box 0 0 -90 1 1 1 --subject", "no surface inside --box"),
        ("a.html --subject", "the photos circle nothing"),
        ("a.glb --subject", "the photos circle nothing"),
        ("a.ply --seconds 3", "--seconds is for .mp4, not .ply"),
        ("a.mp4 --seconds 0", "--seconds is 0. Give 1 to 600"),
        ("a.mp4 --turn 30", "--turn is for .png, not .mp4"),
        ("a.png --plain", "--plain is for .html, not .png"),
        ("a.png --tilt nan", "--tilt is nan"),
        ("a.png --pixels 100 50000", "--pixels is 50000. Give 16 to 4096"),
        ("a.mp4 --pixels 101 100", "Give even ones"),
        ("a.png --background #fff", "Give white, black, transparent or '#rrggbb'"),
        ("a.mp4 --background transparent", "which an .mp4 cannot be"),
        ("a.html --max-megabytes nan", "--max-megabytes is nan"),
        ("a.html --max-megabytes 0.01", "leaves no room for the scene"),
        ("stored/expected.json/a.ply", "expected.json is not a folder"),
        ("a" * 300 + ".ply", "could not be written"),
    ],
)
def test_a_bad_request_names_its_cure_and_writes_nothing(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FsnerfError, match=message):
        fsnerf_export(run, *arguments.split())
    assert os.listdir() == ["stored"]


@pytest.mark.parametrize("name", ["a.ply", "a.spz", "a.html"])
def test_a_nerf_says_what_to_use_in_one_line(stored, tmp_path, name):
    with pytest.raises(
        FsnerfError, match=r"^.*Export an \.mp4, a \.png, a \.glb or an \.stl, or train with `ns-train fsnerf-splat`\.$"
    ):
        fsnerf_export(stored / "runs" / "fsnerf" / "stored", tmp_path / name)


def test_a_folder_of_runs_is_answered_with_one_of_them(run, tmp_path):
    with pytest.raises(FsnerfError, match=f"such as {run},"):
        fsnerf_export(run.parent, tmp_path / "a.ply")


@pytest.mark.parametrize("name", ["a.ply", "a.spz", "a.html", "a.mp4", "a.png"])
def test_only_an_earlier_export_is_replaced(run, tmp_path, name):
    file, link, flags = tmp_path / name, tmp_path / f"link-{name}", ["--seconds", 1] * name.endswith("mp4")
    file.write_bytes(b"the original")
    link.symlink_to(file)
    for path in (file, link):
        with pytest.raises(FsnerfError, match="is not an earlier export"):
            fsnerf_export(run, path, *flags)
    assert file.read_bytes() == b"the original"
    file.unlink()
    fsnerf_export(run, file, *flags)
    first = file.stat().st_ino
    fsnerf_export(run, link, *flags)
    assert link.is_symlink() and file.stat().st_ino != first


def test_an_export_that_may_have_become_the_captures_points_is_kept(run, stored):
    fsnerf_export(run, stored / "capture" / "points.ply")
    with pytest.raises(FsnerfError, match="may be its points"):
        fsnerf_export(run, stored / "capture" / "points.ply")


@pytest.mark.parametrize(
    ("fault", "said"), [(OSError(errno.ENOSPC, "No space left"), "No space left"), (KeyboardInterrupt(), "130")]
)
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_file_and_nothing_else(run, tmp_path, monkeypatch, fault, said):
    file, picture, calls = tmp_path / "out" / "a.mp4", Scene.picture, iter(range(100))
    fsnerf_export(run, file, "--seconds", 1)
    before = file.read_bytes()

    def failing(self, camera):
        if next(calls) == 50:
            raise fault
        return picture(self, camera)

    monkeypatch.setattr(Scene, "picture", failing)
    with pytest.raises(SystemExit, match=said):
        fsnerf_export(run, file, "--seconds", 2)
    assert file.read_bytes() == before and os.listdir(file.parent) == ["a.mp4"]


@pytest.mark.parametrize(
    "value",
    [
        "!!python/object/apply:os.mkdir [made]",
        "!!python/name:os.mkdir ''",
        "!!python/object/new:pathlib.PosixPath [made]",
        "!!python/object/apply:fsnerf_plugin.training.trainer.FsnerfTrainer []",
        "!!python/object:nerfstudio.data.dataparsers.minimal_dataparser.MinimalDataParserConfig {}",
    ],
)
def test_a_config_builds_only_known_classes(run, tmp_path, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    with (run / "config.yml").open("a") as file:
        file.write(f"extra: {value}\n")
    with pytest.raises(FsnerfError, match=r"config\.yml names .* which fsnerf does not build"):
        fsnerf_export(run, "a.glb")
    # This builds none of the file's classes.
    fsnerf_export(run, "a.ply")
    assert not Path("made").exists()


@pytest.mark.parametrize("kept", [0, 70, 900])
def test_a_config_that_is_cut_short_is_named(run, tmp_path, kept):
    os.truncate(run / "config.yml", kept)
    with pytest.raises(FsnerfError, match=r"config\.yml cannot be read"):
        fsnerf_export(run, tmp_path / "a.ply")


@pytest.mark.parametrize("dataparser", [None, "nerfstudio-data", "blender-data", "colmap"])
def test_a_config_reads_as_it_does_in_nerfstudio(run, dataparser):
    path = run / "config.yml"
    if dataparser:
        config = yaml.load(path.read_text(), yaml.Loader)
        config.pipeline.datamanager.dataparser = dataparsers[dataparser]
        path.write_text(yaml.dump(config))
    assert yaml.dump(read_config(path)) == yaml.dump(yaml.load(path.read_text(), yaml.Loader))


def edit_config(run, pattern, typed):
    text, count = re.subn(pattern, lambda _: typed, (run / "config.yml").read_text(), count=1)
    assert count == 1
    (run / "config.yml").write_text(text)


def test_a_path_and_a_whole_number_typed_into_a_config_mean_what_they_say(run, stored, tmp_path):
    before = api.open_run(run).score()
    moved = (stored / "capture").rename(tmp_path / "my photos")
    edit_config(run, r"!!python/object/apply:pathlib.PosixPath\n- /\n- elsewhere\n- capture", str(moved))
    edit_config(run, "sh_degree: 1", "sh_degree: 1.0")
    assert api.open_run(run).score() == before


def test_a_run_from_windows_finds_its_capture(run, stored):
    edit_config(run, r"\.\./\.\./\.\./capture", r"..\..\..\capture")
    assert {photo.parent for photo in api.open_run(run).cameras} == {stored / "capture" / "images"}


@pytest.mark.parametrize(
    ("key", "typed", "cure"),
    [
        ("mode", "off", "one of 'off', 'SO3xR3'"),
        ("mode", "so3xr3", "one of 'off', 'SO3xR3'"),
        ("rasterize_mode", "Classic", "one of"),
        ("dropout", "", "a number"),
        ("sh_degree", "1.5", "a whole number"),
        ("size_weight", "[0, 002]", "a number"),
    ],
)
def test_a_value_of_the_wrong_kind_in_a_config_is_named(run, tmp_path, key, typed, cure):
    edit_config(run, f" {key}: .*", f" {key}: {typed}")
    with pytest.raises(FsnerfError, match=rf"config\.yml has pipeline\.model\S*\.{key}: .*Write {cure}"):
        fsnerf_export(run, tmp_path / "a.glb")


@pytest.mark.parametrize(("key", "typed"), [("scale", ""), ("layout", ""), ("shipped_points", "maybe")])
def test_a_damaged_choice_in_a_config_is_named(run, tmp_path, key, typed):
    edit_config(run, f" {key}: .*", f" {key}: {typed}")
    with pytest.raises(FsnerfError, match=rf"config\.yml has a damaged choices\.{key}"):
        fsnerf_export(run, tmp_path / "a.glb")


def test_the_defaults_of_stock_dataparsers_pass_the_check_of_types_unchanged():
    configs = yaml.load(yaml.dump(dict(dataparsers)), yaml.Loader)
    settle_types(configs)
    assert configs == dict(dataparsers)


def test_a_run_without_checkpoints_is_named_where_it_is(run, tmp_path):
    shutil.rmtree(run / "nerfstudio_models")
    with pytest.raises(FsnerfError, match=f"no checkpoint in {run}/"):
        fsnerf_export(run, tmp_path / "a.ply")
