import pytest
from PIL import ExifTags, Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import IFDRational

from fsnerf_plugin.prepare.exif import read_camera

SENSOR = {Tag.FocalLength: IFDRational(35), Tag.FocalPlaneXResolution: IFDRational(25400, 6)}


def camera_with(tags, path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(tags)
    Image.new("RGB", (8, 8)).save(path, exif=exif)
    return read_camera(path, 3000, 2000)


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({Tag.FocalLengthIn35mmFilm: 24}, 2000),
        ({**SENSOR, Tag.ExifImageWidth: 3000}, 35 * 1000 / 6),
        ({**SENSOR, Tag.ExifImageWidth: 6000}, 35 * 500 / 6),
        ({**SENSOR, Tag.DigitalZoomRatio: IFDRational(2)}, 70 * 1000 / 6),
        ({Tag.FocalLengthIn35mmFilm: 24, Tag.DigitalZoomRatio: IFDRational(2)}, 4000),
        ({Tag.FocalLengthIn35mmFilm: 48, Tag.DigitalZoomRatio: IFDRational(2)}, 4000),
        ({Tag.FocalLengthIn35mmFilm: 18, Tag.DigitalZoomRatio: IFDRational(7, 5), Tag.FocalLength: 2.2}, 1500),
        ({Tag.FocalLengthIn35mmFilm: 24, Tag.DigitalZoomRatio: IFDRational(0, 0)}, 2000),
        ({Tag.FocalLength: IFDRational(4)}, None),
        ({Tag.FocalLengthIn35mmFilm: 0, Tag.FocalLength: IFDRational(0, 0)}, None),
        ({Tag.FocalLengthIn35mmFilm: 65535}, None),
    ],
)
def test_the_focal_length_is_in_pixels_of_the_photo_as_it_is_now(tags, focal, tmp_path):
    assert camera_with(tags, tmp_path / "photo.jpg").exif_focal == pytest.approx(focal)


def test_two_lenses_of_one_phone_are_two_cameras(tmp_path):
    wide, again, tele = (camera_with({Tag.LensModel: name}, tmp_path / "a.jpg") for name in ("wide", "wide", "tele"))
    assert wide == again != tele


def test_two_zooms_of_one_lens_are_two_cameras(tmp_path):
    none, one, two = (camera_with({Tag.DigitalZoomRatio: IFDRational(zoom)}, tmp_path / "a.jpg") for zoom in range(3))
    assert none == one != two


def test_damaged_exif_counts_as_none(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png", exif=b"Exif\0\0rubbish")
    assert read_camera(tmp_path / "photo.png", 8, 8).exif_focal is None
