"""Fast paths for C-contiguous float64 arrays, where set-up would take longer than the work.

Their results are bitwise those of the general path, to which they fall back by returning None.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_fast._kernels.scoring.distance import make_distance_operation
from calib_fast._kernels.scoring.one_off import compile_few_pairs_kernel, compile_one_value_kernel
from calib_fast._types import Floats
from calib_fast.metrics import get_metric

_MAX_SMALL_WORK, _PAIR_OVERHEAD = 400_000, 60
"""In terms of a sum: the work that is done before the tiles would be set up, and a pair's own."""


def is_small(n_pairs: int, size: int) -> bool:
    return 0 < n_pairs * (size + _PAIR_OVERHEAD) <= _MAX_SMALL_WORK


@functools.cache
def _get_kernel(
    compile_kernel: Callable[..., Any], name: str, has_outputs: bool
) -> Callable[..., float]:
    spec = get_metric(name).make_spec(has_outputs)._replace(skips_missing=False)
    return compile_kernel(make_distance_operation("value", spec))


def are_arrays_of_one_shape(first: Any, second: Any) -> bool:
    are_arrays = type(first) is type(second) is np.ndarray
    return are_arrays and first.shape == second.shape and first.ndim <= 2


def compute_one_pair(name: str, first: Any, second: Any) -> float | None:
    """The distance under an unscaled metric, or else None."""
    if not are_arrays_of_one_shape(first, second):
        return None
    has_outputs = first.ndim == 2 and first.size > len(first)
    kernel = _get_kernel(compile_one_value_kernel, name, has_outputs)
    value = kernel(np.ndarray, (first, second, 1.0, 0.0, 0.0))
    return value if value == value else None


def compute_few_pairs(name: str, first: Any, second: Any, condensed: bool) -> Floats | None:
    """The distances between rows, or else None."""
    other = first if second is None else second
    if not (type(first) is type(other) is np.ndarray and first.ndim == other.ndim == 2):
        return None
    (count, size), (other_count, other_size) = first.shape, other.shape
    n_pairs = count * (count - 1) // 2 if second is None else count * other_count
    if not (size == other_size > 0 and is_small(n_pairs, size)):
        return None
    result = np.empty(n_pairs if condensed else (count, other_count))
    status = _get_kernel(compile_few_pairs_kernel, name, False)(np.ndarray, first, second, result)
    return result if status == 0 else None
