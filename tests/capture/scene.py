"""One small capture, written out in each layout, and the means to compare what is read with the clean one."""

import copy
import json
import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.dataparser import FsnerfDataParserConfig
from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.cli.demo_scene import demo_depth, demo_focal_length, demo_photo, demo_poses

WIDTH, HEIGHT, COUNT = 48, 36, 4
FOCAL = demo_focal_length(WIDTH)
POSES = demo_poses(COUNT)
NAMES = [f"{index:03d}.png" for index in range(COUNT)]
TO_OPENCV = np.diag([1.0, -1, -1, 1])


@cache
def _render(pose: tuple, scale: int) -> np.ndarray:
    return demo_photo(np.reshape(pose, (4, 4)), WIDTH * scale, HEIGHT * scale)


def render(pose, scale=1):
    return _render(tuple(pose.ravel()), scale).copy()


def surface_points(pose):
    v, u = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    rays = np.stack([(u - WIDTH / 2) / FOCAL, (HEIGHT / 2 - v) / FOCAL, -np.ones_like(u)], axis=-1)
    return (rays * demo_depth(pose, WIDTH, HEIGHT)[..., None]).reshape(-1, 3) @ pose[:3, :3].T + pose[:3, 3]


POINTS = surface_points(POSES[1])[::41]
COLOURS = render(POSES[1]).reshape(-1, 3)[::41]


def sideways_poses(count=3):
    """Return parallel cameras, whose axes say nothing of where the subject is."""
    poses = np.repeat(demo_poses(3)[1:2], count, axis=0)
    poses[:, 0, 3] += np.linspace(-0.3, 0.3, count)
    poses[1::2, 2, 3] += 0.15
    return poses


def write_photos(folder, poses=POSES, scale=1, names=None):
    names = names or [f"{index:03d}.png" for index in range(len(poses))]
    for name, pose in zip(names, poses):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(render(pose, scale)).save(folder / name)
    return names


def write_json(path, contents):
    path.write_text(json.dumps(contents, indent=1), encoding="utf-8")


def write_transforms(root, poses=POSES, scale=1, names=None, **extra):
    """Write a capture, and return its pose file's contents for a test to change and write again."""
    names = write_photos(root / "images", poses, scale, names)
    frames = [{"file_path": f"images/{name}", "transform_matrix": pose.tolist()} for name, pose in zip(names, poses)]
    camera = {"fl_x": FOCAL, "fl_y": FOCAL, "cx": WIDTH / 2, "cy": HEIGHT / 2, "w": WIDTH, "h": HEIGHT}
    contents = {**{key: value * scale for key, value in camera.items()}, "frames": frames, **extra}
    write_json(root / "transforms.json", contents)
    return copy.deepcopy(contents)


def write_blender(root, split, poses=POSES):
    names = write_photos(root / split, poses, names=[f"r_{index}.png" for index in range(len(poses))])
    frames = [{"file_path": f"./{split}/{n[:-4]}", "transform_matrix": p.tolist()} for n, p in zip(names, poses)]
    write_json(root / f"transforms_{split}.json", {"camera_angle_x": np.radians(48), "frames": frames})


def write_llff(root, poses=POSES, folder="images", posed_scale=1):
    write_photos(root / folder, poses)
    size = np.array([HEIGHT, WIDTH, FOCAL]) * posed_scale
    matrices = [np.column_stack([-p[:3, 1], p[:3, 0], p[:3, 2], p[:3, 3], size]) for p in poses]
    np.save(root / "poses_bounds.npy", [[*matrix.ravel(), 2.2, 5.4] for matrix in matrices])


def write_colmap(root, suffix=".bin", folder="sparse/0", names=NAMES, camera=None, poses=POSES):
    """Write a model as COLMAP describes its formats. `camera` is a model's name, its number and its parameters."""
    model, model_number, parameters = camera or ("PINHOLE", 1, [FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2])
    write_photos(root / "images", poses, names=names)
    text = {"cameras": [f"7 {model} {WIDTH} {HEIGHT} {' '.join(map(str, parameters))}"], "images": [], "points3D": []}
    binary = {name: [] for name in text}
    binary["cameras"].append(struct.pack(f"<IiQQ{len(parameters)}d", 7, model_number, WIDTH, HEIGHT, *parameters))
    for index, (name, pose) in reversed(list(enumerate(zip(names, poses)))):
        to_camera = np.linalg.inv(pose @ TO_OPENCV)
        values = [*np.roll(Rotation.from_matrix(to_camera[:3, :3]).as_quat(), 1), *to_camera[:3, 3]]
        features = index % 2 * 4
        text["images"].append(f"{index} {' '.join(map(str, values))} 7 {name}\n{' '.join(['1.5 2.5 -1'] * features)}")
        record = struct.pack("<I7dI", index, *values, 7) + name.encode() + b"\0" + struct.pack("<Q", features)
        binary["images"].append(record + struct.pack("<ddq", 1.5, 2.5, -1) * features)
    for index, (xyz, rgb) in enumerate(zip(POINTS, COLOURS)):
        text["points3D"].append(f"{index} {' '.join(map(str, [*xyz, *rgb]))} 0.5 1 0")
        binary["points3D"].append(struct.pack("<Q3d3BdQ2I", index, *xyz, *rgb, 0.5, 1, 1, 0))
    (root / folder).mkdir(parents=True, exist_ok=True)
    for name in text:
        lines = [f"# Number of {name}: {len(text[name])}", *text[name], ""]
        records = struct.pack("<Q", len(binary[name])) + b"".join(binary[name])
        (root / folder / f"{name}{suffix}").write_bytes(records if suffix == ".bin" else "\n".join(lines).encode())
    return root / folder


def ascii_ply(points=POINTS, colours=COLOURS):
    properties = [f"property double {axis}" for axis in "xyz"] + [
        f"property uchar {c}" for c in ("red", "green", "blue")
    ]
    rows = [" ".join(map(str, [*xyz, *rgb])) for xyz, rgb in zip(points, colours)]
    return "\n".join(["ply", "format ascii 1.0", f"element vertex {len(rows)}", *properties, "end_header", *rows, ""])


@dataclass
class Loaded:
    config: FsnerfDataParserConfig
    train: PhotoDataset
    held_out: PhotoDataset

    @property
    def outputs(self):
        return self.train._dataparser_outputs


def load(data, **flags) -> Loaded:
    return load_config(FsnerfDataParserConfig(data=Path(data), **flags))


def load_config(config) -> Loaded:
    parser = config.setup()
    return Loaded(config, *(PhotoDataset(parser.get_dataparser_outputs(split)) for split in ("train", "test")))


def intrinsics(cameras):
    return torch.cat([cameras.fx, cameras.fy, cameras.cx, cameras.cy, cameras.width, cameras.height], dim=-1)


def mean_error(photo, expected):
    return np.abs(photo.rgb.numpy().astype(float) - expected).mean()


def assert_is_clean(loaded: Loaded, pixel_error=0.0):
    """Assert that the cameras and pixels are the scene's own, in the world that its geometry calls for."""
    cameras = loaded.train.cameras
    expected = [FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2, WIDTH, HEIGHT]
    np.testing.assert_allclose(intrinsics(cameras), [expected] * COUNT, rtol=1e-5)
    # All cameras look at (0, 0, 0.35) from 3.3 away, with 48 degrees across the frame.
    centred = POSES[:, :3].copy()
    centred[:, :, 3] = (centred[:, :, 3] - [0, 0, 0.35]) / (3.3 * np.tan(np.radians(24)))
    poses = cameras.camera_to_worlds.numpy()
    levelling = centred[0, :, :3] @ poses[0, :, :3].T
    np.testing.assert_allclose(levelling, np.eye(3), atol=0.02)
    np.testing.assert_allclose(levelling @ poses, centred, atol=2e-5)
    for index, pose in enumerate(POSES):
        photo = loaded.train.photo(index)
        assert mean_error(photo, render(pose)) <= pixel_error
        assert photo.alpha is None


def assert_has_the_points(loaded: Loaded):
    outputs = loaded.outputs
    transform = outputs.dataparser_transform.numpy()
    expected = outputs.dataparser_scale * (POINTS @ transform[:, :3].T + transform[:, 3])
    assert outputs.metadata["points3D_xyz"].dtype == torch.float32
    np.testing.assert_allclose(outputs.metadata["points3D_xyz"], expected, atol=1e-5)
    assert torch.equal(outputs.metadata["points3D_rgb"], torch.from_numpy(COLOURS))
