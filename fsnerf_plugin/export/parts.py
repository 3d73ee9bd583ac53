"""The part of a run that its edits, --box and --subject leave: as something to draw, and as a surface."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from fsnerf_plugin.console import warn
from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.showing import Showing
from fsnerf_plugin.runs.edits import EDITS, Edits
from fsnerf_plugin.runs.opening import OpenedRun
from fsnerf_plugin.runs.scene import Scene
from fsnerf_plugin.scene.box import Box
from fsnerf_plugin.scene.cameras import to_pose
from fsnerf_plugin.scene.convex import Pyramid, inside
from fsnerf_plugin.scene.drawable import Drawable

if TYPE_CHECKING:
    from fsnerf_plugin.geometry.records import View
    from fsnerf_plugin.surface.subject import Subject, Surface

Found = TypeVar("Found")
AnySurface = TypeVar("AnySurface", bound="Surface")


class NothingLeftError(FsnerfError):
    pass


@dataclass(frozen=True, eq=False)
class Part:
    """The subject is found before anything is erased, since holes would only mislead the search."""

    run: OpenedRun
    edits: Edits
    wants_subject: bool = False
    box: tuple[float, ...] | None = None

    @cached_property
    def scene(self) -> Scene:
        """Levelled and at its true size, but whole."""
        return self.run.scene_with(self.edits)

    @property
    def is_subject(self) -> bool:
        return self.wants_subject or self.edits.kept is not None

    @cached_property
    def _boxes(self) -> list[Box]:
        """The one given for this export comes first."""
        given = [] if self.box is None else [Box.from_viewer(self.box)]
        boxes = given + ([self.edits.crop.box()] if self.edits.crop else [])
        return [Box(self.scene.turn @ box.centre, box.sides, self.scene.turn @ box.axes) for box in boxes]

    @cached_property
    def _erased(self) -> list[Pyramid]:
        turn = self.scene.turn
        return [Pyramid(turn @ one.eye, one.corners @ turn.T, one.endless) for one in self.edits.erased]

    def showing(self) -> Showing:
        drawable = self._cut_out() if self.is_subject else self.scene.drawable
        for index, box in enumerate(self._boxes):
            as_in_viewer = index == 0 and self.box is not None and not self.is_subject
            drawable = drawable.within(box) if as_in_viewer else drawable.trimmed(box)
        drawable = reduce(lambda whole, region: whole.without(region.planes()), self._erased, drawable)
        if not self.is_subject and not self._boxes:
            showing = Showing(replace(self.scene, drawable=drawable))
        else:
            showing = Showing(self.scene, drawable, self._extent(drawable))
        if drawable.splats is not None and len(drawable.splats.means) == 0:
            raise self._nothing_left()
        return showing

    def surface(self, needs_photos: bool) -> "Surface":
        # This comes first, so that a subject that was found from renders never gets a texture.
        views = self._views(needs_photos)
        from fsnerf_plugin.surface.subject import scene_surface

        if self.is_subject:
            return self._carved(self._subject(views))
        return self._carved(scene_surface(self.scene.drawable, views, next(iter(self._boxes), None)))

    def _extent(self, drawable: Drawable) -> Float[np.ndarray, "n 3"] | None:
        """Find the points to frame. A box that the photos were taken in, such as a room, keeps their framing."""
        if self.is_subject:
            vertices = self._subject().mesh.vertices
            if not (left := self._is_left(vertices)).any():
                raise self._nothing_left()
            return vertices[left]
        positions = np.array([to_pose(camera.viewmat)[:, 3].numpy() for camera in self.scene.cameras])
        if all((box.beyond(positions) < 0).mean() > 0.5 for box in self._boxes):
            return None
        return self._boxes[0].corners() if drawable.splats is None else drawable.splats.means.numpy()

    def _is_left(self, points: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, " n"]:
        tests = [box.beyond(points) < 0 for box in self._boxes[1:]]
        tests += [~inside(region.planes(), points) for region in self._erased]
        return reduce(np.logical_and, tests, np.ones(len(points), bool))

    def _carved(self, surface: AnySurface) -> AnySurface:
        """Cut out of a surface what is erased. It has been found within the first box already."""
        from fsnerf_plugin.export.carving import carved

        mesh = surface.mesh
        if (left := self._is_left(mesh.vertices)).all():
            return surface
        mesh = (
            carved(mesh, self._boxes[1:], self._erased)
            if self.is_subject
            else mesh.with_faces(left[mesh.faces].all(axis=1))
        )
        if len(mesh.faces) == 0:
            raise self._nothing_left()
        return replace(surface, mesh=mesh.without_specks())

    def _nothing_left(self) -> NothingLeftError:
        if self.box is not None:
            return NothingLeftError("nothing of the scene lies inside --box. Check it against the viewer's crop.")
        cure = f"Undo one in `fsnerf view`, or move {self.run.folder / EDITS} away."
        return NothingLeftError(f"the edits leave nothing of the scene. {cure}")

    def _remembered(self, name: str, find: Callable[[], Found]) -> Found:
        """Keep the last result for as long as what the subject depends on stays the same."""
        key = self.box or self.edits.crop, self.edits.kept, self.edits.up
        if name not in self.run.findings or self.run.findings[name][0] != key:
            self.run.findings[name] = key, find()
        return self.run.findings[name][1]

    def _subject(self, views: "list[View] | None" = None) -> "Subject":
        def find() -> "Subject":
            photos = views or self._views(needs_photos=False)
            from fsnerf_plugin.surface.subject import find_subject

            chosen = None if self.edits.kept is None else self.scene.turn @ self.edits.kept
            return find_subject(self.scene.drawable, photos, next(iter(self._boxes), None), chosen)

        return self._remembered("subject", find)

    def _cut_out(self) -> Drawable:
        subject, drawable = self._subject(), self.scene.drawable
        from fsnerf_plugin.surface.cutout import cut_out

        # A NeRF is drawn over the subject's mesh, which would show through where the NeRF is erased.
        if drawable.splats is None and (carved := self._carved(subject)) is not subject:
            return cut_out(drawable, carved)
        return self._remembered("cut-out", lambda: cut_out(drawable, subject))

    def _views(self, needs_photos: bool) -> "list[View]":
        """Read the photos that give a surface its shape. Unless a texture needs them, renders can stand in."""
        # The modules of `surface` are imported only from here on: Open3D needs libraries that not every system has.
        try:
            importlib.import_module("open3d")
        except (ImportError, OSError) as error:
            raise FsnerfError(
                f"meshes and --subject need Open3D, which does not load ({error}). `fsnerf doctor` prints the line "
                "that installs its libraries."
            ) from error
        from fsnerf_plugin.surface.observations import spread_photos

        try:
            return spread_photos(self.scene, self.run.photos.train_dataset)
        except FsnerfError as error:
            if needs_photos:
                raise
            warn(f"the shape is found from renders, which is less exact, since the photos cannot be used: {error}")
            return spread_photos(self.scene, None)
