"""A run's subject as splats or as a picture, without its surroundings."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.ndimage import binary_erosion, gaussian_filter
from scipy.spatial.transform import Rotation

from fsnerf_plugin.console import progress
from fsnerf_plugin.nerf.volume import Volume
from fsnerf_plugin.ops.contracts import Pinhole, Splats
from fsnerf_plugin.scene.cameras import pixel_rays
from fsnerf_plugin.scene.drawable import Drawable, Render, usual_depth
from fsnerf_plugin.splat.cloud import SplatCloud
from fsnerf_plugin.splat.gaussians import SH_C0
from fsnerf_plugin.surface.ground import heights_above
from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.observations import pinhole_of
from fsnerf_plugin.surface.painter import Painter
from fsnerf_plugin.surface.region import share_of_photos
from fsnerf_plugin.surface.subject import Subject

# In cells of the subject's solid: how far outside it a Gaussian may reach, and how far inside it the lining lies.
REACH, LINING_DEPTH = 2.0, 1.0
_LINING_SIGMAS = (0.6, 0.6, 0.1)
# Of a colour channel, from 0 to 1: the lining goes where it makes the photos this much worse.
MOST_ADDED_ERROR = 0.03
# A Gaussian goes if more than this share of it lies outside the outlines. On a plain backdrop it would be fur.
MOST_SPILL = 0.04
# In pixels: a disc that shows in less than this is hardly judged.
_LEAST_WEIGHT = 0.18
# In cells: the NeRF is drawn from this far before the subject's mesh to this far behind it.
_NERF_MARGIN = 10


def cut_out(drawable: Drawable, subject: Subject) -> Drawable:
    if isinstance(drawable, SplatCloud):
        return _lined(drawable, subject)
    assert isinstance(drawable, Volume)
    colors = Painter(subject.mesh, subject.observations).colors(subject.mesh.vertices)
    return _NearMesh(**vars(drawable), mesh=subject.mesh, colors=colors, margin=_NERF_MARGIN * subject.solid.grid.cell)


def _lined(cloud: SplatCloud, subject: Subject) -> SplatCloud:
    """Put the subject's own Gaussians over an opaque lining.

    Training leaves a surface partly transparent wherever what lies behind it can supply the colour, and puts nothing
    where no photo looked. Once the surroundings are gone, both would be holes.
    """
    own = replace(cloud, splats=cloud.splats.rows(torch.from_numpy(_belong(cloud.splats, subject))))
    own = replace(own, splats=own.splats.rows(_spill(own, subject) < MOST_SPILL))
    lining = _lining(subject, cloud.splats.sh_rest.shape[1])
    added = _added_errors(own, replace(cloud, splats=_joined(own.splats, lining)), subject)[len(own.splats.means) :]
    return replace(cloud, splats=_joined(own.splats, lining.rows(added < MOST_ADDED_ERROR)))


def _belong(splats: Splats, subject: Subject) -> Bool[ndarray, " n"]:
    region, cell, means = subject.region, subject.solid.grid.cell, splats.means.numpy()
    axes = Rotation.from_quat(splats.quats.roll(-1, dims=1).numpy()).as_matrix() * splats.scales.numpy()[:, None]
    # Its centre, and the ends of its axes, where it has all but faded.
    probes = means + 2.5 * np.concatenate(
        [np.zeros((1, *means.shape)), *(sign * axes.transpose(2, 0, 1) for sign in (1, -1))]
    )
    kept = np.isfinite(subject.solid.distances(means))
    kept[kept] = (subject.solid.distances(probes[:, kept].reshape(-1, 3)) <= REACH * cell).reshape(7, -1).all(axis=0)
    if region.ground is not None:
        kept &= heights_above(region.ground, means) > REACH * cell
    kept[kept] = share_of_photos(means[kept], subject.observations, of_those_in_view=True) > 0.9
    return kept


def _spill(cloud: SplatCloud, subject: Subject) -> Float[torch.Tensor, " n"]:
    """Return the share of what each Gaussian draws that falls where the photos show no subject."""
    spilled, weights = torch.zeros(2, len(cloud.splats.means))
    for one in subject.observations:
        if one.clear is not None:
            camera = pinhole_of(one.photo)
            spilled += cloud.blend_weights(camera, torch.from_numpy(binary_erosion(one.clear)).float())
            weights += cloud.blend_weights(camera)
    return spilled / (weights + _LEAST_WEIGHT)


def _lining(subject: Subject, bases: int) -> Splats:
    """Put a disc under each vertex, in the colour that the photos give the vertex."""
    mesh, cell = subject.mesh, subject.solid.grid.cell
    (x, y, z), count = (mesh.normals * np.where(mesh.normals[:, 2:] < 0, -1, 1)).T, len(mesh.vertices)
    columns = (
        mesh.vertices - LINING_DEPTH * cell * mesh.normals,
        np.column_stack([1 + z, -y, x, np.zeros(count)]),
        np.tile(cell * np.array(_LINING_SIGMAS), (count, 1)),
        np.full(count, 0.98),
        (Painter(mesh, subject.observations).colors(mesh.vertices) - 0.5) / SH_C0,
        np.zeros((count, bases, 3)),
    )
    return Splats(*(torch.from_numpy(column).float() for column in columns))


def _joined(first: Splats, second: Splats) -> Splats:
    return Splats(*map(torch.cat, zip(first, second)))


def _added_errors(own: SplatCloud, lined: SplatCloud, subject: Subject) -> Float[torch.Tensor, " n"]:
    """Measure how much the lining adds to the error of the pixels that each Gaussian shows in. A hole is all wrong."""
    errors, weights = torch.zeros(2, len(lined.splats.means))
    for one in progress(subject.observations, "lining the subject"):
        camera, photo = pinhole_of(one.drawn.view), torch.from_numpy(one.drawn.view.rgb) / 255
        without, with_it = (cloud.draw(camera, torch.zeros(3)) for cloud in (own, lined))
        before = (without.rgb - without.accumulation * photo).abs().mean(dim=2) + 1 - without.accumulation[..., 0]
        errors += lined.blend_weights(camera, (with_it.rgb - photo).abs().mean(dim=2) - before)
        weights += lined.blend_weights(camera)
    return errors / (weights + _LEAST_WEIGHT)


@dataclass(frozen=True, eq=False, kw_only=True)
class _NearMesh(Volume):
    """Draws a NeRF only near the subject's mesh, over that mesh in the photos' colours."""

    mesh: Mesh
    colors: Float[ndarray, "vertices 3"]
    margin: float

    def draw(self, camera: Pinhole, background: Float[torch.Tensor, "3"], stretches: None = None) -> Render:  # type: ignore[override]
        origin, rays = pixel_rays(camera)
        hits = self.mesh.cast(origin.numpy(), torch.nn.functional.normalize(rays, dim=-1).numpy())
        hit, behind = self.mesh.interpolated(self.colors, hits)
        distances, reach = np.where(hit, hits["t_hit"], 1), self.margin * hit
        near_mesh = torch.from_numpy(np.stack([(distances - reach).clip(min=1e-3), distances + reach])).float()
        render = super().draw(camera, torch.zeros(3), near_mesh)
        rgb = np.tile(background.numpy(), (*hit.shape, 1))
        rgb[hit] = render.rgb.numpy()[hit] + (1 - render.accumulation.numpy()[hit]) * behind
        # One ray a pixel gives a jagged outline.
        opacity = gaussian_filter(hit.astype(np.float32), 0.7)
        on_outline = np.abs(opacity - 0.5) < 0.45
        rgb[on_outline] = gaussian_filter(rgb, (0.7, 0.7, 0))[on_outline]
        return Render(torch.from_numpy(rgb.clip(0, 1)), render.z, torch.from_numpy(opacity)[..., None])

    def clicked_depth(self, camera: Pinhole, near: float) -> float:
        """It is opaque at the mesh, with no haze before that."""
        render = self.draw(camera, torch.zeros(3))
        return usual_depth(
            torch.where((render.accumulation > 0.5) & (render.z < 0.99 * self.far), render.z, torch.inf)[..., 0]
        )
