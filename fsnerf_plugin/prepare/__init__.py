"""From photos or a video to a capture with poses. Needs the `photos` extra."""

# pycolmap exports a zlib of its own. If it is loaded before the system's, the two mix and saving a PNG aborts.
import zlib  # noqa: F401
