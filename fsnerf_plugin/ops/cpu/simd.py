"""Float32 vectors for numba kernels.

A `Vec` takes +, -, *, /, abs and comparisons, with another `Vec` or a number. It lowers to LLVM's generic vector
types, so the same kernels compile to AVX on x86 and NEON on Arm. Loads and stores obey NUMBA_BOUNDSCHECK.
The functions here exist only inside kernels.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from fsnerf_plugin.ops.cpu.jit import allocator, inline

LANES = 8
Vec = Any  # for annotations; in a kernel, a vector of floats or of booleans

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class _VecType(types.Type):
    def __init__(self, lanes: int, is_mask: bool = False) -> None:
        self.lanes, self.is_mask = lanes, is_mask
        super().__init__(name=f"{'mask' if is_mask else 'vec'}{lanes}")


@register_model(_VecType)
class _VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: _VecType) -> None:
        super().__init__(manager, vec, ir.VectorType(ir.IntType(1) if vec.is_mask else _FLOAT, vec.lanes))


def _define(target: Any, result: Callable[..., Any], *signatures: tuple[Any, ...]) -> Callable[..., Any]:
    """Teach numba `target`: `result` gives its type from the arguments', and the decorated function emits its code."""

    def decorate(emit: Callable[..., Any]) -> Any:
        type_callable(target)(lambda _: result)
        for signature in signatures:
            lower_builtin(target, *signature)(emit)
        return target

    return decorate


def _primitive(result: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
    """A new kernel function, which takes its name and docstring from the function that emits its code."""
    return lambda emit: _define(emit, result, signature)(emit)


def _vec_among(*operands: Any, is_mask: bool = False) -> _VecType | None:
    lanes = [operand.lanes for operand in operands if isinstance(operand, _VecType)]
    return _VecType(lanes[0], is_mask) if lanes else None


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, _VecType):
        return value
    blank = ir.Constant(ir.VectorType(_FLOAT, lanes), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, types.float32), _INT(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT, lanes), None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    lanes = signature.return_type.lanes
    return [_spread(context, builder, value, kind, lanes) for value, kind in zip(values, signature.args)]


def _llvm(builder: Any, name: str, returned: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(returned, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{values[-1].type.count}f32")
    return builder.call(function, values, **options)


def _binary(target: Any, emit: Callable[[Any, Any, Any], Any], is_mask: bool = False) -> Any:
    pairs = (_VecType, _VecType), (_VecType, types.Number), (types.Number, _VecType)
    define = _define(target, lambda a, b: _vec_among(a, b, is_mask=is_mask), *pairs)
    return define(lambda context, builder, *call: emit(builder, *_operands(context, builder, *call)))


def _unary(target: Any, emit: Callable[[Any, Any], Any]) -> Any:
    define = _define(target, lambda a: _vec_among(a), (_VecType,))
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


@_primitive(lambda mask, a, b: _vec_among(mask), _VecType, types.Any, types.Any)
def where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """where(mask, a, b)"""
    return builder.select(*_operands(context, builder, signature, values))


@_primitive(lambda number: _VecType(LANES), types.Number)
def full(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """full(number): the number in every lane."""
    return _operands(context, builder, signature, values)[0]


@_primitive(lambda vec: types.float32, _VecType)
def total(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """total(vec): the sum of the lanes."""
    return _llvm(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(-0.0), values[0], fastmath=["reassoc"])


# 2^f on [-1/2, 1/2], to 4e-6.
_EXP2_POLYNOMIAL = np.polynomial.Chebyshev.interpolate(np.exp2, 4, [-0.5, 0.5]).convert(kind=np.polynomial.Polynomial)


@_primitive(lambda vec: vec, _VecType)
def exp2(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """exp2(vec): two to the power of each lane, for powers between -126 and 127."""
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


def _address(context: Any, builder: Any, signature: Any, values: Any, lanes: int) -> Any:
    """A pointer to `lanes` floats of the array values[0], from its flat index values[1]."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), ir.VectorType(_FLOAT, lanes).as_pointer())


def _if_floats(array: Any, result: Any) -> Any:
    return result if isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C" else None


def _loader(lanes: int) -> Callable[..., Any]:
    @_primitive(lambda array, index: _if_floats(array, _VecType(lanes)), types.Array, types.Integer)
    def load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """load(array, flat_index)"""
        return builder.load(_address(context, builder, signature, values, lanes), align=4)

    return load


load, load4, load16 = _loader(LANES), _loader(4), _loader(16)


@_primitive(lambda array, index, vec: _if_floats(array, types.none), types.Array, types.Integer, _VecType)
def store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """store(array, flat_index, vec)"""
    builder.store(values[2], _address(context, builder, signature, values, values[2].type.count), align=4)
    return context.get_dummy_value()


@_primitive(lambda array, index: types.none, types.Array, types.Integer)
def prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """prefetch(array, flat_index): start bringing it into the cache. An index outside the array does no harm."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    address = builder.bitcast(builder.gep(array.data, [index]), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
    # For reading, into every level of the cache, as data.
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *map(_INT, (0, 3, 1))]
    )
    return context.get_dummy_value()


def _column_addresses(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Pointers to table[row + lane, column]. Lanes past the table's end repeat its last row."""
    table = context.make_array(signature.args[0])(context, builder, values[0])
    first, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    rows, width = cgutils.unpack_tuple(builder, table.shape)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, first, rows)
        cgutils.do_boundscheck(context, builder, column, width)
    last = builder.sub(rows, rows.type(1))
    wanted = (builder.add(first, first.type(lane)) for lane in range(LANES))
    clamped = (builder.select(builder.icmp_signed("<", row, last), row, last) for row in wanted)
    return [builder.gep(table.data, [builder.add(builder.mul(row, width), column)]) for row in clamped]


@_primitive(lambda table, row, column: _if_floats(table, _VecType(LANES)), types.Array, types.Integer, types.Integer)
def gather(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """gather(table, row, column): one column of LANES consecutive rows."""
    vec = ir.Constant(ir.VectorType(_FLOAT, LANES), ir.Undefined)
    for lane, address in enumerate(_column_addresses(context, builder, signature, values)):
        vec = builder.insert_element(vec, builder.load(address), _INT(lane))
    return vec


@_primitive(
    lambda table, row, column, vec: _if_floats(table, types.none), types.Array, types.Integer, types.Integer, _VecType
)
def scatter(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """scatter(table, row, column, vec): the reverse of `gather`."""
    # Backwards, so that the last row ends up with its own lane and not a repeat's.
    for lane, address in reversed(list(enumerate(_column_addresses(context, builder, signature, values)))):
        builder.store(builder.extract_element(values[3], _INT(lane)), address)
    return context.get_dummy_value()


@_primitive(lambda words, indices: types.UniTuple(indices, 4), types.Array, _VecType)
def bytes_at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """bytes_at(words, indices): from a flat int32 array, the four bytes of each lane's word, lowest first."""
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


@_primitive(lambda counter: types.int64, types.Array)
def claim(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """claim(counter): the next item of a job that threads share, from an int64 array that starts at zero."""
    counter = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.atomic_rmw("add", counter.data, ir.IntType(64)(1), "monotonic")


@allocator
def aligned_zeros(size: int) -> Float[np.ndarray, " size"]:
    """Aligned to a cache line, so that no vector straddles two."""
    memory = np.zeros(size + 16, np.float32)
    start = -(np.int64(memory.ctypes.data) >> 2) & 15
    return memory[start : start + size]


@inline
def clear(values: Float[np.ndarray, "*shape"]) -> None:
    """Several times quicker than numba's assignment to a slice."""
    for index in range(values.size):
        values.flat[index] = 0.0


LANE_INDEX = np.arange(LANES, dtype=np.float32)
