"""The folder that `fsnerf make` fills, and the record in it that lets the command carry on without mixing inputs."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fsnerf_plugin.console import kept_warnings
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import check_destination, written_whole
from fsnerf_plugin.prepare.folder import list_originals

# The page comes first, since it is what people wait for.
FILES = ("index.html", "scene.spz", "turntable.mp4", "report.html")
_RECORD = "make.json"
_NAMES_THAT_SAY_NOTHING = ("", "images", "photos", "pictures", "input", "frames", "video", "capture", "transforms")

Flags = dict[str, Any]


def scene_name(source: Path, out: Path) -> str:
    source = Path(os.path.abspath(source))
    name = source.stem if source.is_file() else source.name
    return Path(os.path.abspath(out)).name if name.lower() in _NAMES_THAT_SAY_NOTHING else name


class Workspace:
    def __init__(self, out: Path, source: Path) -> None:
        from fsnerf_plugin.capture.layouts.detect import holds_poses

        self.out, self.source, self._is_posed = out, source, holds_poses(source)
        self.capture = source if self._is_posed else out / "capture"
        self._record: dict[str, Any] = {"input": None, "flags": {}, "warnings": {}, "files": {}}

    @classmethod
    @contextmanager
    def claimed(cls, out: Path, source: Path, preparing: Flags, training: Flags) -> Iterator["Workspace"]:
        """`preparing` and `training` are the flags that shape the capture and the run."""
        if not os.path.exists(source):
            raise FsnerfError(f"{source} does not exist. Give a folder of photos, a video or a capture.")
        for name in FILES:
            check_destination(out / name)
        try:
            workspace = cls(out, source)
            out.mkdir(parents=True, exist_ok=True)
            with FileLock(out / ".lock", timeout=0):
                workspace._claim(preparing, training)
                yield workspace
        except Timeout:
            raise FsnerfError(f"another `fsnerf make` is at work in {out}. Wait for it, or give another OUT.") from None
        except OSError as error:
            raise FsnerfError(f"{error}. Put that right, and run the same command to carry on.") from error

    def has_capture(self) -> bool:
        return self._is_posed or (self.capture / "transforms.json").exists()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Keeps the stage's warnings for the report, which a later call may be the one to write."""
        with kept_warnings() as heard:
            try:
                yield
            finally:
                self._record["warnings"][name] = list(dict.fromkeys([*self._record["warnings"].get(name, []), *heard]))
                self._save()

    def warnings(self) -> tuple[str, ...]:
        return tuple(warning for stage in self._record["warnings"].values() for warning in stage)

    def outdated_files(self, **flags: Any) -> Iterator[Path]:
        """Each file that is not of this run and these flags. It counts as written once the next is asked for."""
        wanted = flags | {"checkpoints": [path.stat().st_mtime_ns for path in self._checkpoints()]}
        for name in FILES:
            if self._record["files"].pop(name, None) != wanted or not (self.out / name).exists():
                self._save()
                yield self.out / name
            self._record["files"][name] = wanted
        self._save()

    def _checkpoints(self) -> list[Path]:
        return sorted((self.out / "run").glob("*/step-*.ckpt"))

    def _claim(self, preparing: Flags, training: Flags) -> None:
        self._read_record()
        if self._is_posed and preparing["num_frames"] is not None:
            raise FsnerfError(f"--num-frames is for a video, and {self.source} is a capture. Leave it out.")
        record, fingerprint, link = self._record, self._fingerprint(), self.out / "capture"
        trained = bool(self._checkpoints())
        prepared = not link.is_symlink() and (link / "transforms.json").exists()
        if (trained or prepared) and record["input"] != fingerprint:
            raise FsnerfError(
                f"{self.out} holds a scene made from other input than {self.source} is now. Give another OUT."
            )
        for flags, is_done, cure in (
            (preparing, prepared, "give another OUT"),
            (training, trained, f"remove {self.out / 'run'} to train anew"),
        ):
            for name, value in flags.items():
                if is_done and (before := record["flags"].get(name)) != value:
                    flag = f"--{name.replace('_', '-')}"
                    given = f"without {flag}" if before is None else f"with {flag} {before}"
                    raise FsnerfError(f"{self.out} was begun {given}. Do the same to carry on, or {cure}.")
        kept = [stage for stage, is_done in (("capture", prepared), ("run", trained)) if is_done]
        warnings = {stage: record["warnings"].get(stage, []) for stage in kept}
        record |= {"input": fingerprint, "flags": preparing | training, "warnings": warnings}
        self._save()
        if link.is_symlink():
            link.unlink()
        if self._is_posed:
            # The run does not depend on it, and not every disk has links.
            with suppress(OSError):
                link.symlink_to((self.source if self.source.is_dir() else self.source.parent).resolve())

    def _read_record(self) -> None:
        path = self.out / _RECORD
        if self.source.resolve().is_relative_to(self.out.resolve() / "capture"):
            raise FsnerfError(f"{self.source} is in the place of the capture that {self.out} gets. Give another OUT.")
        if not path.exists():
            if taken := [name for name in ("capture", "run", *FILES) if os.path.lexists(self.out / name)]:
                raise FsnerfError(f"{self.out / taken[0]} exists, and is not from `fsnerf make`. Give another OUT.")
            return
        try:
            stored = json.loads(path.read_bytes())
            self._record = {key: stored[key] for key in self._record}
            tables = [self._record[key] for key in ("flags", "warnings", "files")]
            if any(type(table) is not dict for table in tables) or {*map(type, stored["warnings"].values())} - {list}:
                raise TypeError("a part is of another kind")
        except (ValueError, TypeError, KeyError) as error:
            raise FsnerfError(f"{path} is damaged, or is not from `fsnerf make`. Give another OUT.") from error

    def _fingerprint(self) -> str:
        """Of the contents, so that input which was moved or copied is still the same."""
        digest = hashlib.sha256()
        for path in self._input_files():
            with path.open("rb") as file:
                while block := file.read(2**20):
                    digest.update(block)
        return digest.hexdigest()

    def _input_files(self) -> list[Path]:
        from fsnerf_plugin.capture.layouts.detect import read_capture

        if self._is_posed:
            capture = read_capture(self.source)
            masks = [shot.mask.path for shot in capture.views if shot.mask]
            return [capture.pose_file, *(shot.path for shot in capture.views), *masks]
        return list_originals(self.source, self.capture) if self.source.is_dir() else [self.source]

    def _save(self) -> None:
        with written_whole(self.out / _RECORD) as unfinished:
            unfinished.write_text(json.dumps(self._record, indent=2), encoding="utf-8")
