"""A symmetric matrix times a block of vectors, reading or computing each entry once."""

import functools
import math
from typing import Any

import numpy as np

from calib_fast._compiler.cpu import MR, SQUARE, WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, item, load, store, transpose, window
from calib_fast._compiler.record import allocate_aligned
from calib_fast._compiler.tasks import PARALLEL_THRESHOLD_NS, Tasks
from calib_fast._compiler.threads import count_available_threads
from calib_fast._compiler.vector import Vector, fma, splat
from calib_fast._kernels.spaces.entries import Entries, estimate_entry_ns, prefetch_entry
from calib_fast._types import Floats, Ints

_SPAN = 256
"""Columns in a strip. MR rows of them stay in the L1 cache while every vector passes."""
_STRIDE = _SPAN + WIDTH + MR  # space for a last whole vector; and no power of two
_STRIP = MR * _STRIDE
_NS_PER_ENTRY_AND_VECTOR = 0.08
_MAX_TASK_NS = 1e8


@inline
def _sum_rows(sums: Floats) -> Vector:
    transpose(sums, MR)
    totals = load(sums, 0, MR, MR)
    for r in range(1, MR):
        totals = totals + load(sums, r * MR, MR, MR)
    return totals


@inline
def _multiply_strip(
    source: Any,
    strip: Floats,
    i: int,
    column_start: int,
    column_stop: int,
    x: Floats,
    y: Floats,
    u: int,
    v: int,
) -> None:
    """Add to `y` the products of the strip and its transpose with two vectors, at u and v."""
    sums_u, sums_v = allocate_local(SQUARE), allocate_local(SQUARE)
    for r in range(MR):
        store(sums_u, r * MR, MR, splat(0.0, MR))
        store(sums_v, r * MR, MR, splat(0.0, MR))
    for j in range(column_start, column_stop, MR):
        x_u, x_v = load(x, u + j, MR, MR), load(x, v + j, MR, MR)
        y_u, y_v = load(y, u + j, MR, MR), load(y, v + j, MR, MR)
        for r in range(0, MR, 2):  # half of the next strip's rows, while the arithmetic runs
            prefetch_entry(source, i + r + (u > 0), j + _SPAN)
        for r in range(MR):
            entries = load(strip, r * _STRIDE + j - column_start, MR, MR)
            store(sums_u, r * MR, MR, fma(entries, x_u, load(sums_u, r * MR, MR, MR)))
            store(sums_v, r * MR, MR, fma(entries, x_v, load(sums_v, r * MR, MR, MR)))
            y_u = fma(entries, item(x, u + i + r), y_u)
            y_v = fma(entries, item(x, v + i + r), y_v)
        store(y, u + j, MR, y_u)
        store(y, v + j, MR, y_v)
    store(y, u + i, MR, load(y, u + i, MR, MR) + _sum_rows(sums_u))
    store(y, v + i, MR, load(y, v + i, MR, MR) + _sum_rows(sums_v))


@functools.cache
def _make_product_tasks(entries: Entries) -> Tasks:
    @Tasks
    @inline
    def multiply_row_block(
        task: int, source: Any, size: int, row_blocks: Ints, x: Floats, partials: Floats
    ) -> None:
        y, strip = window(partials, task * x.size, x.size), allocate_local(_STRIP)
        for k in range(0, len(y), MR):
            store(y, k, MR, splat(0.0, MR))
        # The padding of x is 0, so the entries that multiply it must be finite.
        for k in range(0, _STRIP, MR):
            store(strip, k, MR, splat(0.0, MR))
        for i in range(row_blocks[task], row_blocks[task + 1], MR):
            for column_start in range(i, size, _SPAN):
                column_stop = min(column_start + _SPAN, size)
                for r in range(MR):
                    store(strip, r * _STRIDE, MR, splat(0.0, MR))
                    for j in range(max(column_start, i + r + 1), column_stop, WIDTH):
                        values = entries(source, i + r, j, size - j)
                        store(strip, r * _STRIDE + j - column_start, WIDTH, values)
                for u in range(0, x.size, 2 * x.shape[1]):
                    v = u + x.shape[1]
                    _multiply_strip(source, strip, i, column_start, column_stop, x, y, u, v)

    return multiply_row_block


def multiply_off_diagonal(entries: Entries, source: Any, vectors: Floats) -> Floats:
    """``vectors @ A``, where A is symmetric with these `entries` above a diagonal of zeros."""
    count, size = vectors.shape
    padded = count + count % 2, size + -size % MR
    x = allocate_aligned(math.prod(padded)).reshape(padded)
    x[:count, :size], x[count:], x[:, size:] = vectors, 0, 0

    nanoseconds = size * size / 2 * (estimate_entry_ns(source) + count * _NS_PER_ENTRY_AND_VECTOR)
    task_count = count_available_threads() if nanoseconds >= PARALLEL_THRESHOLD_NS else 1
    round_count = math.ceil(nanoseconds / task_count / _MAX_TASK_NS)
    block_count = task_count * round_count
    # Row blocks of equal area, each with a product of its own.
    fractions = (1 - math.sqrt(1 - row_block / block_count) for row_block in range(block_count + 1))
    row_blocks = np.array([MR * math.ceil(size * fraction / MR) for fraction in fractions])
    partials = allocate_aligned(task_count * x.size).reshape(task_count, *padded)
    run_tasks, product = _make_product_tasks(entries), np.zeros((count, size))
    round_ns = nanoseconds / round_count
    for start in range(0, block_count, task_count):
        run_tasks(task_count, round_ns, source, size, row_blocks[start:], x, partials)
        product += partials[:, :count, :size].sum(axis=0)
    return product
