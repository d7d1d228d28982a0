"""Cells of 0 and 1, packed into the mantissas of doubles that all have the same exponent."""

import math

import numpy as np

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import load, store
from calib_fast._compiler.tasks import TASK_NS, Tasks
from calib_fast._compiler.vector import count_differing_bits, fma, reduce_sum, splat
from calib_fast._types import Floats, Reals

_MANTISSA = 52
_RUN = _MANTISSA * WIDTH
"""The cells that make one vector of words."""
_NS_PER_CELL = 0.1

accumulate_bits = inline(lambda state, e, y: (state[0] + count_differing_bits(e, y),))
"""For a `Reduction` of two words, under the transform that leaves them as they are."""


class NotBinaryError(Exception):
    """A cell is neither 0 nor 1."""


@Tasks
@inline
def _pack_bit_rows(
    task: int, rows: Reals, start: int, stop: int, per_task: int, words: Floats, errors: Floats
) -> None:
    error = splat(0.0, WIDTH)
    for row in range(task * per_task, min((task + 1) * per_task, len(rows))):
        for word in range(0, words.shape[1], WIDTH):
            bits, offset = splat(1.0, WIDTH), start + word * _MANTISSA
            for k in range(offset, offset + _RUN, WIDTH):
                cells = load(rows, row * rows.shape[1] + k, stop - k, WIDTH)
                bits, error = fma(bits, 2.0, cells), error + abs(cells * (cells - 1.0))
            store(words, row * words.shape[1] + word, WIDTH, bits)
    errors[task] = reduce_sum(error)


def pack_bits(rows: Reals, columns: slice) -> Floats:
    """Rows of words that differ in as many bits as the cells in `columns` do."""
    count = columns.stop - columns.start
    words = np.empty((len(rows), math.ceil(count / _RUN) * WIDTH))
    per_task = int(TASK_NS / (count * _NS_PER_CELL)) + 1
    errors = np.empty(math.ceil(len(rows) / per_task))
    arguments = rows, columns.start, columns.stop, per_task, words, errors
    _pack_bit_rows(len(errors), len(rows) * count * _NS_PER_CELL, *arguments)
    if errors.any():
        raise NotBinaryError
    return words
