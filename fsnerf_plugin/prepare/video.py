"""A video file as a stream of frames, and a frame as the picture that a player shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import Type as SideData
from PIL import Image

from fsnerf_plugin.capture.color_profile import differs_from_srgb, signal_to_srgb
from fsnerf_plugin.capture.images import turn
from fsnerf_plugin.errors import FsnerfError

MAX_MINUTES = 10
MAX_FRAMES = MAX_MINUTES * 60 * 120
MAX_FRAME_PIXELS = 8192 * 4320
# The EXIF orientation that does what a display matrix with these signs does.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
_UNSPECIFIED = 2
# FFmpeg's SWS_BICUBIC, SWS_ACCURATE_RND and SWS_FULL_CHR_H_INT. PyAV names the last two only from version 18 on.
_EXACT_SCALING = 0x4 | 0x40000 | 0x2000
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged_at: float | None = None
        """When the first fault came, in seconds. Known once the frames have been read."""
        with self._opened() as (container, stream):
            self.seconds = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0.0
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
            self._colors = stream.codec_context.color_primaries, stream.codec_context.color_trc
            self._rate = float(stream.guessed_rate or 30)
            # Only the index of MP4 and MOV counts frames, and it is there even when their end is missing.
            self._listed_packets = stream.frames if "mov" in container.format.name else 0
            self.seconds = self.seconds or (container.duration or 0) / av.time_base
            self._check_limits(self.seconds, 0, stream.width, stream.height)

    def frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield each whole frame with its time in seconds. After a fault, go on from the next key frame."""
        count, start, seconds, is_broken = 0, None, 0.0, False
        for frame in self._decoded():
            is_broken = frame is None or frame.is_corrupt or (is_broken and not frame.key_frame)
            if frame is None or is_broken:
                self.damaged_at = seconds if self.damaged_at is None else self.damaged_at
                continue
            time = count / self._rate if frame.time is None else frame.time
            start = time if start is None else start
            count, seconds = count + 1, time - start
            self._check_limits(seconds, count, frame.width, frame.height)
            yield seconds, frame
        # Formats without an index end early in silence.
        if self.damaged_at is None and seconds + 1 < 0.9 * self.seconds and not self._listed_packets:
            self.damaged_at = seconds

    def picture(self, frame: av.VideoFrame) -> Image.Image:
        """Return the frame upright, in sRGB, and with square pixels."""
        # Players take untagged high definition for BT.709, and FFmpeg would take it for BT.601.
        matrix = "ITU709" if frame.colorspace == _UNSPECIFIED and min(frame.width, frame.height) >= 720 else None
        if differs_from_srgb(*self._colors):
            deep = frame.to_ndarray(format="rgb48le", src_colorspace=matrix, interpolation=_EXACT_SCALING)
            image = signal_to_srgb(deep, *self._colors)
        else:
            image = Image.fromarray(
                frame.to_ndarray(format="rgb24", src_colorspace=matrix, interpolation=_EXACT_SCALING)
            )
        if frame.interlaced_frame:
            # The odd and the even lines show different moments.
            image = Image.fromarray(np.asarray(image)[::2])
        image = image.resize((round(frame.width * self._pixel_aspect), frame.height), Image.Resampling.BICUBIC)
        return turn(image, _orientation(frame), to_upright=True)

    def _decoded(self) -> Iterator[av.VideoFrame | None]:
        """Yield each frame, and None for each fault."""
        with self._opened() as (container, stream):
            stream.codec_context.options = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}
            stream.thread_type = "AUTO"
            packets = 0
            try:
                for packet in container.demux(stream):
                    packets += packet.size > 0
                    try:
                        yield from [None] if packet.is_corrupt else packet.decode()
                    except av.FFmpegError:
                        yield None
            except av.FFmpegError:
                yield None
            if packets < min(self._listed_packets, 0.9 * self.seconds * float(stream.average_rate or 0)):
                yield None

    @contextmanager
    def _opened(self) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
        try:
            # A playlist could name addresses, and a relative name with a colon would be taken for one.
            container = av.open(str(self.path.absolute()), options={"protocol_whitelist": "file"}, **_LENIENT_TAGS)
        except PermissionError:
            raise FsnerfError(f"cannot read {self.path}: permission denied. Make the file readable.") from None
        except av.FFmpegError:
            raise FsnerfError(
                f"{self.path} is not a video, or is too damaged to open: an MP4 or MOV that was cut short often loses "
                "its index. Copy it again, or give a folder of photos."
            ) from None
        with container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise FsnerfError(f"{self.path} holds no video that can be decoded. Export it as H.264 in MP4.")
            yield container, stream

    def _check_limits(self, seconds: float, count: int, width: int, height: int) -> None:
        if seconds > 60 * MAX_MINUTES or count > MAX_FRAMES:
            raise FsnerfError(
                f"{self.path} is over the limit of {MAX_MINUTES} minutes or {MAX_FRAMES:,} frames. "
                "Trim it to one walk around the subject."
            )
        if width * height > MAX_FRAME_PIXELS:
            raise FsnerfError(f"{self.path} is {width}x{height}, over the limit of 8192x4320. Export it smaller.")


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def _orientation(frame: av.VideoFrame) -> int:
    matrix = frame.side_data.get(SideData.DISPLAYMATRIX)
    if matrix is None:
        return 1
    entries = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
    a, b, c, d = np.round(entries / max(np.abs(entries).max(), 1)).astype(int).tolist()
    return _ORIENTATIONS.get((a, b, c, d), 1)
