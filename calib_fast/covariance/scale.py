"""The standard deviation σ: z = r / σ, with the log-Jacobian -Σ log σ."""

import sys
from typing import Any

import numpy as np

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import load, mask_first, store
from calib_fast._compiler.vector import is_number, reduce_sum, splat, where
from calib_fast._kernels.elementary import log
from calib_fast._kernels.formulas import Parameter, Scale
from calib_fast._kernels.scoring.data import Field, Frame
from calib_fast._kernels.scoring.residuals import bind_fixed_factors

_DOMAIN = sys.float_info.min, sys.float_info.max, "positive (at least 2e-308) and finite"
SIGMA = Parameter("sigma", *_DOMAIN, varies_by_row=True, varies_by_output=True, unit_power=1)


@inline
def _bind(frame: Frame) -> Any:
    sigma, data, size = frame.arguments[0], frame.data, len(frame.data.observed)
    if not sigma.is_given:  # the constructor has inverted it
        return bind_fixed_factors(frame)
    factors, logs = sigma.field.values, sigma.scratch
    if not len(factors):
        log_factor = -np.log(sigma.field.scalar)
        log_sum = data.n_observations * log_factor
        return Field(factors, 1 / sigma.field.scalar), Field(logs, log_factor), log_sum
    log_sums = splat(0.0, WIDTH)
    for index in range(0, size, WIDTH):
        is_observed = is_number(load(data.observed, index, size - index, WIDTH))
        is_used = mask_first(size - index, WIDTH) & is_observed
        values = where(is_used, load(factors, index, WIDTH, WIDTH), 1.0)
        log_factors = -log(values)
        store(factors, index, WIDTH, 1.0 / values)
        store(logs, index, WIDTH, log_factors)
        log_sums = log_sums + log_factors
    return Field(factors, 0.0), Field(logs, 0.0), reduce_sum(log_sums)


_differentiate = inline(lambda gradient, z, factor: (-(gradient * z + 1.0) * factor,))
SIGMA_SCALE = Scale((SIGMA,), _bind, _differentiate)
