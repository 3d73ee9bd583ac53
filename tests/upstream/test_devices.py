"""Nothing on the CUDA route is left on the host, or goes through numpy or numba."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from fsnerf_plugin.ops import backend_for, cpu, cuda
from fsnerf_plugin.ops.contracts import Splats
from tests.ops.parity import BACKGROUND, moved
from tests.reference.splatting import random_splats, tilted_camera
from tests.reference.volume import random_rays, random_samples
from tests.upstream.host_build import needs_compiler
from tests.upstream.route import cuda_route
from tests.upstream.strays import StrayTensorError, forbid_strays

pytestmark = [pytest.mark.upstream, needs_compiler]


@pytest.fixture(autouse=True)
def route(monkeypatch):
    cuda_route(monkeypatch)


def test_the_route_replaces_the_fork_even_where_it_was_imported_by_name(monkeypatch):
    assert backend_for(torch.zeros(1)) is cuda
    monkeypatch.undo()
    assert backend_for(torch.zeros(1)) is cpu and backend_for(torch.zeros(1, device="meta")) is cuda


def test_the_cuda_back_end_imports_neither_numba_nor_nerfstudio_and_starts_no_build():
    code = "import sys, fsnerf_plugin.ops.cuda; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "fsnerf_plugin.ops.cuda.libraries" in modules
    assert not modules & {"numba", "nerfstudio", "gsplat", "nerfacc", "torch.utils.cpp_extension"}


@pytest.mark.parametrize("num_rays", [0, 50])
def test_rendering_rays_leaves_nothing_on_the_host(num_rays):
    origins, directions, nears, fars = random_rays(num_rays, seed=0)
    occupied, resolutions = torch.ones(2, 4, 4, 4, dtype=torch.bool), torch.tensor([2.0, 9.0])
    tables = torch.randn(2, 16, 4, requires_grad=True)
    with forbid_strays():
        samples = cuda.march(origins, directions, nears, fars, occupied, 0.1, 0.01)
        features = cuda.hash_encode(cuda.locate(origins, directions, samples), tables, resolutions)
        result = cuda.composite(features[:, 0].exp(), features[:, 1:4], samples)
        for output in (*result, *samples):
            with pytest.raises(StrayTensorError):
                output.detach().numpy()


@pytest.mark.parametrize("count", [0, 50])
def test_rendering_splats_leaves_nothing_on_the_host(count):
    splats, camera = Splats(*(field.requires_grad_() for field in random_splats(count, seed=0))), tilted_camera()
    with forbid_strays():
        raster = cuda.rasterize(splats, camera, BACKGROUND, True, True)
        similarity = cuda.l1_and_ssim(raster.rgb, raster.rgb.flip(0)).sum()
        similarity.backward()
        for output in (*raster, raster.means2d.absgrad, similarity):
            with pytest.raises(StrayTensorError):
                output.detach().numpy()


def test_the_plain_ops_run_both_ways_on_meta_tensors():
    """These hold no values, so this also shows that the ops never wait for the GPU."""
    samples = moved(random_samples([3, 0, 5]), "meta")
    rays, tables = (torch.empty(shape, device="meta", requires_grad=True) for shape in ((3, 3), (2, 16, 4)))
    cuda.hash_encode(cuda.locate(rays, rays, samples), tables, torch.empty(2, device="meta")).sum().backward()
    assert rays.grad.is_meta and tables.grad.is_meta


STRAYS = {
    "a factory without a device": lambda x: x + torch.ones(3),
    "a constant": lambda x: x * torch.tensor([1.0, 2.0, 3.0]),
    "a host number outside arithmetic": lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
    "what was computed from one": lambda x: torch.cat([x, torch.arange(3).float().exp()]),
    "an array": lambda x: x + torch.from_numpy(np.ones(3, np.float32)),
    "a copy on the host": lambda x: x + x.cpu(),
    "a host tensor indexed from the GPU": lambda x: torch.ones(3)[x.long()],
    "a module that was not moved": lambda x: torch.nn.Linear(3, 1)(x),
    "numpy": lambda x: x.numpy(),
    "numpy by conversion": lambda x: np.asarray(x),
    "a numba kernel": lambda x: cpu.composite(x, x.expand(3, 3), moved(random_samples([3]), x.device)),
}


@pytest.mark.parametrize("mistake", STRAYS)
def test_a_planted_stray_is_caught(mistake):
    on_gpu = torch.ones(3)
    with pytest.raises(StrayTensorError), forbid_strays():
        STRAYS[mistake](on_gpu)


def test_a_grid_left_on_the_host_is_caught_at_the_kernel():
    rays = random_rays(3, seed=0)
    with pytest.raises(RuntimeError, match="must be a CUDA tensor"), forbid_strays():
        cuda.march(*rays, torch.ones(1, 2, 2, 2, dtype=torch.bool), 0.1, 0.0)


def test_what_a_gpu_allows_is_not_taken_for_a_stray():
    x = torch.ones(3)
    with forbid_strays():
        layer = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3)).to(x.device)
        optimizer = torch.optim.Adam(layer.parameters())
        layer(torch.rand(5, 3, device=x.device)).square().sum().backward()
        optimizer.step()
        total = x[torch.arange(3)] * torch.tensor(2.0) + torch.ones(3).to(x) + x.new_ones(3) + torch.ones_like(x)
        assert total.cpu().numpy().tolist() == [5, 5, 5]
