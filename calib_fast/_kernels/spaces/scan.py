"""One pass that checks whether a square matrix could hold distances."""

import math

import numpy as np

from calib_fast._compiler.cpu import MR, SQUARE
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, load, prefetch, store, transpose
from calib_fast._compiler.tasks import Tasks
from calib_fast._compiler.vector import maximum, minimum, reduce_max, splat, where
from calib_fast._types import Floats, Reals

_ROW_BLOCK_SIZE = 128
"""Rows in a task: below the diagonal it reads this many columns, whole cache lines, at a time."""
_NS_PER_ENTRY = 0.5


@Tasks
@inline
def _scan_rows(task: int, matrix: Reals, maxima: Floats) -> None:
    size, row_start = len(matrix), task * _ROW_BLOCK_SIZE
    square = allocate_local(SQUARE)
    peak, asymmetry = splat(0.0, MR), splat(0.0, MR)
    for j in range(row_start, size, MR):
        for i in range(row_start, min(row_start + _ROW_BLOCK_SIZE, j + 1), MR):
            for r in range(MR):
                count = size - i if j + r < size else 0
                store(square, r * MR, MR, load(matrix, (j + r) * size + i, count, MR))
                prefetch(matrix, (j + r + MR) * size + i)
            transpose(square, MR)
            for r in range(MR):
                upper = load(matrix, (i + r) * size + j, size - j if i + r < size else 0, MR)
                prefetch(matrix, (i + r) * size + j + 2 * MR)
                lower = load(square, r * MR, MR, MR)
                difference = abs(upper - lower)
                difference = where(minimum(upper, lower) < 0.0, math.inf, difference)
                asymmetry = maximum(asymmetry, minimum(difference, math.inf))  # NaN becomes inf
                peak = maximum(upper, peak)
    maxima[task, 0], maxima[task, 1] = reduce_max(peak), reduce_max(asymmetry)


def scan_distance_matrix(matrix: Reals) -> tuple[float, float]:
    """The largest entry, and the largest asymmetry: inf if an entry is negative or not finite."""
    maxima = np.empty((math.ceil(len(matrix) / _ROW_BLOCK_SIZE), 2))
    _scan_rows(len(maxima), matrix.size * _NS_PER_ENTRY, matrix, maxima)
    peak, asymmetry = maxima.max(axis=0).tolist()
    return peak, asymmetry
