"""Copying rows into micropanels that the microkernel reads straight through.

A micropanel holds NR rows, feature by feature. On the way, values become doubles, are centered and
scaled, and are sorted by output.
"""

import math
from typing import NamedTuple

import numpy as np

from calib_fast._compiler.cpu import LANES, MR, SQUARE
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, load, store, transpose
from calib_fast._compiler.record import allocate_aligned
from calib_fast._compiler.tasks import Tasks
from calib_fast._compiler.vector import Vector, fma, is_number, maximum, reduce_max, splat, where
from calib_fast._kernels.scoring.data import NO_FLOATS
from calib_fast._types import Floats, Reals

NR = 3 * MR if LANES == 8 else 2 * MR
"""MR x NR sums, a micropanel's line and a few temporaries fill the vector registers."""
_FEATURES_PER_TASK = 1024
_NS_PER_VALUE = 0.4
_TINY, _HUGE = 1e-110, 1e120
"""Between these, no difference of two values has a square that is out of range."""


class Micropanels(NamedTuple):
    """Packed rows, and the statistics collected while packing them."""

    values: Floats
    depth: int
    """Features to sum over."""
    stride: int
    """Features from one micropanel to the next."""
    extreme: bool
    """Whether a value was tiny, huge or not finite."""
    squared_norms: Floats
    """Partial sums of each row's squares; shape (any, n_rows)."""

    def select_output(self, output: int, n_outputs: int) -> Micropanels:
        run = self.depth // n_outputs
        return self._replace(values=self.values[output * run * NR :], depth=run)


@inline
def _flag_extreme_values(values: Vector) -> Vector:
    """Positive where a value is extreme, and else zero."""
    size = abs(values)
    return where(size < _HUGE, where(size < _TINY, size, 0.0), 1.0)


@Tasks
@inline
def _pack(
    task: int,
    rows: Reals,
    start: int,
    depth: int,
    center: Floats,
    scale: Floats,
    n_outputs: int,
    micropanels: Floats,
    extremity: Floats,
    squared_norms: Floats,
) -> None:
    n_rows, row_length = rows.shape
    feature_block, micropanel = divmod(task, -(-n_rows // NR))
    first = feature_block * _FEATURES_PER_TASK
    last = min(first + _FEATURES_PER_TASK, depth)
    per_output = depth // n_outputs
    square, worst = allocate_local(SQUARE), splat(0.0, MR)
    for lane in range(0, NR, MR):
        row, squares = micropanel * NR + lane, splat(0.0, MR)
        position, output = divmod(first, n_outputs)
        for k in range(first, last, MR):
            count = last - k
            for r in range(MR):
                source = row + r if row + r < n_rows else n_rows - 1  # pad with the last row
                values = load(rows, source * row_length + start + k, count, MR)
                if len(scale):
                    factor = load(scale, k, count, MR)
                    values = (values - load(center, k, count, MR)) * factor
                    values = where(is_number(factor), values, 0.0)
                worst = maximum(worst, _flag_extreme_values(values))
                store(square, r * MR, MR, values)
            transpose(square, MR)
            for r in range(MR):
                if r < count:
                    line = micropanel * depth + output * per_output + position
                    feature = load(square, r * MR, MR, MR)
                    store(micropanels, line * NR + lane, MR, feature)
                    squares = fma(feature, feature, squares)
                    output += 1
                    if output == n_outputs:
                        position, output = position + 1, 0
        store(squared_norms, task * NR + lane, MR, squares)
    extremity[task] = reduce_max(worst)


class Packer:
    """Packs block after block into the same memory, which stays in the cache."""

    def __init__(self) -> None:
        self._memory = NO_FLOATS

    def __call__(
        self,
        rows: Reals,
        columns: slice = slice(None),
        n_outputs: int = 1,
        center: Floats = NO_FLOATS,
        scale: Floats = NO_FLOATS,
    ) -> Micropanels:
        """Pack ``(rows[:, columns] - center) * scale``, with zeros where the scale is NaN."""
        start, stop, _ = columns.indices(rows.shape[1])
        depth, micropanel_count = stop - start, math.ceil(len(rows) / NR)
        size = micropanel_count * NR * depth
        if size > self._memory.size:
            self._memory = allocate_aligned(size)
        if rows.flags.writeable:  # so that the kernel compiles once
            rows = rows.view()
            rows.flags.writeable = False
        extremity = np.empty(micropanel_count * math.ceil(depth / _FEATURES_PER_TASK))
        squares = np.empty((extremity.size // micropanel_count, micropanel_count * NR))
        arguments = rows, start, depth, center, scale, n_outputs, self._memory, extremity, squares
        _pack(extremity.size, size * _NS_PER_VALUE, *arguments)
        is_extreme = bool(np.count_nonzero(extremity))
        return Micropanels(self._memory, depth, depth, is_extreme, squares[:, : len(rows)])
