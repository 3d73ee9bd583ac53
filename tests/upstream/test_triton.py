"""The Triton kernels: in the interpreter, through the compiler, and when they cannot be used."""

import json
import re
import subprocess
import sys

import pytest
import torch

from fsnerf_plugin.ops import cuda, plain
from fsnerf_plugin.ops.cuda import examples, fusion
from tests.ops.degenerate import DegenerateClaims
from tests.ops.fused import FORMULAS, ROOT, FusedClaims, twins
from tests.upstream.host_build import needs_compiler
from tests.upstream.route import cuda_route

kernels = pytest.importorskip("fsnerf_plugin.ops.cuda.kernels", reason="Triton is not installed")
pytestmark = [pytest.mark.triton, needs_compiler]


@pytest.fixture
def device(monkeypatch):
    cuda_route(monkeypatch, triton=True)
    return "cpu"


@pytest.fixture
def backend():
    return cuda


class TestInTheInterpreter(FusedClaims):
    pass


class TestOnDegenerateInput(DegenerateClaims):
    """The interpreter is slow, so this has fewer seeds, and leaves out the largest inputs."""

    test_drawing_never_looks_behind_a_surface = test_a_flat_image_of_any_size_is_similar_to_itself = None

    @pytest.fixture(params=range(2))
    def seed(self, request):
        return request.param


def test_every_kernel_has_a_twin_in_plain_torch():
    assert sorted(kernels.__all__) == sorted(FORMULAS)


def test_every_kernel_compiles_for_ampere_and_hopper_once_for_all_sizes(pytestconfig):
    command = [sys.executable, "-m", "tests.upstream.compile_kernels", "80", "90"]
    builds = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    sources = "".join(path.read_text() for path in (ROOT / "ops" / "cuda" / "kernels").glob("*.py"))
    expected = dict.fromkeys(re.findall(r"^@kernel\ndef (\w+)", sources, re.MULTILINE), 1)
    assert builds == {"80": expected, "90": expected}


class TestAtStartUp:
    @pytest.fixture(autouse=True)
    def new_process(self, monkeypatch):
        choose = fusion._choose
        cuda_route(monkeypatch, triton=True)
        monkeypatch.setattr(fusion, "_choose", choose)
        monkeypatch.setattr(fusion, "faults", [])
        choose.cache_clear()
        yield
        choose.cache_clear()

    def assert_plain_torch_serves(self):
        for name in ("hash_encode", "l1_and_ssim") * 2:
            example = getattr(examples, name)(examples.Dice(seed=1))
            found, expected = (fusion.outcome(getattr(module, name), example, "cpu") for module in (cuda, plain))
            assert fusion.agree(found, expected, 1e-4)

    def test_each_kernel_passes_its_check_quietly_and_draws_none_of_the_runs_random_numbers(self, capsys):
        pairs, before = [twins(name) for name in FORMULAS], torch.get_rng_state()
        with torch.inference_mode():
            assert all(fusion._choose(formula, torch.device("cpu")) is kernel for kernel, formula in pairs)
        assert not capsys.readouterr().out and torch.equal(torch.get_rng_state(), before)

    def test_without_triton_plain_torch_takes_over_with_one_warning(self, monkeypatch, capsys):
        monkeypatch.delattr(cuda, "kernels")
        for name in [name for name in sys.modules if name.startswith(kernels.__name__)]:
            monkeypatch.delitem(sys.modules, name)
        monkeypatch.setitem(sys.modules, "triton", None)
        self.assert_plain_torch_serves()
        said = capsys.readouterr().out
        assert said.count("warning") == 1 and "Triton is not usable (ModuleNotFoundError" in said

    @pytest.mark.parametrize(
        "fault",
        [lambda x: x * 1.1, lambda x: x * torch.nan, lambda x: 1.1 * x - 0.1 * x.detach()],
        ids=["values", "nan", "gradients"],
    )
    def test_a_kernel_that_disagrees_is_not_used(self, monkeypatch, capsys, fault):
        encode = kernels.hash_encode
        monkeypatch.setattr(kernels, "hash_encode", lambda *arguments: fault(encode(*arguments)))
        self.assert_plain_torch_serves()
        assert capsys.readouterr().out.count("warning") == 1
        assert fusion.faults == ["Triton's hash_encode disagrees with plain torch"]
