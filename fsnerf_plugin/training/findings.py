"""Tells the user what was corrected in the capture, and shows what was left out of each photo."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from fsnerf_plugin.capture.dataset import PhotoDataset
from fsnerf_plugin.console import say
from fsnerf_plugin.disk import written_whole

_PICTURE_SIDE = 640
_TINT = (255, 50, 140)


def report_findings(dataset: PhotoDataset, folder: Path) -> None:
    if findings := _findings(dataset):
        say("; ".join(findings))
    for index in dataset.corrections.moved:
        # Numbered, since photos from different folders can have one name.
        path = folder / "left-out" / f"{index + 1:03}-{dataset.image_filenames[index].stem[:100]}.jpg"
        path.parent.mkdir(exist_ok=True)
        with written_whole(path) as unfinished:
            _tinted(dataset, index).save(unfinished, "JPEG", quality=88)
    if dataset.corrections.moved:
        say(f"the pictures in {folder / 'left-out'} show in pink what was left out")


def _findings(dataset: PhotoDataset) -> list[str]:
    found, findings = dataset.corrections, []
    if found.poses is not None:
        turns = found.poses[:, :, :3] @ dataset.given_cameras.camera_to_worlds[:, :, :3].mT
        degrees = np.degrees(Rotation.from_matrix(turns.numpy()).magnitude())
        findings.append(f"corrected the poses by {degrees.mean():.2f} degrees ({degrees.max():.2f} at most)")
    if found.zoom != 1:
        findings.append(f"corrected the focal length by {found.zoom - 1:+.1%}")
    if bent := len(found.sweeps):
        findings.append(f"straightened {bent} photo{'s' * (bent > 1)} that a rolling shutter had bent")
    if blurred := len(found.kernels):
        findings.append(f"{blurred} photo{' is' if blurred == 1 else 's are'} blurred")
    if moved := len(found.moved):
        findings.append(f"something moved in {moved} photo{'s' * (moved > 1)}")
    return findings


def _tinted(dataset: PhotoDataset, index: int) -> Image.Image:
    picture = Image.fromarray(dataset.photo(index).rgb.numpy())
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    strength = 128 * dataset.corrections.left_out(index, picture.size).astype(np.uint8)
    picture.paste(_TINT, mask=Image.fromarray(strength))
    return picture
