"""The demo's objects on a table in a hall, photographed from all sides. Two of the far walls are blank."""

import json

import numpy as np
from PIL import Image

from fsnerf_plugin.cli.demo_scene import LOOK_AT, Block, Paint, demo_depth, demo_focal_length, demo_photo

_TILES = Paint((0.25, 0.25, 0.3), (0.8, 0.8, 0.75), 1.2)
_BLANK = Paint((0.85, 0.85, 0.8), (0.85, 0.85, 0.8), 0.02)
HALL = [
    (Block((0, 0, -0.1), (1.5, 1.5, 0.1)), Paint((0.52, 0.36, 0.24), (0.98, 0.90, 0.74), 6)),
    (Block((0, 0, -2.5), (30, 30, 1)), _TILES),
    (Block((0, 10, 0), (30, 1, 30)), Paint((0.1, 0.3, 0.5), (0.8, 0.9, 0.9), 0.8)),
    (Block((10, 0, 0), (1, 30, 30)), Paint((0.5, 0.2, 0.1), (0.9, 0.8, 0.5), 0.8)),
    (Block((0, -10, 0), (30, 1, 30)), _BLANK),
    (Block((-10, 0, 0), (1, 30, 30)), _BLANK),
]
WIDTH, HEIGHT = 96, 72


def pose_at(degrees, elevation=20.0, distance=3.3):
    """OpenGL axes, in a world with +z up."""
    azimuth, elevation = np.radians([degrees, elevation])
    back = np.array([np.sin(azimuth), -np.cos(azimuth), np.tan(elevation)]) * np.cos(elevation)
    right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    return np.vstack([np.stack([right, np.cross(back, right), back, LOOK_AT + distance * back], axis=1), [0, 0, 0, 1]])


def ring(count, start=0.0):
    """As a hand holds a phone: now higher, now nearer."""
    return np.stack(
        [pose_at(start + 360 * i / count, 20 + 6 * np.sin(2.4 * i), 3.3 + 0.3 * np.cos(1.7 * i)) for i in range(count)]
    )


TRAINING, HELD_OUT = ring(12), ring(6, start=15)


def photo_at(pose):
    return demo_photo(pose, WIDTH, HEIGHT, HALL)


def depth_at(pose):
    return demo_depth(pose, WIDTH, HEIGHT, HALL)


def write_walk_around(folder, gains=None):
    """`gains` multiply the training photos, each by one number or by one for each channel."""
    (folder / "images").mkdir(parents=True)
    frames = []
    for index, pose in enumerate([*TRAINING, *HELD_OUT]):
        photo, name = photo_at(pose), f"images/{index:02d}.png"
        if gains is not None and index < len(TRAINING):
            photo = (photo * gains[index]).round().clip(0, 255).astype(np.uint8)
        Image.fromarray(photo).save(folder / name)
        frames.append({"file_path": name, "transform_matrix": pose.tolist()})
    names = [frame["file_path"] for frame in frames]
    split = {"train_filenames": names[: len(TRAINING)], "test_filenames": names[len(TRAINING) :]}
    camera = {"fl_x": demo_focal_length(WIDTH), "w": WIDTH, "h": HEIGHT}
    (folder / "transforms.json").write_text(json.dumps(camera | split | {"frames": frames}))
    return folder
