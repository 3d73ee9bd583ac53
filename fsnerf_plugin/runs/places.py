"""Where a run's files and its capture are, wherever they have been moved, and what a scene is called."""

import os
from pathlib import Path, PureWindowsPath

from fsnerf_plugin.errors import FsnerfError

_NAMES_THAT_SAY_NOTHING = ("images", "photos", "pictures", "input", "frames", "video", "capture", "transforms")


def scene_name(source: Path, otherwise: Path) -> str:
    """Name a scene after its input, or after the other folder if that has a name such as `photos`.

    The name becomes the title of files that are sent on, so it is never that of the user's home folder.
    """
    source = Path(os.path.abspath(source))
    names = source.stem if source.is_file() else source.name, Path(os.path.abspath(otherwise)).name
    allowed = [name for name in names if name.lower() not in ("", Path.home().name.lower())] or ["scene"]
    return next((name for name in allowed if name.lower() not in _NAMES_THAT_SAY_NOTHING), allowed[-1])


def config_path(run: Path) -> Path:
    """Find the config.yml that a user means by a run's folder or by that file."""
    path = run / "config.yml" if os.path.isdir(run) else run
    if os.path.isfile(path) and path.suffix.lower() in (".yml", ".yaml"):
        return path
    inside = [*run.glob("*/config.yml"), *run.glob("*/*/config.yml")] if os.path.isdir(run) else []
    example = max(inside, key=os.path.getmtime).parent if inside else "outputs/SCENE/fsnerf-splat/TIMESTAMP"
    fault = f"{path} is not a run, which is what training leaves" if os.path.exists(path) else f"there is no {path}"
    raise FsnerfError(f"{fault}. Give a run's folder, such as {example}, or its config.yml.")


def capture_places(folder: Path, stored: Path, way_from_run: str | None) -> list[Path]:
    """List where the capture of the run in `folder` may be, without repeats. What moved with the run comes first."""
    # Either kind of slash may occur, since the run may have been trained on Windows.
    places = [] if way_from_run is None else [folder / PureWindowsPath(way_from_run).as_posix()]
    places += [folder.parent / "capture"] * (folder.parent / "make.json").exists() + [stored]
    distinct: dict[str, Path] = {}
    for place in places:
        distinct.setdefault(os.path.realpath(os.path.abspath(place)), Path(os.path.abspath(place)))
    return list(distinct.values())
