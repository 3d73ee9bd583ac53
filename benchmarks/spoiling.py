"""Spoils a capture's training photos as casual photographers do. The held-out ones, every 8th, stay as they are."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray
from PIL import Image
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.layouts.detect import read_capture
from fsnerf_plugin.capture.records import Shot

Picture = UInt8[ndarray, "h w 3"]
Pose = Float[ndarray, "3 4"]

WIDTH = 400
# Of each scene, every so many photos are used.
SCENES = {"church": 1, "bonsai": 4}
SHARE_SPOILED = 0.6
# As standard deviations on each axis: of directions, and of positions as a share of the cameras' spread.
DEGREES, SHIFT = 0.3, 0.002


def passer_by(size: tuple[int, int], rng: np.random.Generator) -> tuple[Bool[ndarray, "h w"], Picture]:
    """Return the outline of a figure with a head, a coat and legs, and its clothes."""
    (width, height), outline = size, np.zeros(size[::-1], np.uint8)
    tall, x, top = rng.uniform(0.45, 0.7) * height, rng.uniform(0.1, 0.9) * width, rng.uniform(0.15, 0.35) * height
    for across, down, wide, long in (
        (0, 0.08, 0.07, 0.08),
        (0, 0.38, 0.17, 0.26),
        *((s, 0.77, 0.06, 0.25) for s in (-0.07, 0.07)),
    ):
        centre, axes = (round(x + across * tall), round(top + down * tall)), (round(wide * tall), round(long * tall))
        cv2.ellipse(outline, centre, axes, 0, 0, 360, (1,), cv2.FILLED)
    weave = rng.uniform(30, 225, 3) + rng.normal(0, 30, (height // 8 + 1, width // 8 + 1, 3))
    return outline > 0, cv2.resize(weave.clip(0, 255).astype(np.uint8), size)


def with_passers_by(photo: Picture, rng: np.random.Generator) -> Picture:
    for _ in range(rng.integers(1, 3)):
        outline, clothes = passer_by(photo.shape[1::-1], rng)
        photo = np.where(outline[..., None], clothes, photo)
    return photo


def shaken(photo: Picture, rng: np.random.Generator, share: float | None = None) -> Picture:
    """Smear a photo along a bent path, by default of 1 to 2.5% of its width, and save it as a JPEG."""
    length, times = (share or rng.uniform(0.01, 0.025)) * photo.shape[1], np.linspace(-0.5, 0.5, 21)
    path = length * (times + 1j * rng.uniform(-0.6, 0.6) * times**2) * np.exp(2j * np.pi * rng.random())
    moves = (np.array([[1, 0, step.real], [0, 1, step.imag]]) for step in path - path.mean())
    size, pixels = photo.shape[1::-1], photo.astype(np.float32)
    mean = np.mean([cv2.warpAffine(pixels, move, size, borderMode=cv2.BORDER_REPLICATE) for move in moves], axis=0)
    encoded = cv2.imencode(".jpg", mean.round().astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


def skewed(photo: Picture, rng: np.random.Generator) -> Picture:
    """Shift each row in proportion to its place, by 1 to 3% of the width in all, as a rolling shutter does in a pan."""
    shear = rng.uniform(0.01, 0.03) * photo.shape[1] / photo.shape[0] * np.exp(2j * np.pi * rng.random())
    middle = (photo.shape[0] - 1) / 2
    matrix = np.array([[1, shear.real, -shear.real * middle], [0, 1 + shear.imag, -shear.imag * middle]])
    return cv2.warpAffine(photo, matrix, photo.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def loosened(
    poses: Float[ndarray, "n 3 4"], rng: np.random.Generator, degrees: float = DEGREES
) -> Float[ndarray, "n 3 4"]:
    turns = Rotation.from_rotvec(rng.normal(0, np.radians(degrees), (len(poses), 3))).as_matrix()
    shifts = rng.normal(0, SHIFT * np.linalg.norm(poses[:, :, 3].std(axis=0)), (len(poses), 3))
    return np.dstack([turns @ poses[:, :, :3], poses[:, :, 3] + shifts])


_SPOILS = {
    "clean": None,
    "passers-by": with_passers_by,
    "loose-poses": None,
    "shake": shaken,
    "rolling-shutter": skewed,
}


def write_cases(scenes: Path, folder: Path) -> None:
    for scene, step in SCENES.items():
        shots = read_capture(scenes / scene, prefer_llff=True).views[::step]
        for case, spoil in _SPOILS.items():
            if not (folder / f"{scene}-{case}" / "transforms.json").exists():
                _write(folder / f"{scene}-{case}", shots, spoil, loosen=case == "loose-poses")


def _write(
    folder: Path, shots: Sequence[Shot], spoil: Callable[[Picture, np.random.Generator], Picture] | None, loosen: bool
) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, poses, frames = np.random.default_rng(1), np.stack([shot.pose for shot in shots]), []
    trained = np.arange(len(shots)) % 8 > 0
    if loosen:
        poses[trained] = loosened(poses[trained], rng)
    for index, (shot, pose) in enumerate(zip(shots, poses)):
        with Image.open(shot.path) as image:
            lens = shot.calibration.lens_for(shot.path, image.size).shrunk(image.width / WIDTH)
            photo = np.asarray(image.convert("RGB").resize(lens.size, Image.Resampling.LANCZOS))
        photo = spoil(photo, rng) if spoil and trained[index] and rng.random() < SHARE_SPOILED else photo
        Image.fromarray(photo).save(folder / (name := f"images/{index:03}.png"))
        camera = {"w": lens.width, "h": lens.height, "fl_x": lens.fx, "fl_y": lens.fy, "cx": lens.cx, "cy": lens.cy}
        frames.append({"file_path": name, "transform_matrix": pose.tolist(), **camera})
    (folder / "transforms.json").write_text(json.dumps({"frames": frames}))
