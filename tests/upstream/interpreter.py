"""Runs Triton kernels on CPU tensors.

TRITON_INTERPRET=1 would do that for the whole process, and only if it were set before torch first imports Triton.
"""

import dataclasses
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from tests.upstream.costs import as_our_kernel
from tests.upstream.launch import check_arguments


@cache
def _interpreted(function):
    return interpreter.InterpretedFunction(function)


def _launch(kernel, *arguments, **options):
    name = kernel.fn.__name__
    check_arguments(name, arguments)
    with as_our_kernel(name), torch._C.DisableTorchFunction(), np.errstate(all="ignore"):
        arguments = [value.detach() if isinstance(value, torch.Tensor) else value for value in arguments]
        _interpreted(kernel.fn).run(*arguments, **options)


def _call(helper, *arguments, **options):
    return _interpreted(helper.fn).rewrite()(*arguments, **options)


def interpret(monkeypatch):
    monkeypatch.setattr(JITFunction, "run", _launch)
    monkeypatch.setattr(JITFunction, "__call__", _call)
    # The interpreter swaps the language for its own at every launch, which takes longer than most. Do it once.
    patch = SimpleNamespace(set_attr=lambda *change: monkeypatch.setattr(*change, raising=False), restore=lambda: None)
    monkeypatch.setattr(interpreter, "_LangPatchScope", lambda: patch)
    interpreter._patch_lang(SimpleNamespace(__globals__={"kernels": tl, "library": tl.core}))
    monkeypatch.setattr(interpreter, "_patch_lang", lambda function: patch)
    # It would also work out an assertion for each integer operation, and then ignore it.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))
