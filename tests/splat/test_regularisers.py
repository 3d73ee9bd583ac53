import itertools
import math

import pytest
import torch

from fsnerf_plugin import ops
from fsnerf_plugin.splat.regularisers import depth_smoothness_loss
from tests.reference.splatting import random_splats, tilted_camera


def test_roughness_equals_its_definition():
    torch.manual_seed(0)
    depth, solid, photo = 1 + 0.1 * torch.rand(5, 7, 1), torch.rand(5, 7, 1) < 0.8, 0.3 * torch.rand(5, 7, 3)
    expected = 0.0
    for a, b in itertools.combinations(itertools.product(range(5), range(7)), 2):
        if math.dist(a, b) == 1 and solid[a] and solid[b]:
            similarity = math.exp(-(photo[a] - photo[b]).abs().mean() / 0.1)
            expected += similarity * 0.02 * math.log(1 + abs(math.log(depth[a] / depth[b])) / 0.02)
    assert float(depth_smoothness_loss(depth, solid, photo)) == pytest.approx(expected / 35, rel=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (700, 500)])
def test_roughness_of_any_picture_is_zero_where_nothing_is_solid(size):
    depth = (1 + torch.rand(*size, 1)).requires_grad_()
    loss = depth_smoothness_loss(depth, torch.zeros(*size, 1, dtype=torch.bool), torch.rand(*size, 3))
    assert loss == 0 and not torch.autograd.grad(loss, depth)[0].any()


def test_only_gaussians_centred_in_the_picture_are_made_smaller():
    splats, camera = random_splats(200, seed=3, size=0.3), tilted_camera()
    log_scales = splats.scales.log().requires_grad_()
    parameters = ops.Parameters(*splats[:2], log_scales, splats.opacities.logit()[:, None], *splats[4:])
    raster = ops.backend_for(log_scales).rasterize_parameters(
        parameters, torch.ones(16), camera, torch.zeros(3), False, False
    )
    gradients = torch.autograd.grad(raster.size, log_scales)[0].to_dense()
    x, y, z = camera.intrinsics @ (camera.viewmat[:3, :3] @ splats.means.T + camera.viewmat[:3, 3:])
    centred = (z > 0.01) & (x > 0) & (x < z * camera.width) & (y > 0) & (y < z * camera.height)
    assert (~centred[raster.rows] & (raster.radii > 0)).any()
    assert torch.equal((gradients > 0).all(dim=1), centred) and not gradients[~centred].any()
