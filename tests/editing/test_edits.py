"""Edits made through the API, judged in the files by the demo scene's true shape."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.mesh import read_mesh
from fsnerf_plugin import api, editing
from fsnerf_plugin.cli.main import main
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export import shown_files
from fsnerf_plugin.runs.edits import Edits, Level, write_edits
from fsnerf_plugin.runs.picking import surface_point
from fsnerf_plugin.scene.cameras import to_pinhole
from tests.export.readers import psnr
from tests.export.test_splat_files import read
from tests.runs import checkpoints_of, load_checkpoint, ns_train

FLOOR = (0.0, -1.0, 0.0)


def camera_of(run, index=1):
    return list(run.cameras.values())[index]


def shown(run, camera):
    """What exports would draw from this camera."""
    scene = editing.shown(run._opened)
    return scene.render(scene.placed(to_pinhole(camera, torch.device("cpu"))))


def splats_of(run, folder, **options):
    return read(run.export(folder / "a.ply", **options).file)


def ends_of(splats):
    """Where each Gaussian's axes end, at two standard deviations."""
    axes = Rotation.from_quat(splats.quats.roll(-1, 1)).as_matrix() * splats.scales.numpy()[:, None]
    return np.concatenate([splats.means.numpy() + sign * axes.transpose(2, 0, 1) for sign in (2, -2)]).reshape(-1, 3)


def test_one_known_length_measures_another(own, method, truth):
    run = own(method)
    camera = camera_of(run)
    places = (-0.6, -0.95, 0), (0.7, -0.9, 0), truth.BALL + truth.RADIUS * np.array([0, -0.8, 0.6])
    a, b, c = (run.point_at(camera, *truth.pixel(camera, place)) for place in places)
    assert np.abs(np.array([truth.in_capture(point) for point in (a, b, c)]) - places).max() < 0.2
    with pytest.raises(api.ApiError, match="no scale yet"):
        run.distance(a, b)
    run.set_scale(a, b, 1300)
    assert api.open_run(run.folder).distance(a, b) == pytest.approx(1300)
    assert run.distance(a, c) == pytest.approx(1000 * np.linalg.norm(places[2] - places[0]), rel=0.12)


def test_with_a_scale_splats_and_glb_are_in_metres_and_stl_in_millimetres(run, truth, tmp_path):
    run.crop(truth.box(truth.BALL, (1.2, 1.2, 1.2)))
    before, in_capture = (splats_of(run, tmp_path, frame=frame) for frame in ("upright", "capture"))
    run.set_scale(truth.in_run((0, 0, 0)), truth.in_run((1, 0, 0)), 250)
    after = splats_of(run, tmp_path)
    for field in ("means", "scales"):
        torch.testing.assert_close(getattr(after, field), getattr(before, field) * 0.25 / truth.unit)
    assert torch.equal(splats_of(run, tmp_path, frame="capture").means, in_capture.means)

    def extents(name, **options):
        return trimesh.load(run.export(tmp_path / name, faces=500, **options).file).extents

    true_size = 250 * extents("capture.stl", frame="capture").max()
    assert extents("a.stl").max() == pytest.approx(true_size, rel=0.05)
    assert 1000 * extents("a.glb").max() == pytest.approx(true_size, rel=0.05)
    assert extents("b.stl", size=40).max() == pytest.approx(40)


def test_a_scene_too_small_for_spz_is_still_written_and_says_so(run, tmp_path):
    run.set_scale((0, 0, 0), (1, 0, 0), 2)
    assert "no true size" in run.export(tmp_path / "a.spz").warnings[0]
    assert not run.export(tmp_path / "a.ply").warnings


def test_a_capture_in_metres_gives_the_run_its_scale(run, truth):
    checkpoint = load_checkpoint(run.folder)
    checkpoint["pipeline"]["fsnerf"]["choices"]["in_metres"] = True
    torch.save(checkpoint, checkpoints_of(run.folder)[-1])
    assert api.open_run(run.folder).distance(truth.in_run((0, 0, 0)), truth.in_run((2, 0, 0))) == pytest.approx(2000)


def test_nothing_reaches_out_of_a_crop_and_a_box_cuts_it_further(run, truth, tmp_path):
    turn = Rotation.from_euler("xyz", (0.1, 0.2, 0.5))
    box = [*truth.box(truth.BALL, (1.5, 1, 1.2)), 0.1, 0.2, 0.5]

    def reach(splats):
        ends = ends_of(splats)[:, [0, 2, 1]] * [1, 1, -1]
        return (2 * np.abs(turn.inv().apply(ends - box[:3])) / box[3:6]).max()

    as_in_viewer = splats_of(run, tmp_path, box=box)
    run.crop(box)
    cropped = splats_of(run, tmp_path)
    assert len(cropped.means) == len(as_in_viewer.means) and reach(cropped) < 1.02 and reach(as_in_viewer) > 1.1
    right = splats_of(run, tmp_path, box=[5, 0, 0, 10, 10, 10])
    assert 0 < len(right.means) < len(cropped.means) and reach(right) < 1.02
    run.crop(None)
    assert reach(splats_of(run, tmp_path)) > 2


def test_a_rectangle_is_erased_right_through_and_undo_brings_it_back(own, method):
    run = own(method)
    camera, other = camera_of(run), camera_of(run, 3)
    before = [shown(run, one) for one in (camera, other)]
    run.erase(camera, 44, 36, 20, 10)
    run.erase(camera, 30, 20, 56, 44)
    after = shown(api.open_run(run.folder), camera)
    assert after.accumulation[16:30, 26:38].mean() < 0.2 and after.accumulation[26:38, 40:50].mean() < 0.2
    assert psnr(after.rgb[:, :12], before[0].rgb[:, :12]) > 35 > 25 > psnr(shown(run, other).rgb, before[1].rgb)
    run.undo()
    run.undo()
    assert torch.equal(shown(run, camera).rgb, before[0].rgb)
    with pytest.raises(api.ApiError, match="no edit to undo"):
        run.undo()


def test_a_nerf_is_drawn_whole_around_a_region_that_is_empty(own):
    """Each ray that crosses it is drawn in two parts."""
    run = own("fsnerf")
    scene, camera = run._opened.scene, to_pinhole(camera_of(run), torch.device("cpu"))
    eye, ahead = camera_of(run).camera_to_worlds[0, :, 3].numpy(), camera.viewmat[2, :3].numpy()
    whole, drawable = scene.render(camera), scene.drawable
    for depth in np.percentile(whole.z, [20, 70]):
        start = -ahead @ eye - depth
        drawable = drawable.without(np.array([[*ahead, start - 1e-4], [*-ahead, -start]]))
    sliced = drawable.draw(camera, scene.background)
    assert psnr(sliced.rgb, whole.rgb) > 28 and (sliced.z / whole.z - 1).abs().median() < 0.01


def with_floater(run, share, size, opacity):
    """Put one on a photo's axis, at a share of the way to the scene."""
    camera, checkpoint = camera_of(run), load_checkpoint(run.folder)
    depth, pose = float(shown(run, camera).z[20:28, 28:36].min()), camera.camera_to_worlds[0]
    floater = {"means": pose[:, 3] - share * depth * pose[:, 2], "scales": np.log(size * depth), "features_dc": 3}
    for name, value in (floater | {"opacities": np.log(opacity / (1 - opacity))}).items():
        checkpoint["pipeline"][f"_model.gauss_params.{name}"][0] = value
    torch.save(checkpoint, checkpoints_of(run.folder)[-1])
    return api.open_run(run.folder)


def test_a_floater_is_erased_without_a_hole_behind_it(run):
    camera = camera_of(run)
    clean, run = shown(run, camera), with_floater(run, 0.4, 0.012, 0.99)
    assert psnr(shown(run, camera).rgb, clean.rgb) < 30
    run.erase(camera, 22, 14, 42, 34, floating=True)
    assert psnr(shown(run, camera).rgb, clean.rgb) > 40


@pytest.mark.parametrize(
    ("kind", "opacity", "is_caught"), [("one side", 0.33, False), ("one side", 0.9, True), ("around", 0.9, False)]
)
def test_a_click_passes_haze_and_what_floats_before_a_subject(run, kind, opacity, is_caught):
    camera = camera_of(run)
    surface, run = run.point_at(camera, 31.5, 23.5), with_floater(run, 0.1, 0.005, opacity)
    scene = replace(run._opened.as_trained, kind=kind)
    eye = camera.camera_to_worlds[0, :, 3].double().numpy()
    assert (np.linalg.norm(surface_point(scene, eye, surface - eye) - surface) > 0.1) == is_caught


def test_the_subject_within_a_box_ends_at_its_faces(run, truth, tmp_path):
    box = truth.box(truth.BALL + np.array([0.3, 0, 0]), (0.6, 1.1, 1.1))
    ends = ends_of(splats_of(run, tmp_path, subject=True, box=box))[:, [0, 2, 1]] * [1, 1, -1]
    assert len(ends) > 600 and (2 * np.abs(ends - box[:3]) / box[3:]).max() < 1.02


def test_levelling_finds_the_floor_and_changes_no_picture_or_score(own, method, truth, tmp_path):
    run = own(method)
    camera, scores = camera_of(run), run.score()
    before, point = shown(run, camera), run.point_at(camera, 30, 20)
    run.level(camera, *truth.pixel(camera, FLOOR))
    assert np.dot(run._opened.edits().up, truth.from_capture[:, 2] / truth.unit) > np.cos(np.radians(8))
    # A wall as the floor turns the scene much further.
    write_edits(run.folder, Edits(steps=(Level(up=(0, -1, 0.2)),)))
    assert psnr(shown(run, camera).rgb, before.rgb) > 45 and run.score() == scores
    np.testing.assert_allclose(run.point_at(camera, 30, 20), point, atol=1e-2)
    scene = run._opened.scene
    assert psnr(scene.render(scene.cameras[1]).rgb, before.rgb) > 45
    seen = [one.coverage.in_view(one.cameras[1], *before[1:]) for one in (scene, run._opened.as_trained)]
    assert (seen[0] - seen[1]).abs().mean() < 0.01


def test_files_are_level_but_keep_the_captures_frame_if_asked(run, truth, tmp_path):
    box = truth.box(truth.BALL, (1, 1, 1))
    before, in_capture = (splats_of(run, tmp_path, frame=frame, box=box).means for frame in ("y-up", "capture"))
    write_edits(run.folder, Edits(steps=(Level(up=(1, 0, 0)),)))
    torch.testing.assert_close(splats_of(run, tmp_path, frame="y-up", box=box).means[:, 1], before[:, 0])
    torch.testing.assert_close(splats_of(run, tmp_path, frame="capture", box=box).means, in_capture)


def test_the_kept_object_is_alone_and_its_mesh_stays_closed_where_it_is_erased(own, method, truth, tmp_path):
    run = own(method)
    camera = camera_of(run)
    x, y = truth.pixel(camera, truth.BALL)
    run.crop(truth.box(truth.BALL, (1, 1, 1)))
    run.keep(run.point_at(camera, x, y))
    whole = read_mesh(run.export(tmp_path / "a.stl", frame="capture").file)
    opacity = shown(run, camera).accumulation[..., 0]
    assert whole.is_volume and opacity[round(y), round(x) + 4] > 0.9 and opacity[:, :12].max() < 0.1
    run.erase(camera, x, 0, 64, 48)
    half = read_mesh(run.export(tmp_path / "a.stl", frame="capture").file)
    opacity = shown(run, camera).accumulation[..., 0]
    assert half.is_volume and 0.25 < half.volume / whole.volume < 0.75
    assert opacity[round(y), round(x) - 4] > 0.9 and opacity[:, round(x) + 5 :].max() < 0.1


def test_an_edit_that_cannot_be_made_stores_nothing(run):
    camera = camera_of(run)
    for call, message in [
        (lambda: run.crop([0, 0, -90, 1, 1, 1]), "would leave nothing"),
        (lambda: run.crop([0, 0, 0, 1]), "6 or 9 numbers"),
        (lambda: run.erase(camera, 5, 5, 5, 20), "no area"),
        (lambda: run.erase(camera, 5, 5, 500, 20), "is 64x48"),
        (lambda: run.point_at(camera, float("nan"), 3), "is 64x48"),
        (lambda: run.level("photo.jpg", 3, 3), "takes one camera"),
        (lambda: run.set_scale((1, 2, 3), (1, 2, 3), 10), "the two points are the same"),
        (lambda: run.set_scale((0, 0, 0), (1, 2, 3), -4), "millimetres"),
        (lambda: run.set_scale((0, 0, 0), (1, 2, float("inf")), 4), "cannot be made"),
        (lambda: run.set_scale((0, 0), (1, 2, 3), 4), "a is"),
        (lambda: run.keep((40, 40, 40)), "."),
    ]:
        with pytest.raises(api.ApiError, match=message):
            call()
    assert not (run.folder / "edits.json").exists()
    run.erase(camera, 20, 10, 44, 36)
    with pytest.raises(api.ApiError, match="no surface at that place"):
        run.point_at(camera, 32, 23)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "{}",
        lambda text: "[" * 100_000,
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace("12.0", "NaN"),
        lambda text: text.replace("millimetres", "millimeters"),
        lambda text: json.dumps(json.loads(text) | {"from_capture": [[0] * 4] * 3}),
    ],
)
def test_a_damaged_file_is_named_and_never_overwritten(run, tmp_path, damage):
    run.set_scale((0, 0, 0), (1, 0, 0), 12)
    path = run.folder / "edits.json"
    path.write_text(damaged := damage(path.read_text()))
    for call in (run.undo, lambda: run.crop(None), lambda: run.set_scale((0, 0, 0), (0, 0, 1), 5)):
        with pytest.raises(api.ApiError, match=f"{path} is damaged"):
            call()
    for words in (["export", run.folder, tmp_path / "a.ply"], ["view", run.folder]):
        with pytest.raises(FsnerfError, match=f"{path} is damaged"):
            main([*map(str, words)])
    assert path.read_text() == damaged and not (tmp_path / "a.ply").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_notepad_has_saved_is_read(run, encoding):
    run.set_scale((0, 0, 0), (1, 0, 0), 12)
    path = run.folder / "edits.json"
    path.write_text(path.read_text().replace("12.0", "30"), encoding, newline="\r\n")
    assert run.distance((0, 0, 0), (0, 2, 0)) == 60


def test_a_link_cannot_lead_the_edits_out_of_the_run(run, tmp_path):
    (run.folder / "edits.json").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(api.ApiError, match="leads out of the run's folder"):
        run.crop(None)
    assert not (tmp_path / "elsewhere").exists()


def test_edits_copied_to_a_run_with_another_world_stay_on_the_same_things(run, capture, truth, tmp_path):
    other = api.train(capture, tmp_path / "other", steps=1, num_views=2, up="+x")
    camera, to_other = camera_of(run), other._opened.from_capture().numpy()
    run.crop([*truth.box(truth.BALL, (1.5, 1, 1.2)), 0.1, 0.2, 0.5])
    run.erase(camera, 30, 10, 50, 30)
    run.level(camera, *truth.pixel(camera, truth.BALL - [0.1, 0.4, 0]))
    run.set_scale(truth.in_run((0, 0, 0)), truth.in_run((1, 0, 0)), 250)
    shutil.copy(run.folder / "edits.json", other.folder)
    assert other.distance(to_other[:, 3], to_other @ [0, 2, 0, 1]) == pytest.approx(500)
    points, found = np.c_[np.random.default_rng(0).normal(0.2, 0.5, (2000, 3)), np.ones(2000)], []
    for edits, to_run in ((run._opened.edits(), truth.from_capture), (other._opened.edits(), to_other)):
        moved = np.c_[points @ to_run.T, np.ones(2000)]
        is_inside = [(moved @ one.planes().T < 0).all(axis=1) for one in (edits.crop.box(), *edits.erased)]
        found.append([*is_inside, points[:, :3] @ to_run[:, :3].T @ edits.up > 0])
    assert np.array_equal(*found) and np.sum(found[0], axis=1).min() > 100


def test_a_run_that_is_resumed_into_a_new_folder_keeps_its_edits(run, capture, tmp_path):
    run.set_scale((0, 0, 0), (1, 0, 0), 12)
    flags = "--load-dir", run.folder, "--max-num-iterations", load_checkpoint(run.folder)["step"] + 2
    longer = api.open_run(ns_train("fsnerf-splat", capture, tmp_path / "longer", *flags))
    assert longer.distance((0, 0, 0), (0, 2, 0)) == pytest.approx(24)


def test_make_writes_its_files_anew_after_an_edit(capture, tmp_path, monkeypatch):
    monkeypatch.setattr(shown_files, "FRAMES_PER_SECOND", 1)

    def made():
        run = api.make(capture, tmp_path, quality="draft", steps=1, flags=["fsnerf-data", "--num-views", "2"])
        return run, [(tmp_path / name).read_bytes() for name in ("index.html", "scene.spz", "turntable.mp4")]

    run, before = made()
    run.erase(camera_of(run), 10, 10, 40, 40)
    assert all(new != old for new, old in zip(made()[1], before))


def test_a_still_has_its_size_and_background_and_is_a_sound_png(own, method, truth, tmp_path):
    run, file = own(method), tmp_path / "a.png"
    run.crop(truth.box(truth.BALL, (1, 1, 0.8)))

    def still(*flags):
        main(["export", str(run.folder), str(file), "--pixels", "61", "90", *flags])
        Image.open(file).verify()
        return np.array(Image.open(file)) / 255

    on_orange, clear = still("--background", "#FF8000"), still("--background", "transparent")
    rgb, opacity = clear[..., :3], clear[..., 3:]
    assert clear.shape == (90, 61, 4) and opacity.mean() > 0.1 and opacity[[0, -1]].max() < 0.05
    assert opacity[:, [0, -1]].max() < 0.05
    assert np.abs(rgb * opacity + (1 - opacity) * [1, 128 / 255, 0] - on_orange).mean() < 0.005
    Image.open(file).rotate(180).save(file)
    with pytest.raises(FsnerfError, match="is not an earlier export"):
        still()


def test_turn_goes_to_the_right_and_tilt_up(run, truth, tmp_path, monkeypatch):
    scene, eyes = run._opened.scene, []
    picture = type(scene).picture
    monkeypatch.setattr(
        type(scene), "picture", lambda self, camera: eyes.append(camera.viewmat.inverse()) or picture(self, camera)
    )
    for turn, tilt in ((0, 0), (90, 0), (0, 20), (0, 180)):
        run.export(tmp_path / "a.png", turn=turn, tilt=tilt)
    opening, right, higher, above = (eye[:3].numpy() for eye in eyes)
    assert (right[:, 3] - opening[:, 3]) @ opening[:, 0] > 0 and right[:2, 2] @ opening[:2, 2] == pytest.approx(
        0, abs=1e-5
    )
    assert higher[2, 3] > opening[2, 3] and higher[:, 2] @ opening[:, 2] == pytest.approx(np.cos(np.radians(20)))
    assert above[2, 2] == pytest.approx(-1)
