"""Finding the pairs that the tiled kernel may have computed inexactly, and computing them again.

A pair (i, j) is trusted if its result is finite and at least ``row_floors[i] + column_floors[j]``.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, load, window
from calib_fast._compiler.tasks import Tasks
from calib_fast._compiler.vector import lane_indices, maximum, reduce_max, splat, where
from calib_fast._kernels.pairs.direct import PairKernel
from calib_fast._kernels.pairs.target import Target, store_pair
from calib_fast._kernels.scoring.data import unpack
from calib_fast._types import Floats, Ints, Reals

_ROWS_PER_TASK, _NS_PER_CHECK = 16, 0.3


class CheckedBlock(NamedTuple):
    target: Target
    row_floors: Floats
    column_floors: Floats


class Rows(NamedTuple):
    """Some models of one side of a block."""

    values: Reals
    value_rows: Ints
    """Their rows in `values`."""
    indices: Ints
    """Their indices in the block."""


@inline
def _is_trusted(block: CheckedBlock, i: int, j: int) -> bool:
    value = item(block.target.values, block.target.rows[i] + j)
    return item(block.row_floors, i) + item(block.column_floors, j) <= value < math.inf


@Tasks
@inline
def _flag_rows(task: int, block: CheckedBlock, row_flags: Floats, column_flags: Floats) -> None:
    """Tasks share `column_flags`, to which they only ever write 1."""
    target = block.target
    for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, len(target.rows))):
        start, row_floor = i + 1 if target.triangular else 0, item(block.row_floors, i)
        if target.triangular and len(target.mirror):
            target.values[target.rows[i] + i] = 0.0  # it is NaN for a model that overflowed
        flags = splat(0.0, WIDTH)
        for j in range(start, target.n_columns, WIDTH):
            count = target.n_columns - j
            values = load(target.values, target.rows[i] + j, count, WIDTH)
            floors = load(block.column_floors, j, count, WIDTH) + row_floor
            is_suspect = where(values < floors, 1.0, where(values < math.inf, 0.0, 1.0))
            flags = maximum(flags, where(lane_indices(WIDTH) < count, is_suspect, 0.0))
        row_flags[i] = reduce_max(flags)
        for j in range(start, target.n_columns if row_flags[i] else 0):
            if not _is_trusted(block, i, j):
                column_flags[j] = 1.0


def find_untrusted_models(block: CheckedBlock) -> tuple[Ints, Ints]:
    """The rows and the columns that have a pair to recompute. A diagonal is also set to 0."""
    row_flags, column_flags = np.empty(len(block.row_floors)), np.zeros(len(block.column_floors))
    nanoseconds = row_flags.size * column_flags.size * _NS_PER_CHECK
    task_count = math.ceil(len(row_flags) / _ROWS_PER_TASK)
    _flag_rows(task_count, nanoseconds, block, row_flags, column_flags)
    return row_flags.nonzero()[0], column_flags.nonzero()[0]


@inline
def _are_duplicates(first: Reals, second: Reals) -> bool:
    index = 0
    while index < len(first) and not abs(item(first, index) - item(second, index)) > 0:
        index += 1
    return index == len(first)


@functools.cache
def _make_recompute_tasks(distance: Callable[..., float]) -> Tasks:
    @Tasks
    @inline
    def recompute_row(task: int, packed: Floats, block: CheckedBlock, a: Rows, b: Rows) -> None:
        data, target, size = unpack(packed), block.target, a.values.shape[1]
        i, first = a.indices[task], window(a.values, a.value_rows[task] * size, size)
        for position in range(len(b.indices)):
            j = b.indices[position]
            if (target.triangular and j <= i) or _is_trusted(block, i, j):
                continue
            second = window(b.values, b.value_rows[position] * size, size)
            # Duplicates are common, and whitening one difference may cost O(n²).
            value = 0.0 if _are_duplicates(first, second) else distance(data, first, second)
            store_pair(target, i, j, value)

    return recompute_row


def recompute_pairs(kernel: PairKernel, block: CheckedBlock, first: Rows, second: Rows) -> None:
    """Overwrite the untrusted pairs between the models of `first` and `second`."""
    distance, packed, pair_ns = kernel
    nanoseconds = len(first.indices) * len(second.indices) * pair_ns
    _make_recompute_tasks(distance)(len(first.indices), nanoseconds, packed, block, first, second)
