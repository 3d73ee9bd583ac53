"""fsnerf from Python. docs/python.md has examples.

Nothing is printed unless `verbose` is true, and a fault that the caller can cure raises `ApiError`. Importing this
module is quick: torch is loaded by the first call that needs it.
"""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from nerfstudio.utils.rich_utils import CONSOLE

from fsnerf_plugin.console import kept_warnings, muted, progress, say, warn
from fsnerf_plugin.errors import ApiError, FsnerfError, explaining_system_faults
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.prepare.capture import Prepared, prepare_capture
from fsnerf_plugin.workspace import Workspace, scene_name

if TYPE_CHECKING:
    from jaxtyping import Float
    from nerfstudio.cameras.cameras import Cameras
    from numpy import ndarray

    from fsnerf_plugin.export.files import Exported
    from fsnerf_plugin.export.run import FinishedRun
    from fsnerf_plugin.training.comparison import Scores

__all__ = ["ApiError", "Run", "make", "open_run", "prepare", "train"]

AnyPath = str | PathLike[str]
Method = Literal["fsnerf-splat", "fsnerf"]
Quality = Literal["draft", "standard", "best"]
Up = Literal["+x", "-x", "+y", "-y", "+z", "-z"]


@dataclass(frozen=True, repr=False)
class Run:
    """A trained scene, as `train`, `make` and `open_run` return it."""

    _finished: FinishedRun
    warnings: tuple[str, ...]
    """Those of the call that returned this run."""
    verbose: bool

    def __repr__(self) -> str:
        return f"<{self._finished.model.method_name} run in {self.folder}>"

    @property
    def folder(self) -> Path:
        return self._finished.folder

    @property
    def cameras(self) -> dict[Path, Cameras]:
        """The camera of each training photo, in the run's world."""
        from fsnerf_plugin.training.comparison import training_camera

        photos = self._finished.pipeline.datamanager.train_dataset.image_filenames
        return {photo: copy.deepcopy(training_camera(self._finished.pipeline, i)) for i, photo in enumerate(photos)}

    @property
    def held_out_cameras(self) -> dict[Path, Cameras]:
        """The same for the photos that are kept for scoring."""
        from fsnerf_plugin.training.comparison import scored_photos

        dataset, held_out = scored_photos(self._finished.pipeline)
        photos = dataset.image_filenames if held_out else []
        return {photo: copy.deepcopy(dataset.cameras[index : index + 1]) for index, photo in enumerate(photos)}

    def render(self, camera: Cameras, output: str = "rgb") -> Float[ndarray, "height width channels"]:
        """What one camera sees. `output` is rgb, from 0 to 1, or depth, accumulation, coverage or a NeRF's normals."""
        with _calling(self.verbose):
            if camera.size != 1:
                raise FsnerfError(f"render takes one camera, and was given {camera.size}. Call it for each.")
            model = self._finished.model
            outputs = model.get_outputs_for_camera(camera.reshape((1,)).to(model.device))
            _require("output", output, tuple(outputs))
            return outputs[output].cpu().numpy()

    def score(self) -> Scores:
        """PSNR and SSIM of each held-out photo, as in ns-eval, or of each training photo if none was held out."""
        from fsnerf_plugin.training.comparison import Scores, compare, scored_photos

        with _calling(self.verbose):
            pipeline = self._finished.pipeline
            dataset, held_out = scored_photos(pipeline)
            return Scores(tuple(compare(pipeline, dataset, index).score for index in range(len(dataset))), held_out)

    def export(
        self,
        file: AnyPath,
        *,
        subject: bool = False,
        box: Sequence[float] | None = None,
        frame: Literal["upright", "capture"] = "upright",
        faces: int = ExportOptions.faces,
        size: float | None = None,
        title: str | None = None,
        max_megabytes: float = ExportOptions.max_megabytes,
        seconds: float = ExportOptions.seconds,
    ) -> Exported:
        """Write the format that the suffix names. The keywords are the flags of `fsnerf export`."""
        box = None if box is None else tuple(box)
        options = ExportOptions(subject, box, frame, faces, size, title, max_megabytes, seconds)
        with _calling(self.verbose):
            from fsnerf_plugin.export.files import export

            exported = export(self._finished, Path(file).expanduser(), options, progress)
            for warning in exported.warnings:
                warn(warning)
            say(f"wrote {exported.file}: {exported.contents}, {exported.file.stat().st_size / 1e6:.2f} MB")
            return exported

    def report(self, file: AnyPath) -> None:
        """Write a page with the cameras from above, photos beside renders, and where to take the next photos."""
        with _calling(self.verbose):
            from fsnerf_plugin.export.report import write_report

            write_report(self._finished, Path(file).expanduser(), self.warnings)
            say(f"wrote {file}")


def prepare(
    source: AnyPath, out: AnyPath, *, num_frames: int | None = None, overwrite: bool = False, verbose: bool = False
) -> Prepared:
    """Find the cameras of a folder of photos or of a video, and write a capture to the folder `out`."""
    with _calling(verbose):
        source, out = Path(source).expanduser(), Path(out).expanduser()
        return prepare_capture(source, out, num_frames=num_frames, overwrite=overwrite)


def train(
    capture: AnyPath,
    out: AnyPath,
    *,
    method: Method = "fsnerf-splat",
    quality: Quality = "standard",
    steps: int | None = None,
    num_views: int | None = None,
    train_on_all: bool = False,
    up: Up | None = None,
    name: str | None = None,
    resume: bool = False,
    verbose: bool = False,
) -> Run:
    """Train as ns-train does, without its viewer, and leave the run in the folder `out`.

    `num_views`, `train_on_all` and `up` are the flags of fsnerf-data, and `name` is the scene's. Ctrl-C saves a
    checkpoint. With `resume`, a run that is in `out` already is carried on, or just opened if it is finished. It must
    be of this capture and method, and it keeps the arguments that it had: only `steps` and `name` may change.
    """
    with _calling(verbose) as heard:
        from fsnerf_plugin import methods
        from fsnerf_plugin.export.config_file import read_config
        from fsnerf_plugin.training.checkpoints import saved_steps
        from fsnerf_plugin.training.embedded import check_same_run, train_embedded

        _check_choices(method, quality, steps, up)
        capture, out = Path(capture).expanduser(), Path(out).expanduser()
        config = copy.deepcopy((methods.fsnerf if method == "fsnerf" else methods.fsnerf_splat).config)
        config.folder, config.experiment_name = out, name or scene_name(capture, out)
        config.quality, config.max_num_iterations, config.pipeline.datamanager.data = quality, steps, capture
        parser = config.pipeline.datamanager.dataparser
        parser.num_views, parser.train_on_all, parser.up = num_views, train_on_all, up
        if saved := saved_steps(config.get_checkpoint_dir()):
            if not resume:
                raise FsnerfError(f"{out} already holds a run. Give another folder, or resume=True to carry it on.")
            config.load_dir = out
        # Reading it also keeps another program's config.yml from being replaced.
        earlier = read_config(out / "config.yml") if (out / "config.yml").exists() else None
        if saved and earlier:
            check_same_run(config, earlier)
            config.experiment_name, steps = name or earlier.experiment_name, steps or earlier.max_num_iterations
        if not saved or saved[-1] + 1 < (steps or math.inf):
            train_embedded(config)
        finished = _opened(out, capture)
        return Run(replace(finished, name=name or finished.name), tuple(heard), verbose)


def open_run(path: AnyPath, *, verbose: bool = False) -> Run:
    """`path` is a run's folder or its config.yml. No code that the run's files name is run."""
    with _calling(verbose) as heard:
        return Run(_opened(Path(path).expanduser()), tuple(heard), verbose)


def make(
    source: AnyPath,
    out: AnyPath,
    *,
    quality: Quality = "standard",
    steps: int | None = None,
    num_frames: int | None = None,
    up: Up | None = None,
    title: str | None = None,
    subject: bool = False,
    verbose: bool = False,
) -> Run:
    """From photos, a video or a capture to index.html, scene.spz, turntable.mp4 and report.html in the folder `out`.

    Called again, it does only what is left to do.
    """
    source, out = Path(source).expanduser(), Path(out).expanduser()
    with _calling(verbose):
        _check_choices("fsnerf-splat", quality, steps, up)
        training = {"quality": quality, "steps": steps, "up": up}
        with Workspace.claimed(out, source, {"num_frames": num_frames}, training) as workspace:
            say("step 1 of 3: finding the cameras")
            with workspace.stage("capture"):
                if not workspace.has_capture():
                    prepare(source, workspace.capture, num_frames=num_frames, overwrite=True, verbose=verbose)
            say("step 2 of 3: training. After Ctrl-C, the same command carries on")
            name = title or scene_name(source, out)
            with workspace.stage("run"):
                options: dict[str, Any] = training | {"train_on_all": True, "resume": True, "verbose": verbose}
                run = train(workspace.capture, out / "run", name=name, **options)
            say("step 3 of 3: writing the files")
            for file in workspace.outdated_files(title=name, subject=subject):
                if file.name == "report.html":
                    replace(run, warnings=workspace.warnings()).report(file)
                else:
                    with workspace.stage("files"):
                        run.export(file, subject=subject)
            return replace(run, warnings=workspace.warnings())


def _opened(path: Path, capture: Path | None = None) -> FinishedRun:
    import torch

    from fsnerf_plugin.export import run

    # An empty NeRF draws its weights.
    with torch.random.fork_rng(devices=[]):
        return run.open_run(path, capture)


def _check_choices(method: str, quality: str, steps: int | None, up: str | None) -> None:
    if steps is not None and steps < 1:
        raise FsnerfError(f"--steps is {steps}. Give 1 or more.")
    _require("method", method, get_args(Method))
    _require("quality", quality, get_args(Quality))
    _require("up", up or "+z", get_args(Up))


def _require(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise FsnerfError(f"{name} is {value!r}. Give one of {', '.join(choices)}.")


@contextmanager
def _calling(verbose: bool) -> Iterator[list[str]]:
    """Yields the warnings so far. nerfstudio's own lines are never shown, since they are about its commands."""
    silence = muted() if verbose else muted("notes", "warnings", "progress")
    was_quiet, CONSOLE.quiet = CONSOLE.quiet, True
    try:
        with silence, kept_warnings() as heard, warnings.catch_warnings(), explaining_system_faults():
            # They are about nerfstudio's use of torch, which a user can do nothing about.
            warnings.simplefilter("ignore", FutureWarning)
            yield heard
    except FsnerfError as error:
        raise ApiError(str(error)) from None
    finally:
        CONSOLE.quiet = was_quiet
