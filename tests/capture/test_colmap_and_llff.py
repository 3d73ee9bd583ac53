import pickle
import shutil

import numpy as np
import pycolmap
import pytest
from nerfstudio.data.utils import colmap_parsing_utils
from PIL import Image
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.layouts.detect import read_capture
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import (
    NAMES,
    POSES,
    TO_OPENCV,
    ascii_ply,
    assert_has_the_points,
    assert_is_clean,
    load,
    write_colmap,
    write_llff,
    write_photos,
    write_transforms,
)


@pytest.mark.parametrize("suffix", [".bin", ".txt"])
@pytest.mark.parametrize("folder", ["sparse/0", "sparse", "colmap/sparse/0", "colmap_text", "."])
def test_colmap_reads_as_the_clean_capture_from_the_usual_folders(tmp_path, suffix, folder):
    model = write_colmap(tmp_path, suffix, folder, names=[f"côté a/my photo {name}" for name in NAMES])
    for data in (tmp_path, model, model / f"cameras{suffix}"):
        loaded = load(data)
        assert_is_clean(loaded)
        assert_has_the_points(loaded)
        assert_is_clean(load(data, choices=loaded.config.choices))


@pytest.mark.parametrize("suffix", [".bin", ".txt"])
def test_a_model_written_by_colmaps_own_script_reads_the_same(tmp_path, suffix):
    model = write_colmap(tmp_path, ".bin")
    contents = colmap_parsing_utils.read_model(str(model), ".bin")
    for path in model.iterdir():
        path.unlink()
    colmap_parsing_utils.write_model(*contents, str(model), suffix)
    loaded = load(tmp_path)
    assert_is_clean(loaded)
    assert_has_the_points(loaded)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_colmap_text_survives_an_editor_that_drops_blank_lines(tmp_path, encoding):
    for path in write_colmap(tmp_path, ".txt").iterdir():
        lines = [line.replace(" ", " \t") + " " for line in path.read_text().splitlines() if line]
        path.write_bytes("\r\n".join(lines).encode(encoding))
    assert_is_clean(load(tmp_path))


def test_the_largest_piece_of_a_broken_up_reconstruction_is_used(tmp_path):
    write_colmap(tmp_path, folder="sparse/0", names=NAMES[:2])
    write_colmap(tmp_path, folder="sparse/1")
    assert_is_clean(load(tmp_path))


def test_a_dense_workspace_uses_its_own_undistorted_photos(tmp_path):
    write_colmap(tmp_path / "dense", folder="sparse")
    write_photos(tmp_path / "images", POSES[::-1])
    assert_is_clean(load(tmp_path))


def test_colmap_points_may_be_a_ply_or_absent(tmp_path):
    model = write_colmap(tmp_path)
    (model / "points3D.bin").unlink()
    assert "points3D_xyz" not in load(tmp_path).outputs.metadata
    (model / "points3D.ply").write_text(ascii_ply())
    assert_has_the_points(load(tmp_path))


def test_colmap_masks_are_found_for_the_photos_that_have_one(tmp_path):
    write_colmap(tmp_path)
    (tmp_path / "masks").mkdir()
    mask = np.arange(36 * 48).reshape(36, 48) > 500
    for name in ("001.png.png", "002.png"):
        Image.fromarray(mask).save(tmp_path / "masks" / name)
    masks = [load(tmp_path).train.photo(index).mask for index in range(4)]
    assert masks[0] is None and masks[3] is None
    assert np.array_equal(masks[1], mask) and np.array_equal(masks[2], mask)


def test_an_unsupported_camera_model_is_refused_by_name(tmp_path):
    write_colmap(tmp_path, camera=("EUCM", 16, [50, 50, 24, 18, 0.5, 1]))
    with pytest.raises(FsnerfError, match=r"cameras\.bin, camera 7: the camera model EUCM is not supported"):
        load(tmp_path)


def test_text_that_stops_short_of_its_announced_count_is_pointed_out(tmp_path, capsys):
    path = write_colmap(tmp_path, ".txt") / "images.txt"
    path.write_text("\n".join(path.read_text().split("\n")[:7]) + "\n")
    assert len(load(tmp_path).train) == 3
    assert "holds 3 of the 4 entries" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["images.txt", "points3D.txt"])
def test_text_that_is_cut_inside_a_line_is_refused(tmp_path, name):
    path = write_colmap(tmp_path, ".txt") / name
    text = path.read_text()
    for length in range(text.index("\n") + 2, 600, 7):
        path.write_text(text[:length].rstrip())
        with pytest.raises(FsnerfError, match=f"{name}.* is cut short"):
            read_capture(tmp_path).read_points()


def test_a_cut_line_of_features_is_not_taken_for_a_photo(tmp_path):
    path = write_colmap(tmp_path, ".txt") / "images.txt"
    path.write_text(path.read_text().rstrip() + "\n" + "1.5 2.5 7 " * 4 + "1.5")
    with pytest.raises(FsnerfError, match=r"images\.txt, line 9 is cut short"):
        load(tmp_path)


def test_photos_named_like_numbers_are_not_taken_for_features(tmp_path):
    path = write_colmap(tmp_path, ".txt") / "images.txt"
    path.write_text(path.read_text().replace(".png", ""))
    assert_is_clean(load(tmp_path))


@pytest.mark.parametrize("folder", ["sparse/txt", "my model"])
def test_a_model_in_a_folder_of_any_name_finds_the_photos_above_it(tmp_path, folder):
    model = write_colmap(tmp_path, ".txt", folder)
    assert_is_clean(load(model, choices=load(model).config.choices))


def test_a_photo_outside_the_photo_folder_is_not_its_own_mask(tmp_path):
    write_colmap(tmp_path, names=[*NAMES[:3], "more/003.png"])
    shutil.move(tmp_path / "images/more", tmp_path / "more")
    (tmp_path / "masks").mkdir()
    Image.new("1", (48, 36), 1).save(tmp_path / "masks/000.png")
    assert load(tmp_path).train.photo(3).mask is None


@pytest.mark.parametrize("seed", range(12))
def test_any_model_that_colmap_writes_reads_back(tmp_path, seed):
    rng, model = np.random.default_rng(seed), pycolmap.Reconstruction()
    (tmp_path / "images").mkdir()
    for number in map(int, rng.permutation(1000)[: rng.integers(1, 6)] + 1):
        parameters = [*rng.uniform(20, 90, 2), *rng.uniform(15, 25, 2)]
        camera = pycolmap.Camera(camera_id=number, model="PINHOLE", width=48, height=36, params=parameters)
        model.add_camera_with_trivial_rig(camera)
        name = "".join(rng.choice(list("aé[1#-_"), 4)) + f"{number}.jpg"
        (tmp_path / "images" / name).touch()
        features = rng.uniform(0, 36, (rng.integers(8), 2))
        rotation = pycolmap.Rotation3d(Rotation.random(random_state=rng).as_matrix())
        pose = pycolmap.Rigid3d(rotation, rng.normal(size=3) * 10.0 ** rng.integers(-3, 7))
        model.add_image_with_trivial_frame(pycolmap.Image(name, features, camera_id=number, image_id=number), pose)
    (model.write_text if seed % 2 else model.write_binary)(tmp_path)
    views = {view.path.name: view for view in read_capture(tmp_path).views}
    assert len(views) == model.num_images()
    for image in model.images.values():
        view = views[image.name]
        np.testing.assert_allclose(view.pose, image.cam_from_world().inverse().matrix() @ TO_OPENCV, 1e-9, 1e-9)
        lens = view.calibration.lens_for(view.path, (48, 36))
        np.testing.assert_allclose([lens.fx, lens.fy, lens.cx, lens.cy], image.camera.params)


@pytest.mark.parametrize("seed", range(6))
def test_llff_rows_of_any_precision_and_memory_order_read_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    poses = np.dstack([Rotation.random(4, random_state=rng).as_matrix(), rng.normal(size=(4, 3))])
    write_photos(tmp_path / "images")
    rows = [[*np.column_stack([-p[:, 1], p[:, 0], p[:, 2:], [36, 48, 50]]).ravel(), 1, 9] for p in poses]
    np.save(tmp_path / "poses_bounds.npy", np.array(rows, ["<f8", "<f4", ">f8"][seed % 3], order="CF"[seed % 2]))
    np.testing.assert_allclose([view.pose for view in read_capture(tmp_path).views], poses, atol=1e-6)


def test_llff_gives_the_clean_cameras_and_its_bounds_in_world_units(tmp_path):
    write_llff(tmp_path, folder="images_8", posed_scale=8)
    (tmp_path / "images_8/._000.png").touch()
    for data in (tmp_path, tmp_path / "poses_bounds.npy"):
        loaded = load(data)
        assert_is_clean(loaded)
        bounds = loaded.outputs.metadata["depth_bounds"] / loaded.outputs.dataparser_scale
        np.testing.assert_allclose(bounds, [[2.2, 5.4]] * 4, rtol=1e-6)


def test_llff_reads_its_own_small_copies_when_they_have_the_size_wanted(tmp_path):
    write_llff(tmp_path, folder="images_2", posed_scale=2)
    write_photos(tmp_path / "images", scale=2, names=[f"IMG_{index}.JPG" for index in range(4)])
    assert_is_clean(load(tmp_path, downscale_factor=2))


def test_llff_never_pairs_poses_with_the_wrong_photos(tmp_path):
    write_llff(tmp_path)
    (tmp_path / "images/001.png").unlink()
    with pytest.raises(FsnerfError, match=r"poses for 4 photos, but .*images holds 3"):
        load(tmp_path)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("as_array", [True, False])
def test_nothing_is_unpickled(tmp_path, as_array):
    write_llff(tmp_path)
    trap = Trap(tmp_path / "sprung")
    if as_array:
        np.save(tmp_path / "poses_bounds.npy", np.full((4, 17), trap))
    else:
        (tmp_path / "poses_bounds.npy").write_bytes(pickle.dumps(trap))
    with pytest.raises(FsnerfError, match="not a numpy array of numbers"):
        load(tmp_path)
    assert not trap.path.exists()


def test_of_several_layouts_one_that_can_be_read_is_used_and_named(tmp_path, capsys):
    write_colmap(tmp_path)
    write_llff(tmp_path)
    write_transforms(tmp_path)
    assert load(tmp_path).config.choices["layout"] == "transforms.json"
    (tmp_path / "transforms.json").write_text("{")
    capsys.readouterr()
    assert_is_clean(load(tmp_path))
    printed = capsys.readouterr().out
    assert "transforms.json is not valid JSON" in printed and "COLMAP capture" in printed
    assert load(tmp_path, num_views=3).config.choices["layout"] == "LLFF"


def test_a_path_without_poses_gets_the_next_step(tmp_path):
    write_transforms(tmp_path / "scans/one")
    shutil.copytree(tmp_path / "scans/one/images", tmp_path / "phone")
    for data, advice in [
        ("nowhere", "does not exist"),
        ("phone", "run: fsnerf prepare"),
        ("phone/000.png", "is not a pose file"),
        ("scans", "Point --data at .*scans/one"),
        ("scans/one/images", r"Point --data at .*scans/one\."),
    ]:
        with pytest.raises(FsnerfError, match=advice):
            load(tmp_path / data)


@pytest.mark.parametrize("on_disk", ["café.png", "caf\udce9.png"])
def test_a_binary_model_may_name_a_photo_in_windows_1252(tmp_path, on_disk):
    images = write_colmap(tmp_path, names=["cafX.png", *NAMES[1:]]) / "images.bin"
    images.write_bytes(images.read_bytes().replace(b"cafX", b"caf\xe9"))
    (tmp_path / "images" / "cafX.png").rename(tmp_path / "images" / on_disk)
    assert f"images/{on_disk}" in [view.name for view in read_capture(tmp_path).views]
