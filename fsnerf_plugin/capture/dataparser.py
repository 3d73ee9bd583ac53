"""The `fsnerf-data` dataparser.

Every ns-* command imports this module while nerfstudio's datamanagers are half imported, so it imports little.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tyro
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.plugins.registry_dataparser import DataParserSpecification

if TYPE_CHECKING:
    from fsnerf_plugin.capture.parse import Parsed


@dataclass
class FsnerfDataParserConfig(DataParserConfig):
    """Reads nerfstudio, instant-ngp, Blender, COLMAP and LLFF captures."""

    _target: type = field(default_factory=lambda: FsnerfDataParser)
    data: Path = Path()
    """The capture's folder, or its pose file."""
    num_views: int | None = None
    """Train on this many photos: those of the published protocol for LLFF and for Blender's 8, otherwise well-spread
    ones. The capture's own points are not used."""
    downscale_factor: float | None = None
    """Divide the sides of the photos, as they are on disk, by this. By default, the smallest whole number that suits
    the device."""
    train_on_all: bool = False
    """Hold out no photos. Scores are then on training photos."""
    train_photos: tuple[str, ...] = ()
    """Train on these photos, each given by its file name or its path in the capture. The capture's own points are not
    used."""
    max_pixels: tyro.conf.Suppress[int] = 200_000
    """The most pixels in a photo when no downscale factor is given."""
    choices: tyro.conf.Suppress[dict | None] = None
    """What the first parse chose. Stored with the run, so that later commands see the same split, size and world."""
    for_any_method: tyro.conf.Suppress[bool] = False
    """Refuse photos that nerfstudio's own dataset would read wrongly. Our pipeline turns this off."""


class FsnerfDataParser(DataParser):
    config: FsnerfDataParserConfig

    def __init__(self, config: FsnerfDataParserConfig) -> None:
        super().__init__(config)
        self._parsed: Parsed | None = None

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        from fsnerf_plugin.capture.parse import parse

        if split not in ("train", "val", "test"):
            raise ValueError(f"Unknown split {split!r}")
        if self._parsed is None:
            self._parsed = parse(self.config)
            self.config.choices = self._parsed.choices
        return self._parsed.train if split == "train" else self._parsed.held_out


fsnerf_data = DataParserSpecification(
    config=FsnerfDataParserConfig(for_any_method=True),
    description="Detects and reads nerfstudio, instant-ngp, Blender, COLMAP and LLFF captures.",
)
