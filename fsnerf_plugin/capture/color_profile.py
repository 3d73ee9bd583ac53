"""Colours as a file states them, turned into the sRGB that training, pages and exports all assume."""

import io

import numpy as np
from jaxtyping import Float, UInt, UInt8
from numpy import ndarray
from PIL import Image, ImageCms

# Code points of ITU-T H.273, by which videos and HEIF photos name their colours.
_BT709, _PQ, _HLG = 1, 16, 18
# H.273 has no code for these primaries or their curve.
ADOBE_RGB = -1
_PRIMARIES = {
    ADOBE_RGB: ((0.640, 0.330), (0.210, 0.710), (0.150, 0.060)),
    _BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
_D65 = (0.3127, 0.3290)
# The brightness of white paper in HDR, by ITU-R BT.2408.
_WHITE_NITS = 203
# Light above this share of white is squeezed, to leave room for HDR's highlights.
_KNEE = 0.6
# A whole 8K frame in floats would take gigabytes.
_ROWS_AT_ONCE = 64


def to_srgb(image: Image.Image) -> Image.Image:
    """Convert a picture by its profile. One that has none, or a damaged one, is returned as it is.

    Give it the image as opened: a conversion of its mode, or clearing its `info`, parts it from its profile.
    """
    if profile := image.info.get("icc_profile"):
        converted = _by_icc_profile(image, profile)
    elif (codes := image.info.get("nclx_profile")) and image.mode in ("RGB", "RGBA"):
        primaries, transfer = codes["color_primaries"], codes["transfer_characteristics"]
        if not differs_from_srgb(primaries, transfer):
            return image
        converted = signal_to_srgb(np.asarray(image.convert("RGB")), primaries, transfer)
    else:
        return image
    if converted is None:
        return image
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    converted.info = {}
    return converted


def differs_from_srgb(primaries: int, transfer: int) -> bool:
    """Tell whether these colours need converting. Ordinary video's curves count as sRGB's, as in browsers."""
    return transfer in (_PQ, _HLG) or (primaries != _BT709 and primaries in _PRIMARIES)


def signal_to_srgb(signal: UInt[ndarray, "height width 3"], primaries: int, transfer: int) -> Image.Image:
    """Convert a signal that fills 8 or 16 bits. HDR has one fixed curve, so a surface looks alike in every frame."""
    strips = np.split(signal, range(_ROWS_AT_ONCE, len(signal), _ROWS_AT_ONCE))
    full = np.float32(np.iinfo(signal.dtype).max)
    return Image.fromarray(np.concatenate([_strip_to_srgb(strip / full, primaries, transfer) for strip in strips]))


def _strip_to_srgb(
    signal: Float[ndarray, "rows width 3"], primaries: int, transfer: int
) -> UInt8[ndarray, "rows width 3"]:
    to_bt709 = np.linalg.solve(_to_xyz(_BT709), _to_xyz(primaries)).astype(np.float32)
    light = np.maximum(_light(signal, transfer) @ to_bt709.T, 0)
    if transfer in (_PQ, _HLG):
        peak = np.maximum(light.max(axis=2, keepdims=True), _KNEE)
        light *= (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak
    encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.round(255 * encoded.clip(0, 1)).astype(np.uint8)


def _by_icc_profile(image: Image.Image, profile: bytes) -> Image.Image | None:
    # A profile describes one colour space. Deep grey would be clipped on the way, and has no saturation to lose.
    mode = {"RGB": "RGB", "RGBA": "RGB", "P": "RGB", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode)
    if mode is None:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.profileToProfile(image.convert(mode), source, ImageCms.createProfile("sRGB"), outputMode="RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def _to_xyz(primaries: int) -> Float[ndarray, "3 3"]:
    x, y = np.array([*_PRIMARIES.get(primaries, _PRIMARIES[_BT709]), _D65]).T
    xyz = np.stack([x, y, 1 - x - y]) / y
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def _light(signal: Float[ndarray, "height width 3"], transfer: int) -> Float[ndarray, "height width 3"]:
    """Return linear light, with white at 1. HDR follows ITU-R BT.2100, for HLG on a display of 1000 nits."""
    if transfer == ADOBE_RGB:
        return signal ** (563 / 256)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        return 10000 / _WHITE_NITS * ratio ** (1 / 0.1593017578125)
    if transfer == _HLG:
        scene = np.where(signal < 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        luminance = scene @ np.array([[0.2627], [0.6780], [0.0593]], np.float32)
        return 1000 / _WHITE_NITS * luminance**0.2 * scene
    return np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
