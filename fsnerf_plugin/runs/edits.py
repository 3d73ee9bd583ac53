"""A run's edits.json: the steps by which its scene was cropped, erased, levelled and given its size."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from scipy.spatial.transform import Rotation

from fsnerf_plugin.disk import written_whole
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.convex import Pyramid

EDITS = "edits.json"
MOST_STEPS = 1000
_MOST_BYTES = 4_000_000
_TINY = 1e-9

Number = Annotated[float, Field(ge=-1e12, le=1e12)]
Length = Annotated[float, Field(ge=_TINY, le=1e12)]
Point = tuple[Number, Number, Number]
Row = tuple[Number, Number, Number, Number]
# A rotation with a scale, and a shift.
Similarity = Float[ndarray, "3 4"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class CropBox(_Record):
    """The numbers of the viewer's crop."""

    center: Point
    scale: tuple[Length, Length, Length]
    rotation: Point = (0, 0, 0)

    @classmethod
    def of(cls, numbers: Any) -> "CropBox":
        return cls(center=numbers[:3], scale=numbers[3:6], rotation=numbers[6:] or (0, 0, 0))

    def box(self) -> Box:
        return Box.from_viewer([*self.center, *self.scale, *self.rotation])

    def moved(self, by: Similarity) -> "CropBox":
        size = np.linalg.norm(by[:, 0])
        angles = Rotation.from_matrix(by[:, :3] / size @ self.box().axes).as_euler("xyz")
        return CropBox(center=_moved(self.center, by), scale=size * np.array(self.scale), rotation=angles)


class Crop(_Record):
    kind: Literal["crop"] = "crop"
    box: CropBox | None

    def moved(self, by: Similarity) -> "Crop":
        return Crop(box=self.box and self.box.moved(by))


class Erase(_Record):
    kind: Literal["erase"] = "erase"
    eye: Point
    corners: tuple[Point, Point, Point, Point]
    endless: bool

    @model_validator(mode="after")
    def _has_volume(self) -> "Erase":
        edges = np.subtract(self.corners, self.eye)
        if not all(np.linalg.det(np.delete(edges, corner, axis=0)) for corner in range(4)):
            raise ValueError("the rectangle has no area")
        return self

    def pyramid(self) -> Pyramid:
        return Pyramid(np.array(self.eye), np.array(self.corners), self.endless)

    def moved(self, by: Similarity) -> "Erase":
        corners: Any = [_moved(corner, by) for corner in self.corners]
        return Erase(eye=_moved(self.eye, by), corners=corners, endless=self.endless)


class Keep(_Record):
    kind: Literal["keep"] = "keep"
    point: Point | None

    def moved(self, by: Similarity) -> "Keep":
        return Keep(point=self.point and _moved(self.point, by))


class Level(_Record):
    kind: Literal["level"] = "level"
    up: Point

    @model_validator(mode="after")
    def _has_direction(self) -> "Level":
        if np.linalg.norm(self.up) < _TINY:
            raise ValueError("up has no direction")
        return self

    def moved(self, by: Similarity) -> "Level":
        return Level(up=by[:, :3] @ self.up / np.linalg.norm(by[:, 0]))


class Scale(_Record):
    kind: Literal["scale"] = "scale"
    a: Point
    b: Point
    millimetres: Length

    @model_validator(mode="after")
    def _has_length(self) -> "Scale":
        if np.linalg.norm(np.subtract(self.a, self.b)) < 1e-6:
            raise ValueError("the two points are the same")
        return self

    def moved(self, by: Similarity) -> "Scale":
        return Scale(a=_moved(self.a, by), b=_moved(self.b, by), millimetres=self.millimetres)


Step = Crop | Erase | Keep | Level | Scale
AnyStep = TypeVar("AnyStep", bound=Step)


class Edits(_Record):
    """Erasures add up. Of each other kind of step, the last one holds."""

    version: Literal[1] = 1
    from_capture: tuple[Row, Row, Row] | None = None
    """The map from the capture to the world that the steps are in. By it, another run of that capture can take them."""
    steps: Annotated[tuple[Annotated[Step, Field(discriminator="kind")], ...], Field(max_length=MOST_STEPS)]

    def with_steps(self, *steps: Step) -> "Edits":
        return Edits(from_capture=self.from_capture, steps=steps)

    def without(self, *kinds: type) -> "Edits":
        return self.with_steps(*(step for step in self.steps if not isinstance(step, kinds)))

    def last(self, kind: type[AnyStep]) -> AnyStep | None:
        return next((step for step in reversed(self.steps) if isinstance(step, kind)), None)

    @property
    def crop(self) -> CropBox | None:
        return step.box if (step := self.last(Crop)) else None

    @property
    def erased(self) -> list[Pyramid]:
        return [step.pyramid() for step in self.steps if isinstance(step, Erase)]

    @property
    def kept(self) -> Point | None:
        return step.point if (step := self.last(Keep)) else None

    @property
    def up(self) -> Point | None:
        return step.up if (step := self.last(Level)) else None

    @property
    def millimetres_per_unit(self) -> float | None:
        step = self.last(Scale)
        return step.millimetres / float(np.linalg.norm(np.subtract(step.a, step.b))) if step else None

    def moved(self, by: Similarity) -> "Edits":
        return Edits(steps=tuple(step.moved(by) for step in self.steps))

    def for_world(self, from_capture: Similarity | None) -> "Edits":
        """Move the steps into the world of a run with this map. Where either map is unknown, they are in it already."""
        if from_capture is None:
            return self
        rows: Any = from_capture.tolist()
        if self.from_capture is None or np.array_equal(self.from_capture, from_capture):
            return Edits(from_capture=rows, steps=self.steps)
        by = from_capture @ np.linalg.inv(np.vstack([self.from_capture, [0, 0, 0, 1]]))
        if not np.allclose(by[:, :3].T @ by[:, :3] / np.cbrt(np.linalg.det(by[:, :3])) ** 2, np.eye(3), atol=1e-2):
            raise ValueError("from_capture is of another capture")
        return Edits(from_capture=rows, steps=self.moved(by).steps)


def read_edits(folder: Path, from_capture: Similarity | None = None) -> Edits:
    """Read the edits of the run in `folder`, which may have none, for the world that `from_capture` leads to."""
    path = folder / EDITS
    try:
        if not path.exists():
            return Edits(steps=()).for_world(from_capture)
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is no file of at most {_MOST_BYTES // 10**6} MB")
        return Edits.model_validate(json.loads(path.read_bytes())).for_world(from_capture)
    except (ValueError, OSError, RecursionError) as error:
        raise FsnerfError(
            f"{path} is damaged, or is from a newer fsnerf ({fault_in(error)}). Correct it, or move it away to go on "
            "without its edits."
        ) from error


def write_edits(folder: Path, edits: Edits) -> None:
    """Write one step to a line."""
    start = json.dumps(edits.model_dump(exclude={"steps"})).removesuffix("}")
    steps = ",".join(f"\n  {json.dumps(step.model_dump())}" for step in edits.steps)
    with written_whole(in_folder(folder, EDITS)) as unfinished:
        unfinished.write_text(f'{start}, "steps": [{steps}\n]}}\n', encoding="utf-8")


def in_folder(folder: Path, name: str) -> Path:
    """Give the path of a file in a run's folder. That run may be someone else's, with links that lead anywhere."""
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise FsnerfError(f"{folder / name} leads out of the run's folder by a link. Remove the link.")
    return folder / name


def fault_in(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")]))


def _moved(point: Point, by: Similarity) -> Any:
    return by @ [*point, 1]
