"""What nerfstudio's own dataparsers need, to behave as fsnerf-data does."""

import traceback
from typing import Any

from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataparserOutputs

from fsnerf_plugin.capture.outputs import CaptureOutputs, sources_of
from fsnerf_plugin.capture.photos import Reading
from fsnerf_plugin.capture.reading import choose_reading
from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError, is_out_of_memory


def leave_out_points(parser: Any) -> None:
    """Only a fresh run needs them, so no other should fail over their file."""
    if hasattr(parser, "load_3D_points"):
        parser.load_3D_points = False


def reading_for(train: DataparserOutputs, chooses: bool) -> Reading | None:
    """Choose how to read the photos. fsnerf-data has chosen already, and gets None."""
    if isinstance(train, CaptureOutputs):
        return None
    return choose_reading(sources_of(train)) if chooses else Reading()


def held_out(parser: DataParser, split: str, must_be_readable: bool) -> DataparserOutputs | None:
    """Read the split, or return None if it has no photos."""
    try:
        outputs = parser.get_dataparser_outputs(split=split)
    except Exception as error:
        if isinstance(error, FsnerfError) or is_out_of_memory(error):
            raise
        if _tells_of_no_photos(error, split):
            return None
        fault = f"{type(parser).__name__} cannot read the {split} split of {parser.config.data} ({error})"
        if not must_be_readable:
            warn(f"{fault}; going on with the training photos")
            return None
        raise FsnerfError(f"{fault}. Correct the capture, or read it with fsnerf-data.") from error
    return outputs if outputs.image_filenames else None


def _tells_of_no_photos(error: Exception, split: str) -> bool:
    """nerfstudio's parsers do not test for an empty split. They trip over it, each in its own way."""
    if f"list of filenames for split {split} is missing" in str(error):
        return True
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, IndexError | RuntimeError) and any(
        frame.f_locals.get("image_filenames") == [] for frame in frames if "dataparser_outputs" in frame.f_code.co_name
    )
