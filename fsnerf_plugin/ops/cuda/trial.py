"""Before an extension is first used on a GPU, it renders and differentiates a tiny scene, as the CPU does.

That happens in a process of its own. A bad kernel may crash, hang, or leave CUDA in a state that fails every later
call, and this process must live to train on the CPU.
"""

import contextlib
import subprocess
import sys
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from fsnerf_plugin.console import say
from fsnerf_plugin.ops import cuda
from fsnerf_plugin.ops.contracts import Backend, Pinhole, Splats
from fsnerf_plugin.ops.cuda import extensions
from fsnerf_plugin.ops.cuda.examples import Dice
from fsnerf_plugin.ops.cuda.fusion import agree
from fsnerf_plugin.ops.cuda.libraries import Extension

# Of the norm. Rounding moves a few pixels across the rasteriser's cut-offs, and a few samples across a cell's wall.
TOLERANCE = 1e-2
# Most of a trial goes on compiling the CPU's kernels, which a slow or busy machine must have time for.
_SECONDS = 600
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import main; main(*sys.argv[1:3])"

Findings = dict[str, Tensor]


def require_agreement(extension: Extension) -> None:
    """Raise unless the built extension agrees with the CPU on each kind of GPU here. Only a pass is remembered."""
    record = extensions.record_of_trials(extension)
    for name, device in _kinds_of_gpu().items():
        if record.exists() and name in record.read_text(encoding="utf-8").splitlines():
            continue
        say(f"comparing {extension} on the {name} with the CPU, on a tiny scene")
        if fault := _fault_apart(extension, device):
            cure = f"If the GPU is free and its driver is current, delete {record.parent} to build it again."
            raise extensions.unusable(extension, f"on the {name}, {fault}", cure)
        # A cache that cannot be written only means another trial next time.
        with contextlib.suppress(OSError):
            record.parent.mkdir(parents=True, exist_ok=True)
            with record.open("a", encoding="utf-8") as file:
                print(name, file=file)


def disagreements(extension: Extension, device: str) -> list[str]:
    """Name the results in which the loaded extension differs from the CPU's kernels."""
    from fsnerf_plugin.ops import cpu

    found, expected = SCENES[extension](cuda, device), SCENES[extension](cpu, "cpu")
    return [name for name in expected if not agree([found[name].detach().cpu()], [expected[name].detach()], TOLERANCE)]


def main(extension: Extension, device: str) -> None:
    if device != "cpu":
        torch.cuda.set_device(device)  # Triton launches on the current one
    extensions.load_extension(extension)
    if wrong := disagreements(extension, device):
        sys.exit(f"it disagrees with the CPU in {', '.join(wrong)}")


def _kinds_of_gpu() -> dict[str, str]:
    """Map each name to the first GPU that has it. A run on fewer GPUs than there are takes the first ones."""
    return {torch.cuda.get_device_name(index): f"cuda:{index}" for index in reversed(range(torch.cuda.device_count()))}


def _fault_apart(extension: Extension, device: str) -> str | None:
    command = [sys.executable, "-c", _START, extension, device, *map(str, sys.path)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return f"the tiny scene was not done after {_SECONDS} s"
    if done.returncode == 0:
        return None
    # torch follows a CUDA error with lines of advice.
    lines = done.stderr.strip().splitlines()
    causes = [line for line in lines if line.startswith("it disagrees") or line.partition(":")[0].endswith("Error")]
    return causes[-1].rstrip(".") if causes else f"the tiny scene crashed with status {done.returncode}"


def _differentiated(outputs: Findings, leaves: Findings) -> Findings:
    """Run backward from fixed random weights. Return the outputs and the leaves' gradients."""
    weights = [Dice(seed=1).normal(*output.shape).to(output.device) for output in outputs.values()]
    torch.autograd.backward(list(outputs.values()), weights)
    return outputs | {f"the gradient of {name}": _gradient(leaf) for name, leaf in leaves.items()}


def _gradient(leaf: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
    assert leaf.grad is not None
    return leaf.grad


def _splats(backend: Backend, device: str) -> Findings:
    """Draw a picture that ends in part tiles, with more Gaussians on a tile than a block loads at once."""
    dice, count = Dice(), 900
    shapes = dice.normal(count, 3) * 0.6, dice.normal(count, 4), 0.02 + 0.2 * dice.uniform(count, 3)
    looks = 0.02 + 0.3 * dice.uniform(count), dice.normal(count, 3), 0.3 * dice.normal(count, 15, 3)
    splats = Splats(*(field.to(device).requires_grad_() for field in (*shapes, *looks)))
    viewmat = torch.tensor([[0.8, 0, 0.6, 0.1], [0, 1, 0, -0.1], [-0.6, 0, 0.8, 3], [0, 0, 0, 1]])
    camera = Pinhole(viewmat, torch.tensor([[36.0, 0, 20], [0, 36, 14], [0, 0, 1]]), 40, 28).to(device)
    leaves = splats._asdict() | {"the pose": camera.viewmat.requires_grad_()}
    raster = backend.rasterize(splats, camera, torch.tensor([0.2, 0.5, 0.9], device=device), True, True)
    found = _differentiated({"colour": raster.rgb, "depth": raster.depth, "opacity": raster.accumulation}, leaves)
    return found | {"the gradient that densifies": raster.means2d.absgrad}  # type: ignore[attr-defined]


def _fog(backend: Backend, device: str) -> Findings:
    """March through a grid with holes, with more samples on a ray than the scan takes at once."""
    dice, count = Dice(), 256
    origins, directions = 0.5 * dice.normal(count, 3), torch.nn.functional.normalize(dice.normal(count, 3))
    origins, directions, occupied = (t.to(device) for t in (origins, directions, dice.uniform(2, 8, 8, 8) < 0.6))
    nears, fars = origins.new_full((count,), 0.05), origins.new_full((count,), 9.0)
    samples = backend.march(origins, directions, nears, fars, occupied, 0.01, 0.01)
    waves = dice.normal(3, 4).to(device).requires_grad_()
    rays = samples.ray_indices
    points = origins.requires_grad_()[rays] + directions[rays] * samples.midpoints()[:, None]
    values = (points @ waves).sin()
    # On a GPU, a Triton kernel would take the place of nerfacc's scan. That has a check of its own.
    composite = backend.composite.__wrapped__ if backend is cuda else backend.composite  # type: ignore[attr-defined]
    found = composite(2 + values[:, 0], 0.5 + 0.5 * values[:, 1:], samples)
    outputs = {"colour": found.rgb, "depth": found.depth, "opacity": found.accumulation}
    return _differentiated(outputs, {"the rays": origins, "the field": waves})


SCENES: dict[Extension, Callable[[Backend, str], Findings]] = {"gsplat": _splats, "nerfacc": _fog}
