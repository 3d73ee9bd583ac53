"""The folder that `fsnerf make` fills, and the record in it that lets the command carry on without mixing inputs."""

import hashlib
import itertools
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from fsnerf_plugin.capture.images import PHOTO_SUFFIXES, list_photos
from fsnerf_plugin.console import kept_warnings, say
from fsnerf_plugin.disk import check_writable, sweep, written_whole
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import check_destination, lacks_checksum, set_aside
from fsnerf_plugin.export.privacy import without_folders
from fsnerf_plugin.prepare.capture import check_source, prepare_capture
from fsnerf_plugin.prepare.destination import first_file_in
from fsnerf_plugin.prepare.folder import all_subfolders, list_originals
from fsnerf_plugin.results import Made

if TYPE_CHECKING:
    from fsnerf_plugin.runs.opening import OpenedRun

# The page comes first, since it is what people wait for.
FILES = ("index.html", "scene.spz", "turntable.mp4", "report.html")
_RECORD, _LOCK = "make.json", ".lock"
# A scene with more photos is built in this folder, and the mark in it says that it is ready to take over.
_ADDING, _READY = ".adding", "ready"
_PARTS = ("capture", "run")
Flags = dict[str, Any]


class Workspace:
    def __init__(self, out: Path, source: Path, look: Flags) -> None:
        from fsnerf_plugin.capture.layouts.detect import holds_poses

        self.out, self.source, self._look, self._is_posed = out, source, look, holds_poses(source)
        self.capture = source if self._is_posed else out / "capture"
        self._record: dict[str, Any] = {"input": [], "flags": {}, "warnings": {}, "files": {}}
        self._record |= {"placed": [], "left_out": {}, "seconds": {}}
        self._earlier: Path | None = None
        self._adding: tuple[Flags, Flags, list[str]] | None = None

    @classmethod
    @contextmanager
    def claimed(cls, out: Path, source: Path, preparing: Flags, training: Flags, look: Flags) -> Iterator["Workspace"]:
        """Take the folder for this input. The three sets of flags shape the capture, the run and the files."""
        if not os.path.exists(source):
            raise FsnerfError(f"{source} does not exist. Give a folder of photos, a video or a capture.")
        check_writable(out, "Give another OUT.")
        try:
            workspace = cls(out, source, look)
            if not workspace._is_posed:
                check_source(source, preparing["num_frames"])
            out.mkdir(parents=True, exist_ok=True)
            with FileLock(out / _LOCK, timeout=0):
                workspace._claim(preparing, training)
                yield workspace
        except Timeout:
            raise FsnerfError(f"another `fsnerf make` is at work in {out}. Wait for it, or give another OUT.") from None
        except OSError as error:
            raise FsnerfError(f"{error}. Put that right, and run the same command to carry on.") from error

    @contextmanager
    def building(self) -> Iterator["Workspace"]:
        """Yield where to prepare and train. If photos were added, that is a folder which takes over at the end."""
        if self._adding is None:
            yield self
            return
        (preparing, training, digests), site = self._adding, self.out / _ADDING
        with suppress(OSError, ValueError, KeyError, TypeError):
            begun = json.loads((site / _RECORD).read_bytes())
            if (begun["input"], begun["flags"]) != (digests, preparing | training):
                say(f"what was begun with other photos or flags is now in {site.rename(self._unused('unfinished'))}")
        say(f"adding {len(digests) - len(self._record['input'])} to the scene's input. It stays as it is until then")
        with self.claimed(site, self.source, preparing, training, self._look) as workspace:
            workspace._earlier = self.out
            yield workspace
        self._hand_on_edits(site / "run")
        with written_whole(site / _READY) as unfinished:
            unfinished.write_text(self._unused("earlier").name)
        self._take_over()
        self._read_record()

    def _unused(self, name: str) -> Path:
        paths = (self.out / f"{name}-{number}" for number in itertools.count(1))
        return next(path for path in paths if not os.path.lexists(path))

    def _hand_on_edits(self, new_run: Path) -> None:
        """The new capture has the old one's coordinates, so the old run's map from those places the edits."""
        from fsnerf_plugin.runs.edits import read_edits, write_edits
        from fsnerf_plugin.runs.opening import OpenedRun

        if (edits := read_edits(self.out / "run")).steps:
            if edits.from_capture is None:
                edits = edits.for_world(OpenedRun(self.out / "run").from_capture().numpy())
            write_edits(new_run, edits)

    def _take_over(self) -> None:
        """Move a finished larger scene into place. After a crash at any point, doing this again completes it."""
        site = self.out / _ADDING
        if not (site / _READY).is_file():
            return
        earlier = self.out / Path((site / _READY).read_text()).name
        for part in (part for part in _PARTS if (site / part).exists()):
            if os.path.lexists(self.out / part):
                earlier.mkdir(exist_ok=True)
                (self.out / part).rename(earlier / part)
            (site / part).rename(self.out / part)
        if (site / _RECORD).exists():
            (site / _RECORD).replace(self.out / _RECORD)
        sweep(site)
        (site / _LOCK).unlink(missing_ok=True)
        for foreign in sorted(set(site.iterdir()) - {site / _READY}):
            earlier.mkdir(exist_ok=True)
            foreign.rename(earlier / foreign.name)
        (site / _READY).unlink()
        site.rmdir()
        say(f"the earlier capture and run are in {earlier}, which nothing needs")

    def prepare(self, num_frames: int | None) -> None:
        if self._is_posed or (self.capture / "transforms.json").exists():
            return
        if foreign := first_file_in(self.capture):
            raise FsnerfError(f"{foreign} is not from `fsnerf make`. Move it away: photos belong in {self.source}.")
        earlier = self._earlier and self._earlier / "capture"
        prepared = prepare_capture(self.source, self.capture, num_frames=num_frames, needs_most=True, earlier=earlier)
        self._record |= {"placed": list(prepared.placed), "left_out": prepared.left_out}

    def train(self, name: str) -> "OpenedRun":
        """Train on every photo, unless flags choose some. A run that has begun keeps its flags, which are the same."""
        from fsnerf_plugin.ns.callers import flag_names
        from fsnerf_plugin.training.embedded import train_or_open

        keywords: Flags = {"experiment_name": name}
        flags, words = self._record["flags"], self._record["flags"]["flags"] or []
        if not self._checkpoints():
            other_parser = any(word.endswith("-data") and word not in ("--data", "fsnerf-data") for word in words)
            on_all = None if other_parser or flag_names(words) & {"num_views", "train_photos"} else True
            keywords |= {
                "quality": flags["quality"],
                "max_num_iterations": flags["steps"],
                "up": flags["up"],
                "train_on_all": on_all,
            }
        opened = train_or_open(None, self.capture, self.out / "run", keywords, words, resume=True)
        self._record["placed"] = self._record["placed"] or opened.as_trained.photo_names
        return opened

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Keep the stage's time and its warnings. A later call may be the one to write the report."""
        started, record = time.monotonic(), self._record
        with kept_warnings() as heard:
            try:
                yield
            finally:
                # The folders go now, since the input may have moved by the time of the report.
                texts = (
                    without_folders(text, [self.source, self.out]) for text in record["warnings"].get(name, []) + heard
                )
                record["warnings"][name] = list(dict.fromkeys(texts))
                record["seconds"][name] = round(record["seconds"].get(name, 0) + time.monotonic() - started, 2)
                self._save()

    def warnings(self) -> tuple[str, ...]:
        return tuple(warning for stage in self._record["warnings"].values() for warning in stage)

    def made(self) -> Made:
        return Made(tuple(self._record["placed"]), self._record["left_out"], self._record["seconds"])

    def outdated_files(self) -> Iterator[Path]:
        """Yield each file that is not of this run and these flags. It counts as written once the next is asked for."""
        wanted = self._wanted()
        for file in self._outdated():
            self._record["files"].pop(file.name, None)
            self._save()
            set_aside(file)
            yield file
            self._record["files"][file.name] = wanted
        self._save()

    def _outdated(self) -> list[Path]:
        """List them, and refuse now if one has been edited. One that cannot tell will be set aside."""
        wanted, files = self._wanted(), self._record["files"]
        outdated = [self.out / name for name in FILES if files.get(name) != wanted or not (self.out / name).exists()]
        for file in outdated:
            if not (file.is_file() and lacks_checksum(file)):
                check_destination(file, cure="Move it away to have it made anew, or give another OUT.")
        return outdated

    def _wanted(self) -> Flags:
        """Describe the files. It holds no time, since a copy of the folder has other times."""
        wanted = self._look | {"checkpoints": [[path.name, _digest([path])] for path in self._checkpoints()]}
        # Imported here because it brings SciPy, which --help should not wait for.
        from fsnerf_plugin.runs.edits import read_edits

        steps = read_edits(self.out / "run").steps
        return wanted | ({"edits": hashlib.sha256(repr(steps).encode()).hexdigest()} if steps else {})

    def _checkpoints(self) -> list[Path]:
        return sorted((self.out / "run").glob("*/step-*.ckpt"))

    def _claim(self, preparing: Flags, training: Flags) -> None:
        self._take_over()
        self._read_record()
        if self._is_posed and preparing["num_frames"] is not None:
            raise FsnerfError(f"--num-frames is for a video, and {self.source} is a capture. Leave it out.")
        record, fingerprint, link = self._record, _digests(self._input_files()), self.out / "capture"
        trained = bool(self._checkpoints())
        prepared = not link.is_symlink() and (link / "transforms.json").exists()
        if prepared and not self._is_posed and set() < set(record["input"]) < set(fingerprint):
            self._adding, record["files"] = (preparing, training, fingerprint), {}
            self._outdated()
            return
        if (trained or prepared) and set(record["input"]) != set(fingerprint):
            raise FsnerfError(
                f"{self.out} holds a scene made from other input than {self.source} is now. Photos may be added, but "
                "not changed or removed. Give another OUT."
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
        record |= {} if kept else {"placed": [], "left_out": {}, "seconds": {}}
        self._outdated()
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
            stored = self._migrated(json.loads(path.read_bytes() if path.is_file() else b""))
            kinds, self._record = [*map(type, self._record.values())], {key: stored[key] for key in self._record}
            if [*map(type, self._record.values())] != kinds or {*map(type, stored["warnings"].values())} - {list}:
                raise TypeError("a part is of another kind")
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise FsnerfError(f"{path} is damaged, or is not from `fsnerf make`. Give another OUT.") from error

    def _migrated(self, stored: Any) -> Any:
        """Convert a record from format 2's time, with one digest for all input, and checkpoints known by their time."""
        if "seconds" in stored:
            return stored
        times, now = [path.stat().st_mtime_ns for path in self._checkpoints()], self._wanted()["checkpoints"]
        # The .spz of that time is upside down, and its report names the user's folders.
        kept = stored["files"].keys() - {"scene.spz", "report.html"}
        files = {name: stored["files"][name] for name in kept if stored["files"][name]["checkpoints"] == times}
        files = {name: flags | {"checkpoints": now} for name, flags in files.items()}
        return stored | {
            "input": self._input_of_format_2(stored["input"]),
            "files": files,
            "placed": [],
            "left_out": {},
            "seconds": {},
        }

    def _input_of_format_2(self, digest: str | None) -> list[str]:
        """Find the files with this digest: all that were taken for photos then, or those in the capture."""
        now = then = self._input_files()
        if self.source.is_dir() and not self._is_posed:
            nested = all_subfolders(self.source, self.capture)
            suffixes = (*PHOTO_SUFFIXES, ".heic", ".heif")
            then = list_photos(self.source, suffixes) or [path for one in nested for path in list_photos(one, suffixes)]
        if _digest(then) == digest:
            return _digests(now)
        stems = {path.stem for path in self.capture.glob("images/*")}
        placed = [path for path in then if path.stem in stems]
        return _digests(placed) if _digest(placed) == digest else []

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


def _digests(paths: list[Path]) -> list[str]:
    return sorted({_digest([path]) for path in paths})


def _digest(paths: list[Path]) -> str:
    """Hash the contents, so that what was moved or copied is still the same."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()
