"""One value or a few pairs, straight from the call's own arrays, with no `KernelData` prepared."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_fast._compiler.borrow import ABSENT, Operand, borrow, borrow_items, compile_borrowing
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, item, window
from calib_fast._kernels.scoring.data import KernelData, unpack
from calib_fast._kernels.scoring.operation import Operation, make_pair_function
from calib_fast._types import Floats

_EMPTY_PACKED = np.zeros(2 * len(KernelData._fields))
"""Packed data in which every field is empty or 0."""


@inline
def _make_data(models: Operand, n_outputs: int, factors: Floats, constants: Any) -> KernelData:
    """For an operation without parameters or a covariance."""
    empty: Any = unpack(_EMPTY_PACKED)
    fields: Any = n_outputs, len(models.values), factors, *constants
    return KernelData(*(empty[:2] + fields + empty[7:]))


@functools.cache
def compile_one_value_kernel(operation: Operation) -> Callable[..., float]:
    """The value for arrays of one shape; NaN if they need converting, or it is not finite."""
    compute_pair = make_pair_function(operation)

    def call(ndarray: type, arguments: Any) -> float:
        y, f, factors, log_factor_sum, log_normalizer = borrow_items(arguments, ndarray, 5)
        if min(y.ndim, f.ndim, len(y.values), len(factors.values)) < 1:
            return math.nan
        constants = item(log_factor_sum.values, 0), item(log_normalizer.values, 0)
        data = _make_data(y, y.shape[-1], factors.values, constants)
        value = compute_pair(data, y.values, f.values)
        return value if abs(value) < math.inf else math.nan

    return compile_borrowing(call)


@functools.cache
def compile_few_pairs_kernel(operation: Operation) -> Callable[..., float]:
    """It fills a result of the right shape; NaN if an input needs converting or is not finite."""
    compute_pair = make_pair_function(operation)

    def call(ndarray: type, first: Any, second: Any, result: Any) -> float:
        a, b, out = borrow(first, ndarray), borrow(second, ndarray), borrow(result, ndarray)
        is_symmetric, one = b.ndim == ABSENT, allocate_local(1)
        b, one[0] = a if is_symmetric else b, 1.0
        if a.ndim != 2 or b.ndim != 2:
            return math.nan
        data, size, count, position = _make_data(a, 1, one, (0.0, 0.0)), a.shape[1], b.shape[0], 0
        is_mirrored = is_symmetric and out.ndim == 2
        for i in range(a.shape[0]):
            if is_mirrored:
                out.values[i * count + i], position = 0.0, i * count + i + 1
            model = window(a.values, i * size, size)
            for j in range(i + 1 if is_symmetric else 0, count):
                value = compute_pair(data, model, window(b.values, j * size, size))
                if value == math.inf:
                    return math.nan
                out.values[position] = value
                position += 1
                if is_mirrored:
                    out.values[j * count + i] = value
        return 0.0

    return compile_borrowing(call)
