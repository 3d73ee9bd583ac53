"""The stand-ins are as harsh as the real kernels, and place samples where the slow reference does."""

import gsplat
import nerfacc
import pytest
import torch

from fsnerf_plugin.ops import cuda
from tests.reference import splatting, volume
from tests.upstream.standins import cuda_route

pytestmark = pytest.mark.upstream

GRID = torch.ones(1, 2, 2, 2, dtype=torch.bool), torch.tensor([[-1.0, -1, -1, 1, 1, 1]])


@pytest.fixture(autouse=True)
def route(monkeypatch):
    cuda_route(monkeypatch)


def rasterize_unguarded(splats):
    camera = splatting.tilted_camera()
    return gsplat.rasterization(*splats[:5], camera.viewmat[None], camera.intrinsics[None], 45, 37, packed=False)


def test_culled_rows_hold_garbage():
    image, _, info = rasterize_unguarded(splatting.random_splats(200, seed=3))
    culled = info["radii"] == 0
    assert culled.any() and image.isfinite().all()
    assert all(info[key][culled].isnan().all() for key in ("means2d", "depths", "conics"))


def test_nan_passes_the_culls():
    splats = splatting.random_splats(9, seed=3)
    splats.means[0], splats.scales[0] = 0.0, torch.inf
    assert rasterize_unguarded(splats)[0].isnan().all()


def test_zero_rays_are_an_error():
    with pytest.raises(ZeroDivisionError):
        nerfacc.traverse_grids(torch.zeros(0, 3), torch.zeros(0, 3), *GRID)
    with pytest.raises(ZeroDivisionError):
        nerfacc.exclusive_sum(torch.zeros(0), torch.zeros(0, 2, dtype=torch.long))


@pytest.mark.parametrize("speed", [0.0, torch.nan, 1e-20])
def test_a_ray_that_would_hang_the_gpu_is_an_error(speed):
    with pytest.raises(RuntimeError, match="never return"):
        nerfacc.traverse_grids(torch.zeros(1, 3), torch.full((1, 3), speed), *GRID)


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
