"""Picks the best evidence of shape that the training photos give."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from fsnerf_plugin.console import say, warn
from fsnerf_plugin.geometry.backdrop import fit_backdrop
from fsnerf_plugin.geometry.borders import border_points
from fsnerf_plugin.geometry.filling import filled
from fsnerf_plugin.geometry.free_space import find_free_space
from fsnerf_plugin.geometry.hull import has_outlines, visual_hull
from fsnerf_plugin.geometry.points import guessed_points, shipped_points, surface_points
from fsnerf_plugin.geometry.records import DepthMap, Geometry, Points, View
from fsnerf_plugin.geometry.stereo import Stereo, for_each, stereo_depth

Cloud = tuple[Float[ndarray, "n 3"], Float[ndarray, "n 3"]]

MIN_CONFIRMED_SHARE = 0.01
_MIN_LANDMARKS = 200


def estimate_geometry(
    views: Sequence[View],
    cloud: Cloud | None,
    find_landmarks: Callable[[], Float[ndarray, "n 3"]],
    start: Literal["photos", "random"] = "photos",
    even_exposure: bool = True,
    mend: Callable[[Stereo], Mapping[int, View]] | None = None,
) -> Geometry:
    """Find points to start from. `cloud` is the capture's own. Landmarks are sought only if depth has no bounds.

    `mend` is given stereo's depth, and returns better versions of some of the views.
    """
    rng, background = np.random.default_rng(0), _background(views)
    if start == "photos" and has_outlines(views) and (found := visual_hull(views, rng)):
        say(f"starting from the visual hull of the photos' outlines ({len(found[1]):,} points)")
        return Geometry(views, found[1], background, hull=found[0])
    shipped = Points() if cloud is None else shipped_points(*cloud, views)
    landmarks = shipped.positions
    if len(landmarks) < _MIN_LANDMARKS and any(view.depth_bounds is None for view in views):
        landmarks = np.concatenate([landmarks, find_landmarks()])
    if start == "random":
        return Geometry(views, guessed_points(views, landmarks, rng), background)
    maps, gains = stereo_depth(views, landmarks, even_exposure)
    confirmed = [own.positions()[own.confirmed] for own in maps.values()]
    share = sum(map(len, confirmed)) / max(sum(own.view.solid().sum() for own in maps.values()), 1)
    from_capture = f" and {len(shipped):,} of the capture's own" if len(shipped) else ""
    if share < MIN_CONFIRMED_SHARE:
        warn(
            f"stereo found no depth that two photos agree on, so training starts from points at random depths"
            f"{from_capture}. Photos with more overlap and texture give a better result."
        )
        guesses = guessed_points(views, landmarks, rng)
        return Geometry(views, Points.joined([guesses, shipped]), background, confirmed_share=share)
    if mend is not None:
        mended = mend(Stereo(maps, gains))
        views = [mended.get(index, view) for index, view in enumerate(views)]
        maps |= {index: _of_view(maps[index], views[index], gains[index]) for index in mended.keys() & maps.keys()}
    distance = np.median(np.concatenate([own.depths[own.confirmed] for own in maps.values()]))
    measured = np.concatenate(confirmed)[::3]
    free_space, backdrop = find_free_space(measured, distance, views), fit_backdrop(measured, views)
    maps = for_each(lambda index: filled(maps[index], backdrop, free_space), list(maps))
    surface = surface_points(maps, rng)
    say(f"starting from {len(surface):,} stereo points{from_capture}; other photos confirm {share:.0%} of the depth")
    borders = border_points(maps, views, surface)
    borders = borders[~free_space.holds(borders.positions)]
    return Geometry(
        views,
        Points.joined([surface, shipped]),
        background,
        borders,
        maps,
        free_space=free_space,
        confirmed_share=share,
        log_gains=gains if even_exposure else None,
    )


def _of_view(own: DepthMap, view: View, log_gains: Float[ndarray, "3"]) -> DepthMap:
    view = view.resized(own.view.size).divided_by(np.exp(log_gains))
    return DepthMap(view, own.depths, own.confirmed & view.solid())


def _background(views: Sequence[View]) -> Float[ndarray, "3"]:
    """Choose white behind cut-out objects, as is the custom, or else the mean colour, in which gaps show least."""
    if any(view.alpha is not None for view in views):
        return np.ones(3)
    colors = np.concatenate([view.rgb[view.solid()][::17] for view in views])
    return colors.mean(axis=0) / 255 if len(colors) else np.full(3, 0.5)
