"""Compiles every Triton kernel for the given GPUs, through Triton's own launch path. Prints what it compiled.

This needs a process of its own, in which the interpreter has never run.
"""

import json
import sys
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from fsnerf_plugin.ops.cuda import examples, fusion, kernels


def compile_for(capability):
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    builds, run = {}, JITFunction.run

    def compile_only(kernel, *arguments, grid, warmup):
        compiled = run(kernel, *arguments, grid=grid, warmup=True)
        assert f".target sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"]
        builds.setdefault(kernel.fn.__name__, set()).add(compiled.hash)

    JITFunction.run = compile_only
    for name in kernels.__all__:
        for rows in (1, 37, 64):
            fusion.outcome(getattr(kernels, name), getattr(examples, name)(examples.Dice(rows)), "cpu")
    JITFunction.run = run
    return {name: len(hashes) for name, hashes in builds.items()}


if __name__ == "__main__":
    print(json.dumps({capability: compile_for(int(capability)) for capability in sys.argv[1:]}))
