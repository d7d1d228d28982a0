"""Where the result for a pair goes."""

from typing import NamedTuple

import numpy as np

from calib_fast._compiler.jit import inline
from calib_fast._types import Floats, Ints


def compute_row_offsets(n_rows: int, n_columns: int, condensed: bool) -> Ints:
    """Pair (i, j) is at ``offsets[i] + j``; in SciPy's condensed order, only for j > i."""
    i = np.arange(n_rows, dtype=np.int64)
    return i * n_columns - (i + 1) * (i + 2) // 2 if condensed else i * n_columns


class Target(NamedTuple):
    """One block of a square, rectangular or condensed result."""

    values: Floats
    """The whole result, flat."""
    rows: Ints
    """Pair (i, j) of the block is at ``values[rows[i] + j]``."""
    mirror: Ints
    """It is also at ``values[mirror[j] + i]``, unless this is empty."""
    n_columns: int
    triangular: bool
    """Whether both sides are the same rows. Without a mirror, only j > i may then be written."""

    @staticmethod
    def from_matrix(matrix: Floats, symmetric: bool = False) -> Target:
        """The target that is the whole of a C-ordered matrix."""
        rows = np.arange(len(matrix)) * matrix.shape[1]
        mirror = rows if symmetric else rows[:0]
        return Target(matrix.reshape(-1), rows, mirror, matrix.shape[1], symmetric)


@inline
def store_pair(target: Target, i: int, j: int, value: float) -> None:
    target.values[target.rows[i] + j] = value
    if len(target.mirror):
        target.values[target.mirror[j] + i] = value
