"""The `fsnerf-data` dataparser.

Every ns-* command imports this module while nerfstudio's datamanagers are half imported, so it imports little.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataparserOutputs
from nerfstudio.plugins.registry_dataparser import DataParserSpecification

from fsnerf_plugin.capture.flags import CaptureFlags

if TYPE_CHECKING:
    from fsnerf_plugin.capture.parse import Parsed


@dataclass
class FsnerfDataParserConfig(CaptureFlags):
    """Reads nerfstudio, instant-ngp, Blender, COLMAP and LLFF captures."""

    _target: type = field(default_factory=lambda: FsnerfDataParser)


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
