"""What can be known to be wrong with a capture before minutes are spent training on it."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.capture.features import LONG_SIDE, Matches, detect, match, neighbour_pairs, triangulate
from fsnerf_plugin.capture.lens import Lens
from fsnerf_plugin.capture.photos import Photo, read_photo
from fsnerf_plugin.capture.records import FLIP_Y_AND_Z, Pose, rigid_pose, some_of
from fsnerf_plugin.capture.world import common_focus, frustum_points, sees
from fsnerf_plugin.console import progress, say, warn
from fsnerf_plugin.errors import FsnerfError

Matched = dict[tuple[int, int], Matches]

_MOVE = "Step sideways between photos, by about a tenth of the distance to the subject, and keep it in view."
_FLIP = "In transforms.json, negate the second and third columns of each matrix."
# A repeated pattern, such as wallpaper, gives a few dozen matches that are consistent and wrong.
_MIN_MATCHES_TO_WARN = 100
_MIN_INLIER_RATIO = 0.4
_MIN_PARALLAX_IN_PIXELS = 0.75
_MAX_VIEWS_TO_COMPARE = 40


def check_capture(train: PhotoDataset, held_out: PhotoDataset) -> None:
    """Read every photo, refuse a capture from which no depth can be had, and warn if photos and poses disagree."""
    if len(train) < 2:
        only = f"only {train.image_filenames[0]}" if len(train) else "no photo"
        raise FsnerfError(f"there is {only} to train on, and depth takes at least two photos. {_MOVE}")
    _read_photos(train, held_out)
    _report_blank_pixels(train)
    matrices = train.cameras.camera_to_worlds.double().numpy()
    poses = [rigid_pose(matrix, f"the camera of {path}") for matrix, path in zip(matrices, train.image_filenames)]
    names = some_of([path.name for path in train.image_filenames])
    if np.ptp(matrices[:, :, 3], axis=0).max() <= 1e-6 * np.abs(matrices[:, :, 3]).max():
        raise FsnerfError(f"{names} were all taken from one spot, so there is no baseline to give depth. {_MOVE}")
    features = cache(lambda index: detect(train.photo(index), train.sources[index]))
    matched = {(i, j): match(features(i), features(j)) for i, j in neighbour_pairs(poses)}
    matched = {pair: matches for pair, matches in matched.items() if len(matches)}
    flipped, lenses = [_flipped(pose) for pose in poses], [source.ideal for source in train.sources]
    disagreement = "the photos disagree with their poses, so the result will be poor."
    if _inlier_ratio(matched, poses) >= _MIN_INLIER_RATIO:
        # Small photos are enlarged to find features, and the error in where they lie is enlarged with them.
        enlarged_by = max(1, LONG_SIDE / max(max(source.lens.size) for source in train.sources))
        if _parallax(matched, poses) < _MIN_PARALLAX_IN_PIXELS * enlarged_by:
            warn(f"{names} show next to no parallax: with so short a baseline, depth will be a guess. {_MOVE}")
    elif _inlier_ratio(matched, flipped) >= 2 * _MIN_INLIER_RATIO:
        warn(
            f"{disagreement} They agree once the cameras' y and z axes are flipped: OpenCV's and OpenGL's axes are "
            f"mixed up. {_FLIP}"
        )
    elif sum(map(len, matched.values())) >= _MIN_MATCHES_TO_WARN:
        warn(
            f"{disagreement} Check that each pose belongs to its photo, that the focal length is right, and that "
            "matrices go from camera to world; or pose the photos again with `fsnerf prepare`."
        )
    elif not _any_overlap(poses, lenses):
        raise FsnerfError(
            f"by their poses, the views of {names} do not overlap, so nothing gives depth. Train on more photos, or on "
            "neighbouring ones. If they do show the same things, the poses may have OpenCV's axes instead of OpenGL's."
        )
    elif common_focus(np.stack(flipped), lenses) is not None:
        # Views far apart share too few features to judge by, but people aim at a subject.
        warn(
            f"by their poses, {names} all look away from one point. If they were taken around a subject, OpenCV's and "
            f"OpenGL's axes are mixed up. {_FLIP}"
        )


def _read_photos(train: PhotoDataset, held_out: PhotoDataset) -> None:
    training_files = set(train.image_filenames)
    others = [source for source in held_out.sources if source.path not in training_files]
    for index in progress(range(len(train) + len(others)), "reading photos"):
        if index < len(train):
            train.photo(index)
        elif _is_blank(read_photo(source := others[index - len(train)])):
            warn(f"the held-out photo {source.path} is wholly masked out or transparent, so its score means nothing")
    blank = [path.name for index, path in enumerate(train.image_filenames) if _is_blank(train.photo(index))]
    cure = "A mask is white where the photo is to be used."
    if len(train) - len(blank) < 2:
        raise FsnerfError(
            f"fewer than two photos have anything left: {some_of(blank)} masked out or transparent. {cure}"
        )
    if blank:
        warn(f"nothing is left of {some_of(blank)}: wholly masked out or transparent. {cure}")


def _report_blank_pixels(train: PhotoDataset) -> None:
    """Say what was made of blank pixels, since photos do not say what they mean."""
    photos, reading = [train.photo(index) for index in range(len(train))], train.sources[0].reading
    if reading.black_rim_is_unknown:
        say("the photos have a black rim, as undistorting leaves, which is left out")
    elif any(photo.alpha is not None for photo in photos):
        say("transparent pixels are taken as empty space. To leave them out, give fsnerf-data --transparency unknown")
    elif any(photo.mask is not None and source.mask is None for source, photo in zip(train.sources, photos)):
        say("transparent pixels are left out. If the photos are cut-outs, give fsnerf-data --transparency empty")


def _is_blank(photo: Photo) -> bool:
    return any(part is not None and not part.any() for part in (photo.mask, photo.alpha))


def _inlier_ratio(matched: Matched, poses: Sequence[Pose]) -> float:
    inliers = sum(triangulate(matches, poses[i], poses[j]).agrees.sum() for (i, j), matches in matched.items())
    return inliers / max(sum(map(len, matched.values())), 1)


def _parallax(matched: Matched, poses: Sequence[Pose]) -> float:
    """Return the parallax of near things in the best pair, in pixels."""
    parallaxes = [triangulate(matches, poses[i], poses[j]).parallax for (i, j), matches in matched.items()]
    return max(float(np.percentile(parallax, 80)) for parallax in parallaxes)


def _flipped(pose: Pose) -> Pose:
    return pose * np.array([*FLIP_Y_AND_Z, 1])


def _any_overlap(poses: Sequence[Pose], lenses: Sequence[Lens]) -> bool:
    for i in range(0, len(poses), len(poses) // _MAX_VIEWS_TO_COMPARE + 1):
        baselines = np.linalg.norm(np.stack(poses)[:, :, 3] - poses[i][:, 3], axis=1)
        for j in np.argsort(baselines)[:_MAX_VIEWS_TO_COMPARE]:
            points = frustum_points(poses[i], lenses[i], baselines[j] * np.geomspace(0.1, 100, 24))
            if baselines[j] > 0 and sees(poses[j], lenses[j], points).any():
                return True
    return False
