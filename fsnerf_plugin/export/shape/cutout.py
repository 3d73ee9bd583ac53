"""A run's subject as splats or as a picture, without its surroundings."""

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from numpy import ndarray
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from fsnerf_plugin import ops
from fsnerf_plugin.export.selection import rows_of
from fsnerf_plugin.export.shape.ground import heights_above
from fsnerf_plugin.export.shape.mesh import Mesh
from fsnerf_plugin.export.shape.painter import Painter
from fsnerf_plugin.export.shape.region import share_of_photos
from fsnerf_plugin.export.shape.sightings import Track, pinhole_of
from fsnerf_plugin.export.shape.subject import Subject
from fsnerf_plugin.ops.contracts import Splats
from fsnerf_plugin.scene.cameras import pixel_rays, to_pinhole
from fsnerf_plugin.scene.model import SceneModel
from fsnerf_plugin.splat.gaussians import SH_C0

# In cells of the subject's solid: how far outside it a Gaussian may reach, and how far inside it the lining lies.
REACH, LINING_DEPTH = 2.0, 1.0
_LINING_SIGMAS = (0.6, 0.6, 0.1)
# Of a colour channel, from 0 to 1: the lining goes where it makes the photos this much worse.
MOST_HARM = 0.03
# In cells: the NeRF is drawn from this far before the subject's mesh to this far behind it.
_NERF_MARGIN = 10


def subject_splats(splats: Splats, subject: Subject, antialiased: bool, track: Track) -> Splats:
    """The subject's own Gaussians, over an opaque lining.

    Training leaves a surface partly transparent wherever what lies behind it can supply the colour, and puts nothing
    where no photo looked. Once the surroundings are gone, both would be holes.
    """
    own = rows_of(splats, torch.from_numpy(np.flatnonzero(_belong(splats, subject))))
    lining = _lining(subject, splats.sh_rest.shape[1])
    harm = _harm(own, lining, subject, antialiased, track)
    return _joined(own, rows_of(lining, (harm < MOST_HARM).nonzero()[:, 0]))


def _belong(splats: Splats, subject: Subject) -> Bool[ndarray, " n"]:
    region, cell, means = subject.region, subject.solid.grid.cell, splats.means.numpy()
    axes = Rotation.from_quat(splats.quats.roll(-1, dims=1).numpy()).as_matrix() * splats.scales.numpy()[:, None]
    # Its centre, and the ends of its axes, where it has all but faded.
    probes = means + 2.5 * np.concatenate(
        [np.zeros((1, *means.shape)), *(sign * axes.transpose(2, 0, 1) for sign in (1, -1))]
    )
    probes = probes.reshape(-1, 3)
    distances = subject.solid.distances(probes)
    # Leaves and other thin things may be missing from the solid.
    doubtful = (distances > REACH * cell) & np.isfinite(distances)
    distances[doubtful] = KDTree(region.points).query(probes[doubtful], distance_upper_bound=REACH * cell)[0]
    kept = (distances <= REACH * cell).reshape(7, -1).all(axis=0)
    if region.ground is not None:
        kept &= heights_above(region.ground, means) > REACH * cell
    kept[kept] = share_of_photos(means[kept], subject.sightings, of_those_in_view=True) > 0.9
    return kept


def _lining(subject: Subject, bases: int) -> Splats:
    """A disc under each vertex, in the colour that the photos give that."""
    mesh, cell = subject.mesh, subject.solid.grid.cell
    (x, y, z), count = (mesh.normals * np.where(mesh.normals[:, 2:] < 0, -1, 1)).T, len(mesh.vertices)
    columns = (
        mesh.vertices - LINING_DEPTH * cell * mesh.normals,
        np.column_stack([1 + z, -y, x, np.zeros(count)]),
        np.tile(cell * np.array(_LINING_SIGMAS), (count, 1)),
        np.full(count, 0.98),
        (Painter(mesh, subject.sightings).colors(mesh.vertices) - 0.5) / SH_C0,
        np.zeros((count, bases, 3)),
    )
    return Splats(*(torch.from_numpy(column).float() for column in columns))


def _joined(first: Splats, second: Splats) -> Splats:
    return Splats(*map(torch.cat, zip(first, second)))


@torch.enable_grad()
def _harm(own: Splats, lining: Splats, subject: Subject, antialiased: bool, track: Track) -> Float[torch.Tensor, " n"]:
    """How much further from the photos the pixels that each disc shows in are for it. A hole counts as all wrong."""
    rasterize, black = ops.backend_for(own.means).rasterize, torch.zeros(3)
    lined, sums = _joined(own, lining), torch.zeros_like(lining.sh_base)
    lined.sh_base.requires_grad_()
    for one in track(subject.sightings, "lining the subject"):
        camera, photo = pinhole_of(one.drawn.view), torch.from_numpy(one.drawn.view.rgb) / 255
        without, with_it = (rasterize(splats, camera, black, antialiased, False) for splats in (own, lined))
        before = (without.rgb - without.accumulation * photo).abs().mean(dim=2) + 1 - without.accumulation[..., 0]
        change = (with_it.rgb.detach() - photo).abs().mean(dim=2) - before
        # The gradient in a Gaussian's colour sums these over its pixels, by its weight in each.
        per_pixel = torch.stack([change, torch.ones_like(change), torch.zeros_like(change)], dim=2)
        sums += torch.autograd.grad(with_it.rgb, lined.sh_base, per_pixel)[0][len(own.means) :]
    return sums[:, 0] / (sums[:, 1] + 0.05)


class NerfCutout:
    """Draws a NeRF only near the subject's mesh, over that mesh in the photos' colours."""

    def __init__(self, model: SceneModel, subject: Subject) -> None:
        self.model, self.margin = model, _NERF_MARGIN * subject.solid.grid.cell
        self.mesh: Mesh = subject.mesh
        self.colors = Painter(self.mesh, subject.sightings).colors(self.mesh.vertices)

    def picture(self, camera: Cameras, background: list[float]) -> UInt8[ndarray, "height width 3"]:
        origin, rays = pixel_rays(to_pinhole(camera, torch.device("cpu")))
        rays = torch.nn.functional.normalize(rays, dim=-1)
        hits = self.mesh.cast(origin.numpy(), rays.numpy())
        hit, behind = self.mesh.interpolated(self.colors, hits)
        distances = torch.from_numpy(np.where(hit, hits["t_hit"], 1))[..., None]
        reach = self.margin * torch.from_numpy(hit)[..., None]
        bundle = RayBundle(
            origin.expand_as(rays), rays, None, nears=(distances - reach).clamp(min=1e-3), fars=distances + reach
        )
        outputs = self.model.get_outputs_for_camera_ray_bundle(bundle)
        drawn, left = outputs["rgb"].numpy()[hit], 1 - outputs["accumulation"].numpy()[hit]
        rgb = np.tile(background, (*hit.shape, 1))
        rgb[hit] = drawn + left * (behind - self.model.background().cpu().numpy())
        # One ray a pixel gives a jagged outline.
        on_outline = np.abs(gaussian_filter(hit.astype(float), 0.7) - 0.5) < 0.45
        rgb[on_outline] = gaussian_filter(rgb, (0.7, 0.7, 0))[on_outline]
        return (255 * rgb.clip(0, 1)).round().astype(np.uint8)
