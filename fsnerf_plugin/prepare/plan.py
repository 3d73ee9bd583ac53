"""The cameras and points as seen from above: where photos are missing, and a picture of it all."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray
from PIL import Image, ImageDraw

from fsnerf_plugin.kinds import Kind, kind_of
from fsnerf_plugin.terminal import as_text

_SIDE, _MARGIN = 640, 50
_PAPER, _INK, _GAP = (250, 250, 248), (20, 90, 200), (215, 50, 40)
# Stereo finds little between views that are farther apart than this.
_WIDE_STEP_DEGREES = 45


@dataclass(frozen=True)
class Gap:
    first: int
    second: int
    degrees: float


@dataclass(frozen=True)
class Plan:
    names: list[str]
    poses: Float[ndarray, "photos 4 4"]
    """Camera to world, with OpenGL's axes."""
    points: Float[ndarray, "points 3"]
    colours: UInt8[ndarray, "points 3"]
    distance: float
    """The usual one from a camera to its points."""
    is_level: bool = False
    """Whether +z is known to be up."""

    @property
    def kind(self) -> Kind:
        ground = self._ground()
        upright = np.vstack([ground, np.cross(*ground)])
        return kind_of(self.poses[:, :3, 3] @ upright.T, -self.poses[:, :3, 2] @ upright.T, self.distance)

    def gaps(self) -> list[Gap]:
        """List the wide steps between cameras that are neighbours around the subject, the widest first.

        An arc that leaves half of the circle open was meant for one side, and that half is no gap.
        """
        towards = self.poses[:, :3, 3] - np.median(self.points, axis=0)
        aim = np.median((towards * self.poses[:, :3, 2]).sum(axis=1) / np.linalg.norm(towards, axis=1))
        if aim < 0.7 or self.kind in ("walk", "above"):
            return []  # The cameras look along a wall or out at a room, and not at one subject.
        x, y = self._ground() @ towards.T
        bearings = np.degrees(np.arctan2(y, x))
        order = bearings.argsort()
        steps = np.diff(bearings[order], append=bearings.min() + 360)
        ends = np.sort([order, np.roll(order, -1)], axis=0).T.tolist()
        found = [Gap(first, second, float(step)) for (first, second), step in zip(ends, steps)]
        return sorted((gap for gap in found if _WIDE_STEP_DEGREES < gap.degrees < 180), key=lambda gap: -gap.degrees)

    def draw(self, path: Path) -> None:
        ground = self._ground()
        cameras, points = self.poses[:, :3, 3] @ ground.T, self.points @ ground.T
        shown = np.vstack([cameras, np.percentile(points, [8, 92], axis=0)])
        middle, scale = (shown.min(axis=0) + shown.max(axis=0)) / 2, (_SIDE - 2 * _MARGIN) / np.ptp(shown, axis=0).max()
        cameras, points = ((places - middle) * [scale, -scale] + _SIDE / 2 for places in (cameras, points))

        image = Image.new("RGB", (_SIDE, _SIDE), _PAPER)
        pen = ImageDraw.Draw(image)
        for (x, y), colour in zip(points.clip(-2, _SIDE + 2), 0.8 * self.colours):
            pen.rectangle((x - 0.5, y - 0.5, x + 0.5, y + 0.5), tuple(colour.astype(int).tolist()))
        for gap in self.gaps():
            pen.line([*cameras[gap.first], *cameras[gap.second]], _GAP, 2)
        labelled = np.zeros((0, 2))
        for name, place, ahead in zip(self.names, cameras, -self.poses[:, :3, 2] @ ground.T * [1, -1]):
            ahead = 16 * ahead / max(np.linalg.norm(ahead), 0.3)
            across = 0.5 * ahead[::-1] * [1, -1]
            pen.polygon([*place, *(place + ahead + across), *(place + ahead - across)], outline=_INK, width=2)
            label, beside = as_text(Path(name).stem), place - [0, np.copysign(10, ahead[1])]
            if (np.abs(labelled - beside) > [pen.textlength(label) + 8, 14]).any(axis=1).all():
                pen.text(tuple(beside), label, _INK, anchor="mm")
                labelled = np.vstack([labelled, beside])
        pen.text((8, 8), "Cameras and points from above. A red line marks a gap that needs a photo.", (90, 90, 90))
        image.save(path)

    def _ground(self) -> Float[ndarray, "2 3"]:
        """Return two level axes. Cameras stay at about one height and are held about level, so up is across both."""
        if self.is_level:
            return np.eye(3)[:2]
        places = self.poses[:, :3, 3] - self.poses[:, :3, 3].mean(axis=0)
        level = np.vstack(
            [
                places / np.sqrt(np.square(places).sum(axis=1).mean()),
                0.5 * self.poses[:, :3, :3:2].transpose(0, 2, 1).reshape(-1, 3),
            ]
        )
        up = np.linalg.svd(level, full_matrices=False)[2][-1]
        up *= np.copysign(1, up @ (self.poses[:, :3, 1] + self.poses[:, :3, 2]).sum(axis=0))
        # The first camera looks up the picture.
        right = np.cross(up, self.poses[0, :3, 2] - 0.01 * self.poses[0, :3, 1])
        right /= np.linalg.norm(right)
        return np.stack([right, np.cross(up, right)])
