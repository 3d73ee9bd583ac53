"""Marches and evaluates in one kernel, so that a ray ends at its first surface and nothing leaves the cache.

A thread keeps some hundreds of rays under way. Each probes the grid in turn, and those that find an occupied cell join
a wave of samples, which goes through the field together. A ray that has ended gives its slot to the next.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from fsnerf_plugin.ops.contracts import Field, Sampler, Samples, Sums, Traced, check_tables, offsets_from_counts
from fsnerf_plugin.ops.cpu.decoding import copy_rows, new_table
from fsnerf_plugin.ops.cpu.hashgrid import RUN, HashEncode
from fsnerf_plugin.ops.cpu.jit import allocator, array, empty, inline, kernel, share
from fsnerf_plugin.ops.cpu.locating import locate
from fsnerf_plugin.ops.cpu.marching import MAX_SAMPLES_PER_RAY
from fsnerf_plugin.ops.cpu.matrices import HEAD_WIDTH, Layers, layers_of
from fsnerf_plugin.ops.cpu.simd import LANES, claim, lane_bits, load, load4, load8, lowest_bit, store, where
from fsnerf_plugin.ops.cpu.skipping import Ladder, clearances, first_and_last, ladder_of, probe
from fsnerf_plugin.ops.cpu.tables import column, columns3, columns8, put
from fsnerf_plugin.ops.cpu.threads import run_parallel, thread_count
from fsnerf_plugin.ops.cpu.waves import ROW_SIZE, START, evaluate, new_scratch

_SLOTS = 512
_RAYS_PER_CLAIM = 64


class Record(NamedTuple):
    """The samples of one thread, in the order that they were met."""

    places: Int[np.ndarray, "samples 2"]
    """Each one's ray, and its rank along that."""
    intervals: Float[np.ndarray, "samples 2"]
    features: Float[np.ndarray, "samples levels*4"]


@kernel
def _stretches(
    origins: Float[np.ndarray, "rays 3"],
    directions: Float[np.ndarray, "rays 3"],
    nears: Float[np.ndarray, " rays"],
    fars: Float[np.ndarray, " rays"],
    levels: int,
    ladder: Ladder,
    rays: Float[np.ndarray, "rays 8"],
    part: int,
    parts: int,
) -> None:
    """Give each ray a row: its origin, its direction, its first rung and its last."""
    first, last = share((len(origins) + LANES - 1) // LANES, part, parts)
    for row in range(first * LANES, last * LANES, LANES):
        origin, direction = columns3(origins, row), columns3(directions, row)
        rungs = first_and_last(origin, direction, column(nears, row), column(fars, row), levels, ladder)
        put(rays, row, origin + direction + rungs)


@allocator
def _with_room(record: Record, filled: int, rows: int) -> Record:
    places, intervals = np.empty((rows, 2), np.int32), np.empty((rows, 2), np.float32)
    larger = Record(places, intervals, np.empty((rows, record.features.shape[1]), np.float32))
    for row in range(filled):
        for k in range(2):
            places[row, k], intervals[row, k] = record.places[row, k], record.intervals[row, k]
    copy_rows(record.features, larger.features, filled, record.features.shape[1])
    return larger


@inline
def _next_ray(queue: Int[np.ndarray, " 2"], claims: Int[np.ndarray, " 1"], count: int) -> int:
    """Take a ray from this thread's claim, or from a new one. `queue` is the claim's range. With none left, give -1."""
    if queue[0] == queue[1] and queue[1] < count:
        queue[0] = min(claim(claims) * _RAYS_PER_CLAIM, count)
        queue[1] = min(queue[0] + _RAYS_PER_CLAIM, count)
    if queue[0] == queue[1]:
        return -1
    queue[0] += 1
    return queue[0] - 1


@kernel
def _trace(
    rays: Float[np.ndarray, "rays 8"],
    grid: UInt8[np.ndarray, "levels*res*res res"],
    ladder: Ladder,
    cutoff: float,
    tables: Float[np.ndarray, "levels entries 4"],
    resolutions: Float[np.ndarray, " levels"],
    layers: Layers,
    view_dependence: float,
    sums: Float[np.ndarray, "rays 4"],
    transmittances: Float[np.ndarray, " rays"],
    counts: Int[np.ndarray, " rays"],
    room: int,
    claims: Int[np.ndarray, " 1"],
    part: int,
    parts: int,
) -> tuple[Record, int]:
    """Trace rays into `sums`. With `room`, also return a record of the samples, and how many rows of it they fill."""
    scratch, width = new_scratch(layers), tables.shape[0] * tables.shape[2]
    wave, raw = scratch.wave, scratch.raw
    nothing = Record(np.empty((0, 2), np.int32), np.empty((0, 2), np.float32), np.empty((0, width), np.float32))
    record, filled = _with_room(nothing, 0, room), 0
    # A slot's ray has ended when its rung has reached its last. One with no ray has NaN for that.
    slots, rungs, lasts = new_table(_SLOTS, ROW_SIZE), np.zeros(_SLOTS, np.float32), np.zeros(_SLOTS, np.float32)
    ray_of, slot_of = np.zeros(_SLOTS, np.uint64), np.zeros(RUN, np.uint64)
    interval, queue, busy, row = np.zeros(2 * LANES, np.float32), np.zeros(2, np.int64), _SLOTS, 0
    while busy:
        count = 0
        # At most once round, so that no ray has two samples in a wave.
        for _ in range(_SLOTS // LANES):
            row = (row + LANES) % _SLOTS
            lanes = lane_bits(load(rungs, row) >= load(lasts, row))
            while lanes:
                slot, lanes = np.uint64(row + lowest_bit(lanes)), lanes & lanes - 1
                ray = _next_ray(queue, claims, len(rays))
                if ray < 0:
                    lasts[slot], busy = np.nan, busy - 1
                else:
                    store(slots, np.int64(slot) * ROW_SIZE, load8(rays, ray * ROW_SIZE))
                    ray_of[slot], rungs[slot], lasts[slot] = ray, rays[ray, START], rays[ray, START + 1]
            rung = load(rungs, row)
            going = rung < load(lasts, row)
            if not lane_bits(going):
                continue
            x, y, z, along_x, along_y, along_z, _, _ = columns8(slots, row)
            start, end, found, following = probe((x, y, z), (along_x, along_y, along_z), rung, grid, ladder)
            store(rungs, row, where(going, following, rung))
            store(interval, 0, start)
            store(interval, LANES, end)
            lanes = lane_bits(going & found)
            while lanes:
                lane, lanes, at = lowest_bit(lanes), lanes & lanes - 1, np.uint64(count)
                store(wave, count * ROW_SIZE, load8(slots, (row + lane) * ROW_SIZE))
                wave[at, START], wave[at, START + 1] = interval[np.uint64(lane)], interval[np.uint64(LANES + lane)]
                slot_of[at], count = row + lane, count + 1
            if count > RUN - LANES:
                break
        if not count:
            continue
        evaluate(scratch, count, tables, resolutions, layers, view_dependence)
        if room:
            if filled + count > len(record.places):
                record = _with_room(record, filled, 2 * (filled + count))
            copy_rows(scratch.features, record.features[filled:], count, width)
            for k in range(count):
                at, kept = np.uint64(k), np.uint64(filled + k)
                own = ray_of[slot_of[at]]
                record.places[kept, 0], record.places[kept, 1] = own, counts[own]
                record.intervals[kept, 0], record.intervals[kept, 1] = wave[at, START], wave[at, START + 1]
            filled += count
        for k in range(count):
            at = np.uint64(k)
            slot = slot_of[at]
            own = ray_of[slot]
            before = transmittances[own]
            transmittances[own] = after = before * raw[at, 4]
            added = load4(raw, k * HEAD_WIDTH) * (before - after)
            store(sums, np.int64(own) * 4, load4(sums, np.int64(own) * 4) + added)
            counts[own] += 1
            rungs[slot] = np.inf if (after < cutoff) | (counts[own] >= MAX_SAMPLES_PER_RAY) else rungs[slot]
    return record, filled


@kernel
def _sort(
    record: Record,
    filled: int,
    offsets: Int[np.ndarray, " rays_plus_1"],
    ray_indices: Int[np.ndarray, " samples"],
    t_starts: Float[np.ndarray, " samples"],
    t_ends: Float[np.ndarray, " samples"],
    features: Float[np.ndarray, "samples levels*4"],
) -> None:
    """Put a thread's samples in their places among all."""
    width = features.shape[1]
    for row in range(np.uint64(filled)):
        ray = np.uint64(record.places[row, 0])
        at = np.uint64(offsets[ray] + record.places[row, 1])
        ray_indices[at], t_starts[at], t_ends[at] = ray, record.intervals[row, 0], record.intervals[row, 1]
        for k in range(0, width, 4):
            store(features, np.int64(at) * width + k, load4(record.features, np.int64(row) * width + k))


def _run(
    rays: tuple[Tensor, Tensor, Tensor, Tensor], sampler: Sampler, field: Field, records: bool
) -> tuple[Sums, Int[Tensor, " rays"], list[tuple[Record, int]]]:
    check_tables(field.tables, field.resolutions)
    count, ladder = len(rays[0]), ladder_of(float(sampler.step_size), float(sampler.cone_angle))
    rows, parts = array(empty(count, ROW_SIZE)), thread_count(count)
    run_parallel(_stretches, parts, *map(array, rays), len(sampler.occupied), ladder, rows)
    sums, transmittances, counts = empty(count, 4).zero_(), empty(count).fill_(1), np.zeros(count, np.int64)
    marching = rows, clearances(sampler.occupied), ladder, float(sampler.cutoff)
    network = array(field.tables), array(field.resolutions), layers_of(*field[2:6]), float(field.view_dependence)
    results, room = (array(sums), array(transmittances), counts), records * (RUN + 24 * count // parts)
    found = run_parallel(_trace, parts, *marching, *network, *results, room, np.zeros(1, np.int64))
    return Sums(sums[:, :3], sums[:, 3], 1 - transmittances), torch.from_numpy(counts), found


def trace(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    sampler: Sampler,
    field: Field,
) -> Traced:
    _, counts, found = _run((origins, directions, nears, fars), sampler, field, records=True)
    offsets, count = offsets_from_counts(counts), sum(filled for _, filled in found)
    samples = Samples(offsets.new_empty(count), empty(count), empty(count), offsets)
    features = empty(count, field.hidden_weight.shape[1])
    packed = offsets.numpy(), *(values.numpy() for values in samples[:3]), features.numpy()
    run_parallel(lambda part, parts: _sort(*found[part], *packed), len(found))
    points = locate(origins, directions, samples)
    return Traced(samples, HashEncode.apply(points, field.tables, field.resolutions, packed[-1]))


def draw(
    origins: Float[Tensor, "rays 3"],
    directions: Float[Tensor, "rays 3"],
    nears: Float[Tensor, " rays"],
    fars: Float[Tensor, " rays"],
    sampler: Sampler,
    field: Field,
) -> Sums:
    return _run((origins, directions, nears, fars), sampler, field, records=False)[0]
