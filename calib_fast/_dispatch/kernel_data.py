"""Laying out a score's numbers for its kernels."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from calib_fast._kernels.scoring.data import NO_FLOATS, KernelData
from calib_fast._types import Floats
from calib_fast._validation.observations import Observations

UNIT_FACTORS = np.ones((1, 1))
_NS_PER_VALUE, _NS_PER_ROW = 0.25, 8.0


def estimate_row_ns(observations: Observations, extra_ns_per_value: float) -> float:
    """Roughly how long a kernel takes over one prediction."""
    return _NS_PER_ROW + observations.values.size * (_NS_PER_VALUE + extra_ns_per_value)


def flatten_field(observations: Observations, matrix: Floats | None) -> Floats:
    """No number, one, or one for each observation, from a matrix that broadcasts to them."""
    if matrix is None or matrix.size in (1, observations.matrix.size):
        return NO_FLOATS if matrix is None else matrix.ravel()
    return np.broadcast_to(matrix, observations.matrix.shape).ravel()


def build_data(
    observations: Observations,
    observed: Floats,
    factors: Floats = UNIT_FACTORS,
    defaults: Sequence[Floats | None] = (),
    **fields: Any,
) -> KernelData:
    """`factors` and each parameter's default broadcast to the observations."""
    values = [flatten_field(observations, matrix) for matrix in defaults]
    return KernelData(
        observed.ravel(),
        np.array(observations.shape),
        observations.n_outputs,
        observations.count,
        flatten_field(observations, factors),
        defaults=np.concatenate(values) if values else NO_FLOATS,
        default_starts=np.array([0, *itertools.accumulate(map(len, values))]),
        is_incomplete=int(not all(map(len, values))),
        **fields,
    )
