import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from fsnerf_plugin.capture.images import list_photos, open_photo
from fsnerf_plugin.errors import FsnerfError
from tests.capture.scene import (
    FOCAL,
    HEIGHT,
    POSES,
    WIDTH,
    assert_is_clean,
    intrinsics,
    load,
    mean_error,
    render,
    write_json,
    write_transforms,
)

CLEAN = render(POSES[0])
GREY = CLEAN[..., 1]
# How a camera stores an upright picture under each tag, from the EXIF standard.
STORE = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: a[::-1, ::-1],
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: np.rot90(a, -1),
}


def save_tagged(path, pixels, tag):
    exif = Image.Exif()
    exif[274] = tag
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, exif=exif, quality=100, subsampling=0)


def with_pillow(mode, **options):
    return lambda path: Image.fromarray(CLEAN).convert(mode).save(path, **options)


def with_opencv(pixels):
    return lambda path: cv2.imwrite(str(path), pixels)


FORMS = {
    "rgb.jpg": (with_pillow("RGB", quality=100, subsampling=0), CLEAN, 1),
    "cmyk.jpg": (with_pillow("CMYK", quality=100, subsampling=0), CLEAN, 1),
    "cmyk.tif": (with_pillow("CMYK"), CLEAN, 0),
    "lzw.tif": (with_pillow("RGB", compression="tiff_lzw"), CLEAN, 0),
    "opaque.png": (with_pillow("RGBA"), CLEAN, 0),
    "png-in-disguise.jpg": (with_pillow("RGB", format="PNG"), CLEAN, 0),
    "palette.png": (lambda path: Image.fromarray(CLEAN).quantize().save(path), CLEAN, 4),
    "grey.png": (with_opencv(GREY), GREY[..., None], 0),
    "grey-alpha.png": (lambda path: Image.fromarray(GREY).convert("LA").save(path), GREY[..., None], 0),
    "16-bit.png": (with_opencv(CLEAN[..., ::-1] * np.uint16(257)), CLEAN, 0),
    "16-bit.tif": (with_opencv(CLEAN[..., ::-1] * np.uint16(257)), CLEAN, 0),
    "grey-16-bit.png": (with_opencv(GREY * np.uint16(257)), GREY[..., None], 0),
    "grey-16-bit.tif": (with_opencv(GREY * np.uint16(257)), GREY[..., None], 0),
    "grey-float.tif": (with_opencv(GREY / np.float32(255)), GREY[..., None], 0),
}


def capture_with_first_photo(root, name, save):
    contents = write_transforms(root)
    (root / "images/000.png").unlink()
    save(root / "images" / f"000{name}")
    contents["frames"][0]["file_path"] = f"images/000{name}"
    write_json(root / "transforms.json", contents)


@pytest.mark.parametrize("name", FORMS)
def test_each_kind_of_image_file_gives_the_clean_pixels(tmp_path, name):
    save, expected, tolerance = FORMS[name]
    capture_with_first_photo(tmp_path, name, save)
    photo = load(tmp_path).train.photo(0)
    assert photo.rgb.shape == (HEIGHT, WIDTH, 3) and photo.alpha is None
    assert mean_error(photo, expected) <= tolerance


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
def test_open_photo_applies_each_orientation_tag_once_or_not_at_all(tmp_path, suffix):
    for tag, store in STORE.items():
        save_tagged(path := tmp_path / f"{tag}{suffix}", store(CLEAN), tag)
        assert np.abs(np.asarray(open_photo(path), float) - CLEAN).mean() < 1
        assert np.abs(np.asarray(open_photo(path, upright=False), float) - store(CLEAN)).mean() < 1
        assert 274 not in open_photo(path).getexif()


@pytest.mark.parametrize("posed_upright", [True, False])
def test_the_posed_size_tells_whether_a_sideways_tag_applies(tmp_path, posed_upright):
    capture_with_first_photo(tmp_path, ".png", lambda p: save_tagged(p, STORE[6 if posed_upright else 1](CLEAN), 6))
    assert mean_error(load(tmp_path).train.photo(0), CLEAN) == 0


@pytest.mark.parametrize("posed_upright", [True, False])
def test_the_pixels_tell_whether_an_upside_down_tag_applies(tmp_path, posed_upright, capsys):
    write_transforms(tmp_path, POSES[:2], scale=3)
    for index in range(2):
        save_tagged(tmp_path / f"images/00{index}.png", STORE[3 if posed_upright else 1](render(POSES[index], 3)), 3)
    assert mean_error(load(tmp_path).train.photo(1), render(POSES[1], 3)) == 0
    assert "warning" not in capsys.readouterr().out


def test_portrait_photos_posed_on_their_side_give_an_upright_world(tmp_path):
    contents = write_transforms(tmp_path)
    for index, (frame, pose) in enumerate(zip(contents["frames"], POSES)):
        save_tagged(tmp_path / f"images/00{index}.png", STORE[6](render(pose)), 6)
        frame["transform_matrix"] = np.column_stack([-pose[:, 1], pose[:, 0], pose[:, 2], pose[:, 3]]).tolist()
    write_json(tmp_path / "transforms.json", contents | {"w": HEIGHT, "h": WIDTH, "cx": HEIGHT / 2, "cy": WIDTH / 2})
    assert load(tmp_path).config.choices["rotation"][2] == pytest.approx([0, 0, 1], abs=0.02)


@pytest.mark.parametrize(("suffix", "tolerance"), [(".png", 0), (".jpg", 1)])
def test_large_photos_come_down_to_the_size_that_fits_without_a_shift(tmp_path, suffix, tolerance):
    write_transforms(tmp_path)
    for index, pose in enumerate(POSES):
        (tmp_path / f"images/00{index}.png").unlink()
        save_tagged(tmp_path / f"images/00{index}{suffix}", render(pose).repeat(16, 0).repeat(16, 1), 1)
    loaded = load(tmp_path, max_pixels=WIDTH * HEIGHT)
    assert loaded.config.choices["downscale_factor"] == 16
    assert_is_clean(loaded, tolerance)


def test_a_twelve_megapixel_photo_needs_no_flag(tmp_path):
    large = Image.fromarray(CLEAN).resize((4032, 3024), Image.Resampling.NEAREST)
    capture_with_first_photo(tmp_path, ".jpg", lambda path: large.save(path, quality=95))
    for index in range(1, 4):
        (tmp_path / f"images/00{index}.png").write_bytes((tmp_path / "images/000.jpg").read_bytes())
    dataset = load(tmp_path).train
    np.testing.assert_allclose(intrinsics(dataset.cameras)[0], [FOCAL * 10.5, FOCAL * 10.5, 252, 189, 504, 378], 1e-6)
    assert mean_error(dataset.photo(0), np.asarray(large.reduce(8))) < 1.5


def test_an_odd_size_among_others_keeps_its_field_of_view(tmp_path):
    capture_with_first_photo(tmp_path, ".png", lambda path: Image.fromarray(CLEAN).resize((101, 75)).save(path))
    dataset = load(tmp_path, downscale_factor=2).train
    expected = [[FOCAL * 50 / 48, FOCAL * 37 / 36, 25, 18.5, 50, 37], [FOCAL / 2, FOCAL / 2, 12, 9, 24, 18]]
    np.testing.assert_allclose(intrinsics(dataset.cameras)[:2], expected, rtol=1e-6)
    assert [dataset[index]["image"].shape for index in range(2)] == [(37, 50, 3), (18, 24, 3)]


def test_colour_under_transparency_never_shows(tmp_path):
    pixels = np.tile(np.uint8([0, 255, 0, 0]), (HEIGHT, WIDTH, 1))
    pixels[:, :25] = 200, 40, 90, 255
    capture_with_first_photo(tmp_path, ".png", lambda path: Image.fromarray(pixels).save(path))
    assert load(tmp_path).train.photo(0).rgb[:, 25:].max() == 0
    image = load(tmp_path, downscale_factor=2).train[0]["image"]
    assert image.dtype == torch.float32
    np.testing.assert_allclose(image[5, 11:14] * 255, [[200, 40, 90, 255], [200, 40, 90, 128], [0, 0, 0, 0]], atol=1.5)


def test_a_transparent_palette_entry_is_alpha(tmp_path):
    image = Image.fromarray(CLEAN).quantize(4)
    capture_with_first_photo(tmp_path, ".png", lambda path: image.save(path, transparency=2))
    assert np.array_equal(load(tmp_path).train.photo(0).alpha == 0, np.asarray(image) == 2)


MASK = np.zeros((HEIGHT, WIDTH), bool)
MASK[7:29, 11:37] = True
MASK_FORMS = {
    "1-bit.png": MASK,
    "grey.png": MASK * np.uint8(255),
    "zero-and-one.png": MASK * np.uint8(1),
    "16-bit-one.png": MASK * np.uint16(1),
    "noisy.jpg": MASK * np.uint8(255),
    "colour.png": MASK[..., None] * np.uint8([0, 0, 128]),
    "opaque.png": MASK[..., None] * np.uint8([255, 255, 255, 0]) + np.uint8([0, 0, 0, 255]),
    "cut-out.png": np.dstack([CLEAN, MASK * np.uint8(255)]),
    "colour-map.png": np.where(MASK[..., None], np.uint8([253, 231, 36]), np.uint8([68, 1, 84])),
    "nearly-opaque.png": MASK[..., None] * np.uint8([255, 255, 255, 0]) + np.uint8([0, 0, 0, 254]),
    "soft-16-bit.png": np.where(MASK, np.uint16(65535), np.uint16(900)),
    "float.tif": np.where(MASK, np.float32(0.98), np.float32(0.03)),
    "not-finite.tif": np.where(MASK, np.float32(1), np.where(GREY > 128, np.float32("nan"), np.float32(0.03))),
    "larger.png": MASK.repeat(3, 0).repeat(3, 1),
}


def capture_with_mask(root, name, pixels):
    contents = write_transforms(root)
    Image.fromarray(pixels).save(root / name)
    contents["frames"][1]["mask_path"] = name
    write_json(root / "transforms.json", contents)


@pytest.mark.parametrize("name", MASK_FORMS)
def test_each_kind_of_mask_is_the_same_mask_and_only_for_its_photo(tmp_path, name):
    capture_with_mask(tmp_path, name, MASK_FORMS[name])
    dataset = load(tmp_path).train
    assert dataset[1]["mask"].dtype == torch.bool and np.array_equal(dataset[1]["mask"], MASK[..., None])
    assert "mask" not in dataset[0]


def test_a_smaller_mask_keeps_only_pixels_that_nothing_masked_was_blended_into(tmp_path):
    capture_with_mask(tmp_path, "mask.png", MASK)
    assert np.array_equal(
        load(tmp_path, downscale_factor=2).train.photo(1).mask, MASK.reshape(18, 2, 24, 2).all((1, 3))
    )


def test_a_folder_of_masks_counts_unless_the_frames_name_their_own(tmp_path):
    write_transforms(tmp_path)
    (tmp_path / "masks").mkdir()
    Image.fromarray(MASK).save(tmp_path / "masks/002.png")
    assert np.array_equal(load(tmp_path).train.photo(2).mask, MASK)
    capture_with_mask(tmp_path, "masks/002.png", MASK)
    assert [load(tmp_path).train.photo(index).mask is not None for index in (1, 2)] == [True, False]


def test_a_folder_of_masks_that_fit_no_photo_is_pointed_out(tmp_path, capsys):
    write_transforms(tmp_path)
    (tmp_path / "masks").mkdir()
    Image.fromarray(MASK).save(tmp_path / "masks/mask of the first.png")
    load(tmp_path)
    assert f"no mask in {tmp_path / 'masks'} belongs to a photo" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["Masks/002.PNG", "mask/002.png", "masks/002_mask.png", "masks_2/002.bmp"])
def test_a_mask_is_found_under_its_usual_names_and_a_misnamed_one_is_pointed_out(tmp_path, capsys, name):
    write_transforms(tmp_path)
    (path := tmp_path / name).parent.mkdir()
    for target in (path, path.with_name("03.png")):
        Image.fromarray(MASK).save(target)
    assert np.array_equal(load(tmp_path).train.photo(2).mask, MASK)
    assert "no posed photo has the mask 03.png in" in capsys.readouterr().out


def test_instant_ngp_masks_mark_what_to_ignore(tmp_path):
    write_transforms(tmp_path)
    Image.fromarray(MASK).save(tmp_path / "images/dynamic_mask_002.png")
    assert np.array_equal(load(tmp_path).train.photo(2).mask, ~MASK)


def test_a_mask_that_is_missing_or_of_another_shape_is_named(tmp_path):
    capture_with_mask(tmp_path, "mask.png", MASK[:, :30])
    with pytest.raises(FsnerfError, match=r"mask\.png is 30x36, which is not the shape of .*001\.png"):
        load(tmp_path).train.photo(1)
    (tmp_path / "mask.png").unlink()
    with pytest.raises(FsnerfError, match=r"its mask mask\.png is missing"):
        load(tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_truncated_image_is_named(tmp_path, suffix, kept):
    Image.fromarray(CLEAN).save(path := tmp_path / f"photo{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(FsnerfError, match=f"photo{suffix} is .*damaged"):
        open_photo(path)


def test_postscript_under_a_photos_name_is_not_handed_to_an_interpreter(tmp_path):
    Image.fromarray(CLEAN).save(tmp_path / "photo.jpg", format="EPS")
    with pytest.raises(FsnerfError, match="is not a JPEG"):
        open_photo(tmp_path / "photo.jpg")


def test_listing_skips_stray_files(tmp_path):
    for name in ("b.JPG", "a.png", "._a.png", ".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "folder.png").mkdir()
    assert [path.name for path in list_photos(tmp_path)] == ["a.png", "b.JPG"]
