"""Squared distances turned into the RBF kernel's values, in place."""

import math

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import load, store
from calib_fast._compiler.tasks import Tasks
from calib_fast._kernels.elementary import exp_minus
from calib_fast._types import Floats

_VALUES_PER_TASK, _NS_PER_VALUE = 2**15, 0.5


@Tasks
@inline
def _apply_rbf_block(task: int, values: Floats, gamma: float, offset: float) -> None:
    start = task * _VALUES_PER_TASK
    for index in range(start, min(start + _VALUES_PER_TASK, len(values)), WIDTH):
        count = len(values) - index
        store(values, index, count, exp_minus(load(values, index, count, WIDTH) * -gamma, offset))


def apply_rbf(squares: Floats, gamma: float, offset: float) -> Floats:
    """Overwrite `squares` with ``exp(-gamma * squares) - offset``."""
    n_tasks = math.ceil(squares.size / _VALUES_PER_TASK)
    _apply_rbf_block(n_tasks, squares.size * _NS_PER_VALUE, squares.reshape(-1), gamma, offset)
    return squares
