"""Whitening the models themselves, so that their pairs need no covariance."""

import numpy as np

from calib_fast._compiler.record import pack
from calib_fast._dispatch.kernel_data import UNIT_FACTORS, build_data, estimate_row_ns
from calib_fast._kernels.formulas import PREDICTION, KernelSpec
from calib_fast._kernels.scoring.residuals import FIXED_SCALE, make_residuals
from calib_fast._kernels.scoring.stacks import make_stack_kernel
from calib_fast._types import Floats
from calib_fast._validation.labels import NO_LABELS
from calib_fast._validation.models import to_kernel_rows
from calib_fast._validation.observations import Observations
from calib_fast.covariance.ar1 import AR1Correlation
from calib_fast.covariance.base import Correlation
from calib_fast.covariance.dense import Dense
from calib_fast.covariance.series import SeriesCorrelation


def whiten_models(correlation: Correlation, z: Floats) -> Floats:
    """Of shape (L, n, n_outputs), and 0 where missing. Equal models give equal results."""
    if isinstance(correlation, SeriesCorrelation) and correlation.kind == "dense":
        return correlation.apply_factors(Dense.whiten, z)
    observations = correlation.observations
    spec = KernelSpec(None, PREDICTION, FIXED_SCALE, correlation.kernels)
    observed = np.where(observations.observed_mask, 0.0, np.nan)
    fields = correlation.build_data_fields(has_density=False)
    defaults = [correlation.defaults[parameter.name] for parameter in spec.parameters]
    packed = pack(build_data(observations, observed, UNIT_FACTORS, defaults, **fields))
    e, row_ns = np.empty(z.shape), estimate_row_ns(observations, correlation.ns_per_value)
    make_stack_kernel(make_residuals(spec), False)(packed, to_kernel_rows(z), row_ns, (), (None, e))
    return e


class AR1Stream:
    """Whitens a stack a few rows at a time, in memory that does not grow with n."""

    def __init__(self, correlation: AR1Correlation, member_count: int) -> None:
        self._correlation, self._row, m = correlation, 0, correlation.observations.n_outputs
        self._last_rows, self._last_values = np.full(m, -1), np.zeros((member_count, 1, m))
        """Of each output's last observation so far, which goes before the next rows."""

    def whiten(self, z: Floats) -> Floats:
        start, self._row = self._row, self._row + z.shape[1]
        rows = self._correlation.observations.select_rows(slice(start, self._row))
        is_observed = np.vstack([self._last_rows >= 0, rows.observed_mask.reshape(z.shape[1:])])
        extended = np.concatenate([self._last_values, z], axis=1)
        observations = Observations(np.zeros(is_observed.shape), is_observed, NO_LABELS)
        skipped_rows = start - 1 - self._last_rows
        correlation = AR1Correlation(observations, self._correlation.rho, skipped_rows)
        last = len(is_observed) - 1 - is_observed[::-1].argmax(axis=0)
        is_new = is_observed[1:].any(axis=0)
        self._last_values = np.take_along_axis(extended, last[None, None], axis=1)
        self._last_rows = np.where(is_new, start + last - 1, self._last_rows)
        return whiten_models(correlation, extended)[:, 1:]
