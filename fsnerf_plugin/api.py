"""fsnerf from Python. docs/python.md has examples.

Nothing is printed unless `verbose` is true, `on_event` gets what would be, and a fault that the caller can cure raises
`ApiError`. Importing this module is quick: torch and nerfstudio are loaded by the first call that needs them.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fsnerf_plugin.arguments import checked
from fsnerf_plugin.console import heard_by, hearing, kept_warnings, say, terminal
from fsnerf_plugin.errors import MOST_STEPS, ApiError, FsnerfError, explaining_system_faults, require_range
from fsnerf_plugin.events import Event, Listener, NoteEvent, ProgressEvent, WarningEvent
from fsnerf_plugin.export.options import ExportOptions, Frame, check_box
from fsnerf_plugin.prepare.capture import prepare_capture
from fsnerf_plugin.results import Exported, Made, Prepared, Scores
from fsnerf_plugin.runs.places import scene_name
from fsnerf_plugin.workspace import Workspace

if TYPE_CHECKING:
    from jaxtyping import Float
    from nerfstudio.cameras.cameras import Cameras
    from numpy import ndarray

    from fsnerf_plugin.runs.edits import Step
    from fsnerf_plugin.runs.opening import OpenedRun

__all__ = [
    "ApiError",
    "Event",
    "NoteEvent",
    "ProgressEvent",
    "Run",
    "WarningEvent",
    "make",
    "open_run",
    "prepare",
    "train",
]

AnyPath = str | Path
Flags = list[Any] | tuple[Any, ...]
Method = Literal["fsnerf-splat", "fsnerf"]
Point = tuple[float, float, float]
Quality = Literal["draft", "standard", "best"]
Up = Literal["+x", "-x", "+y", "-y", "+z", "-z"]


@dataclass(frozen=True, repr=False)
class Run:
    """A trained scene, as `train`, `make` and `open_run` return it."""

    _opened: "OpenedRun"
    warnings: tuple[str, ...]
    """Those of the call that returned this run."""
    _listeners: tuple[Listener, ...]
    made: Made | None = None
    """What `make` did, if this run comes from it."""

    def __repr__(self) -> str:
        return f"<{self._opened.record['method']} run in {self.folder}>"

    @property
    def folder(self) -> Path:
        return self._opened.folder

    @property
    def cameras(self) -> "dict[Path, Cameras]":
        """The camera of each training photo, in the run's world, with the pose that training refined."""
        from fsnerf_plugin.scene.cameras import to_pose

        cameras = self._cameras_of(held_out=False)
        for camera, trained in zip(cameras.values(), self._opened.as_trained.cameras):
            camera.camera_to_worlds = to_pose(trained.viewmat)[None]
        return cameras

    @property
    def held_out_cameras(self) -> "dict[Path, Cameras]":
        """The same for the photos that are kept for scoring."""
        return self._cameras_of(held_out=True)

    def _cameras_of(self, held_out: bool) -> "dict[Path, Cameras]":
        with _calling(self._listeners):
            photos = self._opened.photos
        dataset = photos.eval_dataset if held_out else photos.train_dataset
        paths = [] if held_out and photos.scores_training_photos() else dataset.image_filenames
        return {path: copy.deepcopy(dataset.cameras[index : index + 1]) for index, path in enumerate(paths)}

    def render(self, camera: "Cameras", output: str = "rgb") -> "Float[ndarray, 'height width channels']":
        """Draw one camera's view. `output` is rgb or rgba, from 0 to 1, depth, accumulation, coverage or normals."""
        with _calling(self._listeners):
            camera, model = _one_camera(camera, "render"), self._opened.model
            if output not in (names := (*model.output_names, "rgba")):
                raise FsnerfError(f"output is {output!r}. Give one of {', '.join(names)}.")
            outputs = model.get_outputs_for_camera(camera.to(model.device))
            return (model.get_rgba_image(outputs) if output == "rgba" else outputs[output]).cpu().numpy()

    def score(self) -> Scores:
        """Score each held-out photo as ns-eval does, or each training photo if none was held out."""
        from fsnerf_plugin.runs.comparison import compare

        with _calling(self._listeners):
            scene, (dataset, held_out) = self._opened.as_trained, self._opened.photos.scored_photos()
            return Scores.of((compare(scene, dataset, i, held_out).score for i in range(len(dataset))), held_out)

    @checked
    def point_at(self, camera: "Cameras", x: float, y: float) -> "Float[ndarray, '3']":
        """Find the surface under the pixel in column `x` and row `y`, as the edits leave it, in the run's world."""
        import numpy as np

        from fsnerf_plugin import editing
        from fsnerf_plugin.runs.picking import surface_point

        with _calling(self._listeners):
            eye, (direction,) = _rays(_one_camera(camera, "point_at"), [(x + 0.5, y + 0.5)])
            return np.array(surface_point(editing.shown(self._opened), eye, direction))

    @checked
    def set_scale(self, a: Point, b: Point, millimetres: float) -> None:
        """Store the true distance between two points, which gives the run and its exports their size."""
        from fsnerf_plugin.runs.edits import Scale

        self._edit(lambda: Scale(a=a, b=b, millimetres=millimetres))

    @checked
    def distance(self, a: Point, b: Point) -> float:
        """Measure between two points, in millimetres."""
        with _calling(self._listeners):
            if (scale := self._opened.scene.millimetres_per_unit) is None:
                raise FsnerfError("this run has no scale yet. Call set_scale with two points whose distance you know.")
            return scale * math.dist(a, b)

    @checked
    def crop(self, box: tuple[float, ...] | None) -> None:
        """Keep only what is in a box, which is given as for `export`. It replaces an earlier one, and None lifts it."""
        from fsnerf_plugin.runs.edits import Crop, CropBox

        with _calling(self._listeners):
            check_box(box)
        self._edit(lambda: Crop(box=None if box is None else CropBox.of(box)))

    @checked
    def erase(self, camera: "Cameras", x0: float, y0: float, x1: float, y1: float, *, floating: bool = False) -> None:
        """Erase all that a rectangle of the camera's picture covers, or only what floats before its surroundings."""
        from fsnerf_plugin import editing
        from fsnerf_plugin.runs.picking import erasure

        with _calling(self._listeners):
            eye, edges = _rays(_one_camera(camera, "erase"), [(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
        self._edit(lambda: erasure(editing.shown(self._opened), eye, edges, floating))

    @checked
    def keep(self, point: Point | None) -> None:
        """Keep only the object that this point is on, cut out as a subject is. None brings the rest back."""
        from fsnerf_plugin.runs.edits import Keep

        self._edit(lambda: Keep(point=point))

    @checked
    def level(self, camera: "Cameras", x: float, y: float) -> None:
        """Make the flat surface under this pixel horizontal."""
        from fsnerf_plugin import editing
        from fsnerf_plugin.runs.edits import Keep, Level
        from fsnerf_plugin.runs.picking import floor_up

        with _calling(self._listeners):
            eye, (direction,) = _rays(_one_camera(camera, "level"), [(x + 0.5, y + 0.5)])
        self._edit(lambda: Level(up=floor_up(editing.shown(self._opened, Keep), eye, direction)))

    def undo(self) -> None:
        """Take back the last edit, whenever it was made."""
        from fsnerf_plugin import editing

        with _calling(self._listeners):
            editing.undo(self._opened)

    def _edit(self, build: "Callable[[], Step]") -> None:
        from fsnerf_plugin import editing

        with _calling(self._listeners):
            editing.add_step(self._opened, build)

    @checked
    def export(
        self,
        file: AnyPath,
        *,
        subject: bool = False,
        box: tuple[float, ...] | None = None,
        frame: Frame = "upright",
        faces: int = ExportOptions.faces,
        size: float | None = None,
        title: str | None = None,
        max_megabytes: float = ExportOptions.max_megabytes,
        seconds: float = ExportOptions.seconds,
        turn: float = 0,
        tilt: float = 0,
        pixels: tuple[int, int] | None = None,
        background: str | None = None,
        plain: bool = False,
        overwrite: bool = False,
    ) -> Exported:
        """Write the format that the suffix names. The keywords are the flags of `fsnerf export`."""
        options = ExportOptions(
            subject,
            box,
            frame,
            faces,
            size,
            title,
            max_megabytes,
            seconds,
            turn,
            tilt,
            pixels,
            background,
            plain,
            overwrite,
        )
        with _calling(self._listeners):
            from fsnerf_plugin.export.files import export

            exported = export(self._opened, Path(file), options)
            say(f"wrote {exported.file}: {exported.contents}, {exported.bytes / 1e6:.2f} MB")
            return exported

    @checked
    def report(self, file: AnyPath, *, overwrite: bool = False) -> None:
        """Write a page with the cameras from above, photos beside renders, and where to take the next photos."""
        with _calling(self._listeners):
            from fsnerf_plugin.export.report import write_report

            write_report(self._opened, Path(file), self.warnings, overwrite)
            say(f"wrote {file}")


@checked
def prepare(
    source: AnyPath,
    out: AnyPath,
    *,
    num_frames: int | None = None,
    overwrite: bool = False,
    verbose: bool = False,
    on_event: Listener | None = None,
) -> Prepared:
    """Find the cameras of a folder of photos or of a video, and write a capture to the folder `out`."""
    with _calling(_listeners(verbose, on_event)):
        return prepare_capture(Path(source), Path(out), num_frames=num_frames, overwrite=overwrite)


@checked
def train(
    capture: AnyPath,
    out: AnyPath,
    *,
    method: Method | None = None,
    quality: Quality | None = None,
    steps: int | None = None,
    num_views: int | None = None,
    train_on_all: bool | None = None,
    up: Up | None = None,
    name: str | None = None,
    flags: Flags = (),
    resume: bool = False,
    verbose: bool = False,
    on_event: Listener | None = None,
) -> Run:
    """Train as ns-train does, without its viewer, and leave the run in the folder `out`.

    By default it trains fsnerf-splat at standard quality. `num_views`, `train_on_all` and `up` are the flags of
    fsnerf-data, `name` is the scene's, and `flags` are any words that ns-train takes after the method's name.
    Ctrl-C saves a checkpoint. With `resume`, a run that is in `out` already is carried on, or just opened if it is
    finished. It keeps the arguments that it had, and one that cannot be honoured any more is refused.
    """
    listeners = _listeners(verbose, on_event)
    with _calling(listeners) as heard:
        require_range("steps", steps, 1, MOST_STEPS)
        from fsnerf_plugin.training.embedded import train_or_open

        keywords = {"quality": quality, "max_num_iterations": steps, "experiment_name": name}
        keywords |= {"num_views": num_views, "train_on_all": train_on_all, "up": up}
        opened = train_or_open(method, Path(capture), Path(out), keywords, [*map(str, flags)], resume)
        return Run(opened, tuple(heard), listeners)


@checked
def open_run(path: AnyPath, *, verbose: bool = False, on_event: Listener | None = None) -> Run:
    """Open a run by its folder or its config.yml. No code that the run's files name is run."""
    listeners = _listeners(verbose, on_event)
    with _calling(listeners) as heard:
        from fsnerf_plugin.runs.opening import OpenedRun

        return Run(OpenedRun(Path(path)), tuple(heard), listeners)


@checked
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
    flags: Flags = (),
    verbose: bool = False,
    on_event: Listener | None = None,
) -> Run:
    """Turn photos, a video or a capture into index.html, scene.spz, turntable.mp4 and report.html in the folder `out`.

    Called again, it does only what is left to do. `flags` are as for `train`.
    """
    source, out, words, listeners = Path(source), Path(out), [*map(str, flags)], _listeners(verbose, on_event)
    with _calling(listeners):
        require_range("steps", steps, 1, MOST_STEPS)
        if words:
            from fsnerf_plugin.training.embedded import embedded_config

            # This refuses a mistake in them before the cameras are found.
            embedded_config("fsnerf-splat", source, out, {}, words)
        name, training = (
            title or scene_name(source, out),
            {"quality": quality, "steps": steps, "up": up, "flags": words or None},
        )
        look = {"title": name, "subject": subject}
        with Workspace.claimed(out, source, {"num_frames": num_frames}, training, look) as workspace:
            with workspace.building() as site:
                say("step 1 of 3: finding the cameras")
                with site.stage("capture"):
                    site.prepare(num_frames)
                say("step 2 of 3: training. After Ctrl-C, the same command carries on")
                with site.stage("run"):
                    opened = site.train(name)
            opened = opened if site is workspace else workspace.train(name)
            say("step 3 of 3: writing the files")
            for file in workspace.outdated_files():
                with workspace.stage("files"):
                    run = Run(opened, workspace.warnings(), hearing())
                    if file.name == "report.html":
                        run.report(file)
                    else:
                        run.export(file, subject=subject)
            return Run(opened, workspace.warnings(), listeners, workspace.made())


def _one_camera(camera: "Cameras", method: str) -> "Cameras":
    from nerfstudio.cameras.cameras import Cameras

    if not isinstance(camera, Cameras) or camera.size != 1:
        raise FsnerfError(f"{method} takes one camera, such as a value of `run.cameras`. Call it for each.")
    return camera.reshape((1,))


def _rays(
    camera: "Cameras", places: list[tuple[float, float]]
) -> "tuple[Float[ndarray, '3'], Float[ndarray, 'places 3']]":
    """Return where the camera is, and the direction of each place. The picture's top left corner is 0, 0."""
    import torch

    width, height = int(camera.width), int(camera.height)
    if not all(-1 <= x <= width + 1 and -1 <= y <= height + 1 for x, y in places):
        raise FsnerfError(f"the camera's picture is {width}x{height}. Give pixels within it.")
    # This is about nerfstudio's use of torch. The filter ends with the call.
    warnings.filterwarnings("ignore", "Using a non-tuple sequence")
    rays = camera.to("cpu").generate_rays(0, coords=torch.tensor(places, dtype=torch.float32).flip(1))
    return rays.origins[0].double().numpy(), rays.directions.double().numpy()


def _listeners(verbose: bool, on_event: Listener | None) -> tuple[Listener, ...]:
    return (terminal,) * verbose + (() if on_event is None else (on_event,))


@contextmanager
def _calling(listeners: Sequence[Listener]) -> Iterator[list[str]]:
    """Yield the warnings so far, and turn the plugin's errors into `ApiError`."""
    try:
        with heard_by(*listeners), kept_warnings() as heard, warnings.catch_warnings(), explaining_system_faults():
            # They are about nerfstudio's use of torch, which a user can do nothing about.
            warnings.simplefilter("ignore", FutureWarning)
            yield heard
    except FsnerfError as error:
        raise ApiError(str(error)) from None
