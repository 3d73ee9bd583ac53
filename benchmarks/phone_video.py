"""A video as a phone held upright records it, of the demo scene, so that its true cameras are known."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float, UInt8
from scipy.ndimage import uniform_filter1d

from fsnerf_plugin.cli.demo_scene import CAMERA_DISTANCE, LOOK_AT, demo_colours

# From ITU-R BT.2087.
_BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
_BT2020, _HLG = 9, 18

Picture = UInt8[np.ndarray, "height width 3"]


def walk_pose(degrees: float) -> Float[np.ndarray, "4 4"]:
    azimuth, elevation = np.radians([degrees, 21 + 4 * np.sin(degrees / 9)])
    back = np.array([np.sin(azimuth), -np.cos(azimuth), np.tan(elevation)]) * np.cos(elevation)
    right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    axes = np.stack([right, np.cross(back, right), back, LOOK_AT + CAMERA_DISTANCE * back], axis=1)
    return np.vstack([axes, [0, 0, 0, 1]])


def walk_picture(degrees: float, width: int, height: int, focal: float, blurred: bool = False) -> Picture:
    pose = walk_pose(degrees)
    x, y = np.meshgrid(np.arange(width) + 0.5 - width / 2, np.arange(height) + 0.5 - height / 2)
    rays = pose[:3, :3] @ np.stack([x.ravel(), -y.ravel(), np.full(x.size, -focal)])
    colours = demo_colours(pose[:3, 3], rays / np.linalg.norm(rays, axis=0)).T.reshape(height, width, 3)
    if blurred:
        colours = uniform_filter1d(colours, 2 * (height // 100) + 3, axis=1)
    return np.round(255 * colours).astype(np.uint8)


def write_phone_video(path: Path, frames: Iterable[tuple[int, Picture]], hdr: bool = False) -> None:
    """`frames` are upright, each with its time in milliseconds. They are stored on their side, with a tag."""
    with av.open(str(path), "w", options={"movflags": "+faststart"}) as container:
        options = {"crf": "18", "preset": "veryfast", "x265-params": "log-level=none"}
        stream = container.add_stream("libx265" if hdr else "libx264", 30, options=options)
        stream.pix_fmt, codec = "yuv420p10le" if hdr else "yuv420p", stream.codec_context
        stream.time_base = codec.time_base = Fraction(1, 1000)
        stream.set_display_rotation(-90)
        if hdr:
            codec.colorspace, codec.color_primaries, codec.color_trc = _BT2020, _BT2020, _HLG
        for milliseconds, picture in frames:
            stored = np.ascontiguousarray(np.rot90(_to_hlg(picture) if hdr else picture))
            if not codec.is_open:
                stream.height, stream.width = stored.shape[:2]
            frame = av.VideoFrame.from_ndarray(stored, format="rgb48le" if hdr else "rgb24")
            frame = frame.reformat(format=stream.pix_fmt, dst_colorspace="BT2020" if hdr else None)
            frame.pts, frame.time_base = milliseconds, codec.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _to_hlg(picture: Picture) -> np.ndarray:
    """With white at 203 of 1000 nits, as ITU-R BT.2408 has it."""
    signal = picture / 255
    shown = 0.203 * np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4) @ _BT709_TO_BT2020.T
    scene = shown * np.maximum(shown @ [[0.2627], [0.6780], [0.0593]], 1e-9) ** (-1 / 6)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.round(65535 * np.where(scene < 1 / 12, np.sqrt(3 * scene), upper)).astype(np.uint16)
