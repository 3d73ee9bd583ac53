"""H.264 in MP4, in the form that phones, browsers and chat apps all play."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from fsnerf_plugin.export.destination import SIGNATURE

FRAMES_PER_SECOND = 30
# FFmpeg's code for BT.709. Players guess the colours of an untagged video from its size.
_BT709 = 1


def write_video(path: Path, pictures: Iterable[UInt8[np.ndarray, "height width 3"]], width: int, height: int) -> None:
    # Imported here so that other exports do not wait for it.
    import av

    # faststart puts the index first, so that the video plays while it downloads.
    with av.open(str(path), "w", format="mp4", options={"movflags": "+faststart"}) as container:
        container.metadata["comment"] = SIGNATURE
        stream = container.add_stream("libx264", FRAMES_PER_SECOND, options={"crf": "20", "preset": "faster"})
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        codec = stream.codec_context
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        container.mux(stream.encode())
