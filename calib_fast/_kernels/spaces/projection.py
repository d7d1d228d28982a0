"""New rows of a matrix times a few directions, without storing the rows."""

import functools
from typing import Any

import numpy as np

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, load, store
from calib_fast._compiler.tasks import TASK_NS, Tasks
from calib_fast._compiler.vector import fma, reduce_sum, splat
from calib_fast._kernels.spaces.entries import Entries, estimate_entry_ns
from calib_fast._runtime.memory import check_memory
from calib_fast._types import Floats

_SPAN = 1024
"""Entries of a row that stay in the L1 cache while every direction passes."""
_NS_PER_ENTRY_AND_DIRECTION = 0.05


@functools.cache
def _make_projection_tasks(entries: Entries) -> Tasks:
    @Tasks
    @inline
    def project_rows(
        task: int, source: Any, means: Floats, directions: Floats, out: Floats, rows: int
    ) -> None:
        size, row = len(means), allocate_local(_SPAN)
        for column_start in range(0, size, _SPAN):
            column_stop = min(column_start + _SPAN, size)
            for i in range(task * rows, min((task + 1) * rows, len(out))):
                for j in range(column_start, column_stop, WIDTH):
                    centered = entries(source, i, j, size - j) - load(means, j, size - j, WIDTH)
                    store(row, j - column_start, WIDTH, centered)
                for axis in range(len(directions)):
                    sums = splat(0.0, WIDTH)
                    for j in range(column_start, column_stop, WIDTH):
                        direction = load(directions, axis * size + j, size - j, WIDTH)
                        sums = fma(load(row, j - column_start, WIDTH, WIDTH), direction, sums)
                    out[i, axis] += reduce_sum(sums)

    return project_rows


def project(
    entries: Entries, means: Floats, directions: Floats, source: Any, n_rows: int
) -> Floats:
    """``(A - means) @ directions.T``, where A has `n_rows` rows of these `entries`."""
    entry_ns = estimate_entry_ns(source) + len(directions) * _NS_PER_ENTRY_AND_DIRECTION
    row_ns = len(means) * entry_ns
    check_memory(3 * 8 * n_rows * len(directions), "the coordinates", "ask for fewer n_components")
    out, rows = np.zeros((n_rows, len(directions))), int(TASK_NS / row_ns) + 8
    arguments = source, means, directions, out, rows
    _make_projection_tasks(entries)(-(-n_rows // rows), n_rows * row_ns, *arguments)
    return out
