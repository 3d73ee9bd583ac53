"""Three-vectors whose components are `Vec`s: the same arithmetic for LANES Gaussians at once."""

from fsnerf_plugin.ops.cpu.jit import inline
from fsnerf_plugin.ops.cpu.simd import Vec, where

Triple = tuple[Vec, Vec, Vec]


@inline
def dot(a: Triple, b: Triple) -> Vec:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def add(a: Triple, b: Triple) -> Triple:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def times(a: Triple, factor: Vec) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def only(mask: Vec, a: Triple) -> Triple:
    """Zero `a` where the mask is off, even if it is NaN there."""
    return where(mask, a[0], 0.0), where(mask, a[1], 0.0), where(mask, a[2], 0.0)
