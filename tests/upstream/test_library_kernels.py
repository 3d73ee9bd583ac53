"""What the libraries' kernels do with input that the adapters keep from them, and where nerfacc places samples."""

import gsplat
import nerfacc
import pytest
import torch

from fsnerf_plugin.ops import cuda
from tests.reference import splatting, volume
from tests.upstream.host_build import needs_compiler
from tests.upstream.route import stock_route

pytestmark = [pytest.mark.upstream, needs_compiler]

GRID = torch.ones(1, 2, 2, 2, dtype=torch.bool), torch.tensor([[-1.0, -1, -1, 1, 1, 1]])


@pytest.fixture(autouse=True)
def route(monkeypatch):
    stock_route(monkeypatch)


def rasterize_unguarded(splats):
    camera = splatting.tilted_camera()
    return gsplat.rasterization(*splats[:5], camera.viewmat[None], camera.intrinsics[None], 45, 37, packed=False)


def test_culled_rows_hold_garbage():
    image, _, info = rasterize_unguarded(splatting.random_splats(200, seed=3))
    culled = info["radii"] == 0
    assert culled.any() and image.isfinite().all()
    assert all(info[key][culled].isnan().all() for key in ("means2d", "depths", "conics"))


def test_a_nan_opacity_passes_gsplats_culls_and_fills_whole_tiles():
    splats = splatting.random_splats(1, seed=3, size=0.01)
    splats.means[0], splats.opacities[0] = 0.0, torch.nan
    assert (rasterize_unguarded(splats)[1] > 0.99).sum() >= 16 * 16


def test_channel_counts_that_we_left_out_are_an_error():
    splats = splatting.random_splats(9, seed=3)
    with pytest.raises(RuntimeError, match="not built for 8 channels"):
        rasterize_unguarded(splats._replace(sh_base=torch.rand(9, 8)))


def test_zero_rays_are_an_error():
    with pytest.raises(RuntimeError, match="zero threads"):
        nerfacc.traverse_grids(torch.zeros(0, 3), torch.zeros(0, 3), *GRID)
    with pytest.raises(RuntimeError, match="zero threads"):
        nerfacc.exclusive_sum(torch.zeros(0), torch.zeros(0, 2, dtype=torch.long))


@pytest.mark.parametrize(
    ("origin", "direction", "near", "far", "fault"),
    [
        ([0.0, 0.1, 0.1], [1e-20, 1e-20, 1e-20], 0.0, torch.inf, "never return"),
        ([-0.5, 0.1, 0.1], [1e7, 1e-20, 1e-20], 0.0, 9.0, "out of bounds"),
        ([0.0, 0.1, 0.1], [1.0, 1e-20, 1e-20], 0.0, 1e-7, "out of bounds"),
    ],
    ids=["hardly moving", "a huge direction", "a tiny stretch"],
)
def test_a_ray_that_nerfacc_cannot_walk_gets_no_samples(origin, direction, near, far, fault):
    origins, directions, nears, fars = (torch.tensor([value]) for value in (origin, direction, near, far))
    with pytest.raises(RuntimeError, match=fault):
        nerfacc.traverse_grids(origins, directions, *GRID, nears, fars, step_size=0.1)
    assert cuda.march(origins, directions, nears, fars, GRID[0], 0.1, 0.0).offsets.tolist() == [0, 0]


def test_rays_in_the_faces_of_a_level_are_sampled_though_nerfacc_alone_misses_some():
    axes = torch.eye(3)
    origins, directions = torch.cat([axes, -axes]), axes.roll(1, dims=1).repeat(2, 1)
    limits, grid = (torch.zeros(6), torch.full((6,), 9.0)), torch.ones(2, 2, 2, 2, dtype=torch.bool)
    alone = nerfacc.traverse_grids(origins, directions, grid, torch.cat([GRID[1], 2 * GRID[1]]), *limits, 0.1)[1]
    assert alone.packed_info[:, 1].min() < 20
    assert cuda.march(origins, directions, *limits, grid, 0.1, 0.0).offsets.diff().tolist() == [20] * 6


def test_only_float32_is_taken():
    with pytest.raises(RuntimeError, match="expected scalar type Float"):
        nerfacc.exclusive_sum(torch.ones(2).half(), torch.tensor([[0, 2]]))


@pytest.mark.parametrize(("levels", "cone_angle"), [(1, 0.0), (3, 0.03)])
def test_traversal_matches_the_slow_reference(levels, cone_angle):
    occupied = torch.rand(levels, 8, 8, 8, generator=torch.Generator().manual_seed(0)) < 0.3
    arguments = *volume.random_rays(200, seed=levels), occupied, 0.05, cone_angle
    expected = volume.march(*arguments)
    assert len(expected.t_starts) > 300
    torch.testing.assert_close(cuda.march(*arguments), expected)
