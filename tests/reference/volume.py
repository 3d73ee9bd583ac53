"""Slow, readable volume rendering in float64."""

import itertools

import nerfacc
import numpy as np
import torch

from fsnerf_plugin.ops.contracts import Field, Samples, offsets_from_counts


def cross_box(origin, direction, box):
    """Where a ray enters and leaves a box, or None."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = np.sort((box.reshape(2, 3) - origin) / direction, axis=0)
    enter, leave = np.nanmax(ends[0]), np.nanmin(ends[1])
    return (enter, leave) if enter <= leave and leave > 0 else None


def march_ray(origin, direction, near, far, grids, boxes, step_size, cone_angle):
    """nerfacc's stepping rule over a list of every cell that the ray crosses, found by sorting all wall crossings."""
    resolution = grids.shape[1]
    crossings = [cross_box(origin, direction, box) for box in boxes]
    borders = sorted(t for crossing in crossings if crossing for t in crossing)
    t, sampling, intervals = near, False, []

    def skip(t, target):
        step = max(step_size, t * cone_angle)
        while t + step / 2 < target:
            t += step
        return t

    for start, end in itertools.pairwise(borders):
        level = min(
            i for i, crossing in enumerate(crossings) if crossing and crossing[0] <= start and end <= crossing[1]
        )
        start, end = max(start, near), min(end, far)
        if start >= end:
            continue
        low, high = boxes[level].reshape(2, 3)
        with np.errstate(divide="ignore", invalid="ignore"):
            walls = ((np.linspace(low, high, resolution + 1) - origin) / direction).ravel()
        walls = [start, *np.sort(walls[(walls > start + 1e-9) & (walls < end - 1e-9)]), end]
        t = t if sampling else skip(t, start)
        for entered, left in itertools.pairwise(walls):
            cell = (origin + direction * (entered + left) / 2 - low) / (high - low) * resolution
            sampling = grids[level][tuple(cell.astype(int).clip(0, resolution - 1))]
            if not sampling:
                t = skip(t, left)
            while sampling and t + max(step_size, t * cone_angle) / 2 < left:
                intervals.append((t, t + max(step_size, t * cone_angle)))
                t = intervals[-1][1]
    return intervals


def march(origins, directions, nears, fars, occupied, step_size, cone_angle, boxes=None):
    if boxes is None:
        boxes = torch.tensor([[-1.0] * 3 + [1.0] * 3]) * 2.0 ** torch.arange(len(occupied))[:, None]
    rays = zip(*(tensor.detach().double().numpy() for tensor in (origins, directions, nears, fars)))
    per_ray = [march_ray(*ray, occupied.numpy(), boxes.double().numpy(), step_size, cone_angle) for ray in rays]
    counts = torch.tensor([len(intervals) for intervals in per_ray], dtype=torch.long)
    t_starts, t_ends = torch.tensor(list(itertools.chain(*per_ray)), dtype=torch.float32).reshape(-1, 2).T.contiguous()
    return Samples(torch.repeat_interleave(counts), t_starts, t_ends, offsets_from_counts(counts))


def ray_slices(samples):
    return [slice(start, end) for start, end in itertools.pairwise(samples.offsets.tolist())]


def composite(densities, colors, samples):
    """One ray at a time, through nerfacc's dense functions."""
    sums, all_weights = [], []
    for ray in ray_slices(samples):
        starts, ends = samples.t_starts[ray].double(), samples.t_ends[ray].double()
        weights, _, _ = nerfacc.render_weight_from_density(starts, ends, densities[ray].double())
        values = torch.column_stack([colors[ray].double(), (starts + ends) / 2, torch.ones_like(starts)])
        sums.append(nerfacc.accumulate_along_rays(weights, values))
        all_weights.append(weights)
    sums = torch.stack(sums)
    return sums[:, :3], sums[:, 3], sums[:, 4], torch.cat(all_weights)


def hash_encode(points, tables, resolutions):
    rows = []
    for point in points.double().clamp(0, 1):
        for table, resolution in zip(tables.double(), resolutions.tolist()):
            scaled, feature = point * resolution, 0
            for corner in itertools.product(*((int(value), int(value) + 1) for value in scaled.tolist())):
                slot = (corner[0] ^ corner[1] * 2654435761 ^ corner[2] * 805459861) % len(table)
                feature = feature + table[slot] * (1 - (scaled - torch.tensor(corner)).abs()).prod()
            rows.append(feature)
    return torch.stack(rows).reshape(len(points), -1)


def locate(origins, directions, samples):
    """Mip-NeRF 360's contraction in the maximum norm, from [-2, 2]^3 to the unit cube."""
    rays, distances = samples.ray_indices, (samples.t_starts + samples.t_ends).double()[:, None] / 2
    points = origins.double()[rays] + directions.double()[rays] * distances
    reach = points.norm(p=torch.inf, dim=1, keepdim=True)
    return (torch.where(reach <= 1, points, (2 - 1 / reach) * points / reach) + 2) / 4


def random_samples(counts, seed=0):
    counts = torch.as_tensor(counts, dtype=torch.long)
    lengths = 0.01 + 0.1 * torch.rand(int(counts.sum()), generator=torch.Generator().manual_seed(seed))
    ray_indices, offsets = torch.repeat_interleave(counts), offsets_from_counts(counts)
    t_starts = 0.5 + 0.12 * (torch.arange(len(lengths)) - offsets[ray_indices])
    return Samples(ray_indices, t_starts, t_starts + lengths, offsets)


def random_field(log_density, seed=0):
    generator = torch.Generator().manual_seed(seed)
    tables, *layers = (
        0.3 * torch.randn(shape, generator=generator) for shape in ((2, 64, 4), (5, 8), (5,), (7, 5), (7,))
    )
    layers[-1][0] = log_density
    return Field(tables, torch.tensor([3.0, 17.5]), *layers, 0.7)


def random_rays(count, seed, spread=1.5):
    generator = torch.Generator().manual_seed(seed)
    origins = spread * torch.randn(count, 3, generator=generator)
    directions = torch.nn.functional.normalize(torch.randn(count, 3, generator=generator) - origins / spread, dim=1)
    return origins, directions, 0.3 * torch.rand(count, generator=generator), torch.full((count,), 9.0)
