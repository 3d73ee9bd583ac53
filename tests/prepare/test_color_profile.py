import struct

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from fsnerf_plugin.capture.color_profile import signal_to_srgb, to_srgb
from fsnerf_plugin.prepare.photos import Stage, read_photos

# One colour in both spaces, by the matrix of CSS Color 4.
IN_P3, IN_SRGB = (200, 80, 60), (216, 69, 50)


def display_p3():
    """Return sRGB's profile with the primaries that Apple's Display P3 profile lists."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"rXYZ": (0.5151, 0.2412, -0.0011), b"gXYZ": (0.2920, 0.6922, 0.0419)}
    for tag, xyz in (primaries | {b"bXYZ": (0.1571, 0.0666, 0.7841)}).items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(65536 * value) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.heic", "a.tif", "a.webp", "codes.heic"])
def test_a_display_p3_photo_is_copied_as_srgb(tmp_path, name):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[274] = 6
    codes = {"save_nclx_profile": True, "color_primaries": 12, "transfer_characteristics": 13}
    profile = codes if name == "codes.heic" else {"icc_profile": display_p3()}
    Image.new("RGB", (64, 48), IN_P3).save(tmp_path / name, exif=exif.tobytes(), quality=98, **profile)
    stage = Stage(tmp_path)
    read_photos([tmp_path / name], tmp_path, stage)
    copy = Image.open(stage.photos[0].copy)
    assert copy.getpixel((9, 9)) == pytest.approx(IN_SRGB, abs=3)
    assert "icc_profile" not in copy.info


def test_transparency_is_kept():
    image = Image.new("RGBA", (2, 2), (*IN_P3, 77))
    image.info["icc_profile"] = display_p3()
    assert to_srgb(image).getpixel((0, 0)) == pytest.approx((*IN_SRGB, 77), abs=1)


@pytest.mark.parametrize(("mode", "profile"), [("RGB", b"rubbish"), ("L", display_p3())], ids=["damaged", "unfit"])
def test_a_profile_that_cannot_apply_changes_nothing(mode, profile):
    image = Image.new(mode, (2, 2), "grey")
    image.info["icc_profile"] = profile
    assert to_srgb(image).tobytes() == image.tobytes()


@pytest.mark.parametrize(("transfer", "white"), [(16, 0.58), (18, 0.75)], ids=["PQ", "HLG"])
def test_hdr_shows_a_grey_card_as_middle_grey_and_keeps_its_highlights(transfer, white):
    """The signals of the grey card and of white paper are those in table 1 of ITU-R BT.2408."""
    signal = np.uint16(65535 * np.array([0, 0.38, white, white + 0.1]))[None, :, None].repeat(3, axis=2)
    black, card, paper, highlight = np.asarray(signal_to_srgb(signal, 9, transfer))[0, :, 1]
    assert black == 0 and card == pytest.approx(100, abs=3) and 225 < paper < highlight < 255
