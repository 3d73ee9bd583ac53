"""Every autograd Function of the package is checked. To cover a new one, add a case that reaches it to `CASES`."""

import importlib.util
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor
from torch.autograd import Function
from torch.utils._pytree import tree_leaves

import fsnerf_plugin
from fsnerf_plugin.ops import cpu, plain
from fsnerf_plugin.ops.contracts import Field, Splats
from fsnerf_plugin.ops.cuda import examples
from tests.ops.fused import twins
from tests.ops.parity import BACKGROUND
from tests.reference import similarity, splatting, volume
from tests.upstream.route import cuda_route


class Case(NamedTuple):
    """An op, its twin that plain autograd differentiates, and their inputs."""

    ours: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: Sequence[Tensor]


def bound(ours: Callable[..., Any], reference: Callable[..., Any], inputs: Sequence[Tensor], constant: Any) -> Case:
    return Case(lambda *values: ours(*values, constant), lambda *values: reference(*values, constant), inputs)


def rasterizing(antialiased: bool) -> Case:
    camera = splatting.tilted_camera(35, 21)

    def render(rasterize, *options):
        return lambda viewmat, *fields: rasterize(
            Splats(*fields), camera._replace(viewmat=viewmat), BACKGROUND, antialiased, *options
        )[:3]

    inputs = camera.viewmat, *splatting.random_splats(19, seed=4, degree=3, size=0.2)
    return Case(render(cpu.rasterize, True), render(splatting.rasterize), inputs)


def decoding() -> Case:
    field = volume.random_field(11.5)

    def through(decode):
        return lambda features, directions, *layers: decode(features, directions, Field(*field[:2], *layers, 0.7))

    return Case(through(cpu.decode), through(plain.decode), [torch.randn(70, 8), torch.randn(70, 3), *field[2:6]])


SAMPLES = volume.random_samples([5, 0, 1, 14])
CASES: dict[str, Callable[[], Case]] = {
    "composite": lambda: bound(cpu.composite, volume.composite, [torch.rand(20) * 9, torch.rand(20, 3)], SAMPLES),
    "decode": decoding,
    "depth_or_far": lambda: Case(
        lambda *sums: cpu.depth_or_far(*sums, 0.2, 7.0),
        lambda summed, accumulation: torch.where(accumulation > 0.2, summed / accumulation, 7.0),
        [torch.rand(21, 1), torch.rand(21, 1)],
    ),
    "hash_encode": lambda: bound(
        cpu.hash_encode, volume.hash_encode, [torch.rand(9, 3), torch.randn(2, 32, 4)], torch.tensor([3.0, 17.5])
    ),
    "locate": lambda: bound(cpu.locate, volume.locate, volume.random_rays(4, seed=1)[:2], SAMPLES),
    "l1_and_ssim": lambda: bound(
        cpu.l1_and_ssim, similarity.l1_and_ssim, [torch.rand(14, 21, 3)], torch.rand(14, 21, 3)
    ),
    "rasterize": lambda: rasterizing(antialiased=False),
    "rasterize-antialiased": lambda: rasterizing(antialiased=True),
}


def in_triton(name: str) -> Case:
    """A kernel on its example, against its twin. tests/ops/fused.py holds both to the references."""
    example = getattr(examples, name)(examples.Dice(9))
    inputs = [value.detach() for value in example if getattr(value, "requires_grad", False)]
    return Case(*(lambda *values, f=f: f(*values, *example[len(inputs) :]) for f in twins(name)), inputs)


WITH_BACKWARD = (
    "activate",
    "axes_in_pixels",
    "composite",
    "depth_or_far",
    "hash_encode",
    "l1_and_ssim",
    "steps_in_depth",
)
TRITON = WITH_BACKWARD if importlib.util.find_spec("triton") else ()
CASES |= {f"triton-{name}": partial(in_triton, name) for name in TRITON}


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    cuda_route(monkeypatch, triton=bool(TRITON))


def package_functions() -> set[type[Function]]:
    """Modules that cannot define one are not imported, which keeps nerfstudio out of these tests."""
    root = Path(fsnerf_plugin.__file__).parent
    for path in root.rglob("*.py"):
        if path.parent.name == "kernels" and not TRITON:
            continue
        if re.search(r"\bFunction\b|def backward\(\s*ctx", path.read_text(encoding="utf-8")):
            importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))

    def descendants(base: type) -> set[type]:
        return {found for child in base.__subclasses__() for found in (child, *descendants(child))}

    return {function for function in descendants(Function) if function.__module__.startswith("fsnerf_plugin.")}


def calls_made_by(case: Case) -> dict[type[Function], tuple[Any, ...]]:
    """The arguments of each of the package's Functions whose backward the case runs."""
    arguments, calls = {}, {}
    with pytest.MonkeyPatch.context() as patch:
        for function in package_functions():

            def forward(ctx, *values, function=function, original=function.forward):
                arguments[function] = values
                return original(ctx, *values)

            def backward(ctx, *gradients, function=function, original=function.backward):
                calls[function] = arguments[function]
                return original(ctx, *gradients)

            patch.setattr(function, "forward", staticmethod(forward))
            patch.setattr(function, "backward", staticmethod(backward))
        outputs = tree_leaves(case.ours(*(tensor.clone().requires_grad_() for tensor in case.inputs)))
        sum(output.sum() for output in outputs).backward()
    return calls


def unchecked_functions() -> set[type[Function]]:
    return package_functions().difference(*(calls_made_by(make()) for make in CASES.values()))


class Call(NamedTuple):
    """One Function, or one op, with its arguments and the positions of those that can take a gradient."""

    name: str
    function: Callable[..., Any]
    arguments: Sequence[Any]
    learned: Sequence[int]

    def run(self, learned: Sequence[int] | None = None) -> tuple[list[Tensor], list[Tensor]]:
        """The differentiable outputs, and the leaves."""
        learned = self.learned if learned is None else learned
        arguments = [
            value.detach().clone().requires_grad_(i in learned) if isinstance(value, Tensor) else value
            for i, value in enumerate(self.arguments)
        ]
        outputs = tree_leaves(self.function(*arguments))
        return [output for output in outputs if output.requires_grad], [arguments[i] for i in learned]


def subsets(items: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.chain.from_iterable(itertools.combinations(items, size + 1) for size in range(len(items)))


def noise_like(outputs: Sequence[Tensor]) -> list[Tensor]:
    return [torch.randn(out.shape, generator=torch.Generator().manual_seed(i)) for i, out in enumerate(outputs)]


def gradients(outputs: Sequence[Tensor], leaves: Sequence[Tensor], incoming: Sequence[Tensor]) -> Sequence[Tensor]:
    incoming = [gradient.to(output.dtype) for gradient, output in zip(incoming, outputs, strict=True)]
    return torch.autograd.grad(outputs, leaves, incoming, retain_graph=True, materialize_grads=True)


def assert_same(call: Call, got: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    torch.testing.assert_close(got, expected, atol=1e-6, rtol=1e-5, msg=lambda text: f"{call.name}: {text}")


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.triton] * ("triton" in name)) for name in CASES])
def case(request):
    torch.manual_seed(0)
    return CASES[request.param]()


@pytest.fixture
def calls(case):
    """The op as a whole, and each Function in it on its own."""
    calls = [Call("the op", case.ours, case.inputs, range(len(case.inputs)))]
    for function, arguments in calls_made_by(case).items():
        learned = [i for i, value in enumerate(arguments) if getattr(value, "requires_grad", False)]
        calls.append(Call(function.__name__, function.apply, arguments, learned))
    return calls


def test_every_autograd_function_in_the_package_has_a_gradient_check():
    assert package_functions()
    assert not unchecked_functions(), "add a case that runs the backward of each of these"


def test_a_function_without_a_check_is_noticed():
    class Unchecked(Function):
        __module__ = "fsnerf_plugin.planted"

    try:
        assert Unchecked in unchecked_functions()
    finally:
        Unchecked.__module__ = __name__


def test_each_outputs_gradient_matches_autograd_through_the_reference(case):
    everything = range(len(case.inputs))
    outputs, leaves = Call("ours", case.ours, case.inputs, everything).run()
    expected_outputs, expected_leaves = Call("reference", case.reference, case.inputs, everything).run()
    reached = set()
    for output, expected_output, noise in zip(outputs, expected_outputs, noise_like(outputs), strict=True):
        pairs = zip(gradients([output], leaves, [noise]), gradients([expected_output], expected_leaves, [noise]))
        for i, (got, expected) in enumerate(pairs):
            assert (got - expected).norm() <= 1e-3 * expected.norm(), f"input {i}"
            reached |= {i} if expected.any() else set()
    assert reached == set(everything)


def test_each_subset_of_inputs_gets_the_gradients_that_it_gets_among_all(calls):
    for call in calls:
        outputs, leaves = call.run()
        expected = dict(zip(call.learned, gradients(outputs, leaves, noise_like(outputs))))
        for subset in subsets(call.learned):
            outputs, leaves = call.run(subset)
            assert_same(call, gradients(outputs, leaves, noise_like(outputs)), [expected[i] for i in subset])


def test_incoming_gradients_may_be_strided_transposed_or_expanded(calls):
    layouts = [
        lambda noise: torch.stack([noise, -noise], dim=-1)[..., 0],
        lambda noise: noise.transpose(0, -1).contiguous().transpose(0, -1),
        lambda noise: noise.flatten()[0].expand(noise.shape),
    ]
    for call, layout in itertools.product(calls, layouts):
        outputs, leaves = call.run()
        incoming = [layout(noise) for noise in noise_like(outputs)]
        expected = gradients(outputs, leaves, [gradient.contiguous() for gradient in incoming])
        assert_same(call, gradients(outputs, leaves, incoming), expected)


def test_an_unused_output_counts_as_a_zero_gradient(calls):
    for call in calls:
        outputs, leaves = call.run()
        noise = noise_like(outputs)
        for used in subsets(range(len(outputs))):
            expected = gradients(outputs, leaves, [gradient * (i in used) for i, gradient in enumerate(noise)])
            assert_same(call, gradients([outputs[i] for i in used], leaves, [noise[i] for i in used]), expected)


def test_a_second_backward_repeats_the_first_and_changes_nothing(calls):
    for call in calls:
        outputs, leaves = call.run()
        noise, values = noise_like(outputs), [tensor.detach().clone() for tensor in (*outputs, *leaves)]
        first = [gradient.clone() for gradient in gradients(outputs, leaves, noise)]
        # Another pass in between would show a buffer that the calls share.
        other_arguments = [value * 0.9 if i in call.learned else value for i, value in enumerate(call.arguments)]
        gradients(*call._replace(arguments=other_arguments).run(), noise)
        assert_same(call, gradients(outputs, leaves, noise), first)
        assert_same(call, [*outputs, *leaves, *noise], [*values, *noise_like(outputs)])


def test_inputs_may_be_strided(calls):
    for call in calls:

        def with_strides(*arguments, call=call):
            return call.function(*(torch.stack([a, a], -1)[..., 0] if isinstance(a, Tensor) else a for a in arguments))

        (outputs, leaves), (expected, expected_leaves) = call._replace(function=with_strides).run(), call.run()
        noise = noise_like(outputs)
        assert_same(call, outputs, expected)
        assert_same(call, gradients(outputs, leaves, noise), gradients(expected, expected_leaves, noise))
