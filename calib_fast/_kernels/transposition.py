"""A few members of a stack in any memory order, as C-ordered rows."""

from typing import Any

import numpy as np

from calib_fast._compiler.cpu import LINE, MR, SQUARE
from calib_fast._compiler.jit import allocating, inline
from calib_fast._compiler.memory import allocate_local, load, store, transpose, view_memory
from calib_fast._compiler.operands import define_by_type
from calib_fast._types import Floats, Reals


@inline
def _transpose_square(
    values: Reals, starts: Any, out: Floats, first: int, index: int, sizes: Any
) -> None:
    """`sizes` are a member's, then how many members and values remain from `first` and `index`."""
    (size, member_count, value_count), square = sizes, allocate_local(SQUARE)
    for k in range(MR):
        count = member_count if k < value_count else 0
        store(square, k * MR, MR, load(values, first + starts[k], count, MR))
    transpose(square, MR)
    for k in range(MR):
        count = value_count if k < member_count else 0
        store(out, (first + k) * size + index, count, load(square, k * MR, MR, MR))


@allocating
def _transpose_members(stack: Reals, out: Floats) -> None:
    """For adjacent members, and a model of one or two axes with positive strides."""
    count, size, m = len(stack), out.size // len(stack), stack.shape[-1] if stack.ndim == 3 else 1
    row_step, column_step = stack.strides[1] // stack.itemsize, stack.strides[-1] // stack.itemsize
    values = view_memory(stack, (stack.shape[1] - 1) * row_step + (m - 1) * column_step + count)
    row_start, column, starts = 0, 0, np.empty(MR, np.int64)
    for index in range(0, size, MR):
        for k in range(MR):
            starts[k], column = row_start + column * column_step, column + 1
            if column == m:
                row_start, column = row_start + row_step, 0
        if count == LINE and index + MR <= size:  # constant counts need no masks
            for first in range(0, LINE, MR):
                _transpose_square(values, starts, out, first, index, (size, MR, MR))
        else:
            for first in range(0, count, MR):
                sizes = size, count - first, size - index
                _transpose_square(values, starts, out, first, index, sizes)


@allocating
def _copy_rows(stack: Reals) -> Floats:
    out = np.empty(stack.shape)
    is_transposed = stack.strides[0] == stack.itemsize and stack.ndim <= 3
    if is_transposed and out.size and min(stack.strides[1], stack.strides[-1]) > 0:
        _transpose_members(stack, out)
    else:
        for index, value in np.ndenumerate(stack):
            out[index] = value
    return out


@define_by_type
def to_rows(value: Any) -> Any:
    """A stack of at least two axes, or its C-ordered copy."""
    return (lambda value: value) if value.layout == "C" else lambda value: _copy_rows(value)
