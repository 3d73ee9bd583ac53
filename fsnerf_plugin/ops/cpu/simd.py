"""Float32 vectors for numba kernels.

A `Vec` takes +, -, *, /, abs and comparisons, with another `Vec` or a number. It lowers to LLVM's generic vector
types, so the same kernels compile to AVX on x86 and NEON on Arm. Loads and stores obey NUMBA_BOUNDSCHECK.
The functions here exist only inside kernels.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from fsnerf_plugin.ops.cpu.jit import LANES, allocator, inline

Vec = Any  # for annotations; in a kernel, a vector of floats or of booleans

LOG2_E = 1 / math.log(2)
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class VecType(types.Type):
    def __init__(self, lanes: int, is_mask: bool = False) -> None:
        self.lanes, self.is_mask = lanes, is_mask
        super().__init__(name=f"{'mask' if is_mask else 'vec'}{lanes}")


@register_model(VecType)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: VecType) -> None:
        super().__init__(manager, vec, ir.VectorType(ir.IntType(1) if vec.is_mask else _FLOAT, vec.lanes))


def _define(target: Any, result: Callable[..., Any], *signatures: tuple[Any, ...]) -> Callable[..., Any]:
    """Teach numba `target`: `result` gives its type from the arguments', and the decorated function emits its code."""

    def decorate(emit: Callable[..., Any]) -> Any:
        type_callable(target)(lambda _: result)
        for signature in signatures:
            lower_builtin(target, *signature)(emit)
        return target

    return decorate


def primitive(result: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
    """Define a kernel function, which takes its name and docstring from the function that emits its code."""
    return lambda emit: _define(emit, result, signature)(emit)


def _vec_among(*operands: Any, is_mask: bool = False) -> VecType | None:
    lanes = [operand.lanes for operand in operands if isinstance(operand, VecType)]
    return VecType(lanes[0], is_mask) if lanes else None


def _in_every_lane(builder: Any, value: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, value, _INT(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT, lanes), None))


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, VecType):
        return value
    return _in_every_lane(builder, context.cast(builder, value, kind, types.float32), lanes)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    lanes = signature.return_type.lanes
    return [_spread(context, builder, value, kind, lanes) for value, kind in zip(values, signature.args)]


def _llvm(builder: Any, name: str, returned: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(returned, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{values[-1].type.count}f32")
    return builder.call(function, values, **options)


def _binary(target: Any, emit: Callable[[Any, Any, Any], Any], is_mask: bool = False) -> Any:
    pairs = (VecType, VecType), (VecType, types.Number), (types.Number, VecType)
    define = _define(target, lambda a, b: _vec_among(a, b, is_mask=is_mask), *pairs)
    return define(lambda context, builder, *call: emit(builder, *_operands(context, builder, *call)))


def _unary(target: Any, emit: Callable[[Any, Any], Any]) -> Any:
    define = _define(target, lambda a: _vec_among(a), (VecType,))
    return define(lambda context, builder, signature, values: emit(builder, values[0]))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _binary(
            getattr(operator, _prefix + _name),
            lambda builder, a, b, op=_instruction: getattr(builder, op)(a, b, flags=["contract"]),  # type: ignore[misc]
        )
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _binary(getattr(operator, _name), lambda builder, a, b, op=_sign: builder.fcmp_ordered(op, a, b), True)  # type: ignore[misc]
_binary(operator.and_, lambda builder, a, b: builder.and_(a, b), True)
_define(operator.invert, lambda mask: mask if isinstance(mask, VecType) else None, (VecType,))(
    lambda context, builder, signature, values: builder.not_(values[0])
)
_unary(operator.neg, lambda builder, a: builder.fneg(a))
_unary(abs, lambda builder, a: _llvm(builder, "fabs", a.type, a))


def _new_function() -> Callable[..., Any]:
    return lambda *operands: NotImplemented


# Where `a` is NaN, these two give `b`.
minimum = _binary(_new_function(), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(_new_function(), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
sqrt = _unary(_new_function(), lambda builder, a: _llvm(builder, "sqrt", a.type, a))
ceil = _unary(_new_function(), lambda builder, a: _llvm(builder, "ceil", a.type, a))
floor = _unary(_new_function(), lambda builder, a: _llvm(builder, "floor", a.type, a))


@primitive(lambda mask, a, b: _vec_among(mask), VecType, types.Any, types.Any)
def where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`where(mask, a, b)` picks a or b in each lane."""
    return builder.select(*_operands(context, builder, signature, values))


def _filler(lanes: int) -> Callable[..., Any]:
    @primitive(lambda number: VecType(lanes), types.Number)
    def full(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """`full(number)` puts the number in every lane."""
        return _operands(context, builder, signature, values)[0]

    return full


full, full8, full16 = _filler(LANES), _filler(8), _filler(16)


@primitive(lambda mask: types.int64, VecType)
def lane_bits(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`lane_bits(mask)` returns a bit for each lane, so 0 if none is on."""
    return builder.zext(builder.bitcast(values[0], ir.IntType(values[0].type.count)), ir.IntType(64))


@primitive(lambda bits: types.int64, types.Integer)
def lowest_bit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`lowest_bit(bits)` finds the lowest set bit of an int64 that is not 0."""
    return builder.cttz(values[0], cgutils.true_bit)


@primitive(lambda vec: types.float32, VecType)
def total(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`total(vec)` sums the lanes."""
    return _llvm(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(-0.0), values[0], fastmath=["reassoc"])


# 2^f on [-1/2, 1/2], to 4e-6.
_EXP2_POLYNOMIAL = np.polynomial.Chebyshev.interpolate(np.exp2, 4, [-0.5, 0.5]).convert(kind=np.polynomial.Polynomial)


@primitive(lambda vec: vec, VecType)
def exp2(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`exp2(vec)` raises two to the power of each lane, for powers between -126 and 127."""
    (power,), floats = values, values[0].type
    integers = ir.VectorType(_INT, floats.count)
    # Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    rounder = ir.Constant(floats, [1.5 * 2**23] * floats.count)
    shifted = builder.fadd(power, rounder)
    fraction = builder.fsub(power, builder.fsub(shifted, rounder))
    result, *lower_terms = (ir.Constant(floats, [float(term)] * floats.count) for term in _EXP2_POLYNOMIAL.coef[::-1])
    for term in lower_terms:
        result = builder.fadd(builder.fmul(result, fraction, flags=["contract"]), term, flags=["contract"])
    exponent = builder.shl(builder.bitcast(shifted, integers), ir.Constant(integers, [23] * floats.count))
    return builder.bitcast(builder.add(builder.bitcast(result, integers), exponent), floats)


@primitive(lambda vec: vec, VecType)
def two_to_the(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`two_to_the(vec)` computes `exp2` of whole numbers exactly."""
    floats = values[0].type
    integers = ir.VectorType(_INT, floats.count)
    biased = builder.bitcast(builder.fadd(values[0], ir.Constant(floats, [2.0**23 + 127] * floats.count)), integers)
    return builder.bitcast(builder.shl(biased, ir.Constant(integers, [23] * floats.count)), floats)


@primitive(lambda vec: types.UniTuple(vec, 2), VecType)
def _exponent_and_rest(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Split x = 2^e m into e and m, with m between the square roots of 1/2 and 2."""
    floats = values[0].type
    integers = ir.VectorType(_INT, floats.count)
    bits, shift = builder.bitcast(values[0], integers), ir.Constant(integers, [23] * floats.count)
    root = ir.Constant(integers, [int(np.float32(0.5**0.5).view(np.int32))] * floats.count)
    exponent = builder.ashr(builder.sub(bits, root), shift)
    rest = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), floats)
    return context.make_tuple(builder, signature.return_type, [builder.sitofp(exponent, floats), rest])


@inline
def log2(x: Vec) -> Vec:
    """Take log2 of positive, normal numbers, by the series of artanh. Others give a finite, meaningless number."""
    exponent, rest = _exponent_and_rest(x)
    ratio = (rest - 1.0) / (rest + 1.0)
    square = ratio * ratio
    return exponent + ratio * (2 * LOG2_E) * (1.0 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))


@inline
def exp(x: Vec) -> Vec:
    """Return e^x, held between 2^-100 and 2^100. NaN stays NaN."""
    return where(x == x, exp2(minimum(maximum(x * LOG2_E, -100.0), 100.0)), x)


def _address(context: Any, builder: Any, signature: Any, values: Any, lanes: int) -> Any:
    """Return a pointer to `lanes` floats of the array values[0], from its flat index values[1]."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), ir.VectorType(_FLOAT, lanes).as_pointer())


def if_floats(array: Any, result: Any) -> Any:
    return result if isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C" else None


def _loader(lanes: int) -> Callable[..., Any]:
    @primitive(lambda array, index: if_floats(array, VecType(lanes)), types.Array, types.Integer)
    def load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """`load(array, flat_index)` reads a vector."""
        return builder.load(_address(context, builder, signature, values, lanes), align=4)

    return load


load, load4, load8, load16 = map(_loader, (LANES, 4, 8, 16))


@primitive(lambda array, index: if_floats(array, types.float32), types.Array, types.Integer)
def load1(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`load1(array, flat_index)` reads one float, without numba's test for a negative index."""
    return builder.load(builder.bitcast(_address(context, builder, signature, values, 1), _FLOAT.as_pointer()))


@primitive(lambda array, index, gap: if_floats(array, VecType(LANES)), types.Array, types.Integer, types.Integer)
def load_quads(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`load_quads(array, flat_index, gap)` reads four floats from there, four from `gap` further on, and so on."""
    array, index, gap = values
    indices = (builder.add(index, builder.mul(gap, gap.type(k))) for k in range(LANES // 4))
    parts = [builder.load(_address(context, builder, signature, (array, at), 4), align=4) for at in indices]
    while len(parts) > 1:
        both = ir.Constant(ir.VectorType(_INT, 2 * parts[0].type.count), list(range(2 * parts[0].type.count)))
        parts = [builder.shuffle_vector(*pair, both) for pair in zip(parts[::2], parts[1::2])]
    return parts[0]


@primitive(lambda array, index, vec: if_floats(array, types.none), types.Array, types.Integer, VecType)
def store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`store(array, flat_index, vec)` writes a vector."""
    builder.store(values[2], _address(context, builder, signature, values, values[2].type.count), align=4)
    return context.get_dummy_value()


@primitive(lambda array, index: types.none, types.Array, types.Integer)
def prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`prefetch(array, flat_index)` starts to bring an entry into the cache. An index out of range does no harm."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    address = builder.bitcast(builder.gep(array.data, [index]), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
    # For reading, into every level of the cache, as data.
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *map(_INT, (0, 3, 1))]
    )
    return context.get_dummy_value()


@primitive(lambda words, indices: types.UniTuple(indices, 4), types.Array, VecType)
def bytes_at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`bytes_at(words, indices)` gathers the four bytes of each lane's word in a flat int32 array, lowest first."""
    words, floats = context.make_array(signature.args[0])(context, builder, values[0]), values[1].type
    integers = ir.VectorType(_INT, floats.count)
    indices, found = builder.fptosi(values[1], integers), ir.Constant(integers, ir.Undefined)
    for lane in range(floats.count):
        index = builder.zext(builder.extract_element(indices, _INT(lane)), words.nitems.type)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, words.nitems)
        found = builder.insert_element(found, builder.load(builder.gep(words.data, [index])), _INT(lane))
    shifted = (builder.lshr(found, ir.Constant(integers, [bits] * floats.count)) for bits in (0, 8, 16, 24))
    parts = [
        builder.sitofp(builder.and_(part, ir.Constant(integers, [255] * floats.count)), floats) for part in shifted
    ]
    return context.make_tuple(builder, signature.return_type, parts)


@primitive(lambda table, rows, columns: rows, types.Array, VecType, VecType)
def entries_at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`entries_at(table, rows, columns)` gathers each lane's entry from a table of bytes or booleans."""
    table, lanes = context.make_array(signature.args[0])(context, builder, values[0]), values[1].type.count
    rows, columns = (builder.fptosi(floats, ir.VectorType(_INT, lanes)) for floats in values[1:])
    width = builder.trunc(cgutils.unpack_tuple(builder, table.shape)[1], _INT)
    indices = builder.add(builder.mul(rows, _in_every_lane(builder, width, lanes)), columns)
    found = ir.Constant(ir.VectorType(ir.IntType(8), lanes), None)
    for lane in range(lanes):
        index = builder.zext(builder.extract_element(indices, _INT(lane)), table.nitems.type)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, table.nitems)
        found = builder.insert_element(found, builder.load(builder.gep(table.data, [index])), _INT(lane))
    return builder.uitofp(found, values[1].type)


@primitive(lambda counter: types.int64, types.Array)
def claim(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`claim(counter)` takes the next item of a job that threads share, from an int64 array that starts at zero."""
    counter = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.atomic_rmw("add", counter.data, ir.IntType(64)(1), "monotonic")


@allocator
def aligned_zeros(size: int) -> Float[np.ndarray, " size"]:
    """Allocate zeros aligned to a cache line, so that no vector straddles two."""
    memory = np.zeros(size + 16, np.float32)
    start = -(np.int64(memory.ctypes.data) >> 2) & 15
    return memory[start : start + size]


@inline
def clear(values: Float[np.ndarray, "*shape"]) -> None:
    """Zero the array, several times quicker than numba's assignment to a slice."""
    for index in range(values.size):
        values.flat[index] = 0.0


LANE_INDEX = np.arange(LANES, dtype=np.float32)
