"""Between tables, which have a row for each item, and vectors, which hold one column of LANES items.

Whole vectors are read and shuffled, which is several times quicker than fetching each lane.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fsnerf_plugin.ops.cpu.simd import LANES, VecType, if_floats, primitive

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _shuffled(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


def _picked(builder: Any, vectors: Sequence[Any], places: Sequence[int]) -> Any:
    """Pick the floats at these places in two or more vectors laid end to end."""
    result = _shuffled(builder, vectors[0], vectors[1], [place if place < 2 * LANES else 0 for place in places])
    for index, vector in enumerate(vectors[2:], 2):
        lanes = [LANES + place % LANES if place // LANES == index else lane for lane, place in enumerate(places)]
        result = _shuffled(builder, result, vector, lanes)
    return result


def _to_columns(builder: Any, vectors: list[Any]) -> list[Any]:
    """Deal the floats out to two or three streams, and each of those again, until a stream is one column."""
    if len(vectors) == 1:
        return vectors
    ways = 3 if len(vectors) % 2 else 2
    columns = list(vectors)
    for way in range(ways):
        places = range(way, ways * LANES, ways)
        stream = [_picked(builder, vectors[at : at + ways], places) for at in range(0, len(vectors), ways)]
        columns[way::ways] = _to_columns(builder, stream)
    return columns


def _to_rows(builder: Any, columns: list[Any]) -> list[Any]:
    if len(columns) == 1:
        return columns
    ways = 3 if len(columns) % 2 else 2
    places = [at % ways * LANES + at // ways for at in range(ways * LANES)]
    streams = [_to_rows(builder, columns[way::ways]) for way in range(ways)]
    starts = range(0, len(places), LANES)
    return [_picked(builder, group, places[at : at + LANES]) for group in zip(*streams) for at in starts]


def _rows(context: Any, builder: Any, signature: Any, values: Any, width: int) -> tuple[Any, Any, Any, Any]:
    """Return the rows' address, the floats left in the table, whether those are too few, and room for all rows."""
    table = context.make_array(signature.args[0])(context, builder, values[0])
    row = context.cast(builder, values[1], signature.args[1], types.intp)
    start = builder.mul(row, row.type(width))
    if context.enable_boundscheck:
        for end in (start, builder.add(start, row.type(width - 1))):
            cgutils.do_boundscheck(context, builder, end, table.nitems)
    left = builder.sub(table.nitems, start)
    spare = builder.bitcast(cgutils.alloca_once(builder, _VECTOR, width), table.data.type)
    return builder.gep(table.data, [start]), left, builder.icmp_signed("<", left, row.type(width * LANES)), spare


def _vector_addresses(builder: Any, address: Any, count: int) -> list[Any]:
    return [cgutils.gep(builder, builder.bitcast(address, _VECTOR.as_pointer()), index) for index in range(count)]


def _reader(width: int) -> Callable[..., Any]:
    result = VecType(LANES) if width == 1 else types.UniTuple(VecType(LANES), width)

    @primitive(lambda table, row: if_floats(table, result), types.Array, types.Integer)
    def columns(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """`columns(table, row)` reads the columns of LANES rows from this one on. Rows past the end are zeros."""
        address, left, is_short, spare = _rows(context, builder, signature, values, width)
        with builder.if_then(is_short, likely=False):
            cgutils.memset(builder, spare, left.type(4 * width * LANES), 0)
            cgutils.raw_memcpy(builder, spare, address, left, 4)
        places = _vector_addresses(builder, builder.select(is_short, spare, address), width)
        found = _to_columns(builder, [builder.load(place, align=4) for place in places])
        return found[0] if width == 1 else context.make_tuple(builder, result, found)

    return columns


column, columns2, columns3, columns4, columns8, columns9, columns16 = map(_reader, (1, 2, 3, 4, 8, 9, 16))


@primitive(lambda table, row, columns: if_floats(table, types.none), types.Array, types.Integer, types.Any)
def put(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`put(table, row, columns)` writes a vector to each column of the table. Lanes past its end are dropped."""
    columns = [values[2]] if isinstance(signature.args[2], VecType) else cgutils.unpack_tuple(builder, values[2])
    address, left, is_short, spare = _rows(context, builder, signature, values, len(columns))
    places = _vector_addresses(builder, builder.select(is_short, spare, address), len(columns))
    for place, vector in zip(places, _to_rows(builder, list(columns))):
        builder.store(vector, place, align=4)
    with builder.if_then(is_short, likely=False):
        cgutils.raw_memcpy(builder, address, spare, left, 4)
    return context.get_dummy_value()


@primitive(lambda vectors: VecType(16), types.UniTuple)
def totals(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """`totals(vectors)` sums each of up to 16 vectors, into one row of 16 floats."""
    vectors, zeros = list(cgutils.unpack_tuple(builder, values[0])), ir.Constant(_VECTOR, None)
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], zeros])
        vectors = [builder.fadd(*_to_columns(builder, list(pair))) for pair in pairs]
    return _shuffled(builder, vectors[0], [*vectors, zeros][1], range(16))
