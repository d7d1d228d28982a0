"""Copying some rows and columns of a square or condensed distance matrix."""

import math

from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item
from calib_fast._compiler.tasks import Tasks
from calib_fast._kernels.spaces.entries import RoundedMatrix
from calib_fast._types import Floats, Ints

_TILE, _NS_PER_ENTRY = 32, 1.5
"""A tile's rows and columns both stay in the cache, whichever way the source is read."""


@Tasks
@inline
def _copy_rows(task: int, source: RoundedMatrix, rows: Ints, columns: Ints, out: Floats) -> None:
    for start in range(0, len(columns), _TILE):
        for p in range(task * _TILE, min((task + 1) * _TILE, len(rows))):
            for q in range(start, min(start + _TILE, len(columns))):
                i, j = min(rows[p], columns[q]), max(rows[p], columns[q])
                value = item(source.values, source.rows[i] + j) if i < j else 0.0
                if source.is_asymmetric and i < j:
                    value = 0.5 * value + 0.5 * item(source.values, source.rows[j] + i)
                out[p, q] = max(value, 0.0)


def copy_submatrix(source: RoundedMatrix, rows: Ints, columns: Ints, out: Floats) -> Floats:
    """Fill `out` with the distances between `rows` and `columns`, without their rounding errors."""
    _copy_rows(math.ceil(len(rows) / _TILE), out.size * _NS_PER_ENTRY, source, rows, columns, out)
    return out
