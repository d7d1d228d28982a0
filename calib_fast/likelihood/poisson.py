"""Counts: log p = y log f - f - log y!.

For large counts those three terms cancel. So the density is written as its value at f = y, which is
a constant, and the difference y (log ρ - (ρ - 1)), with ρ = f / y.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._compiler.jit import inline
from calib_fast._compiler.vector import Vector, sign, sqrt, where
from calib_fast._kernels.elementary import log
from calib_fast._kernels.formulas import PREDICTION, Family
from calib_fast._types import Floats
from calib_fast.likelihood.base import Likelihood

_SERIES_THRESHOLD = 24
"""From this count on, Stirling's series is exact."""
_SATURATED_TERMS = np.array(
    [math.log(y**y / math.factorial(y)) - y for y in range(_SERIES_THRESHOLD)]
)
_MAX_DRAWN_MEAN = 1e18
"""NumPy draws no larger count. There the noise is a billionth of the mean, and is left out."""


@inline
def _compute_log_density(f: Vector, y: Vector) -> Vector:
    ratio = f / y
    term = where(ratio == 0.0, -math.inf, y * (log(ratio) - (ratio - 1.0)))
    return where(f >= 0.0, where(y == 0.0, -f, term), math.nan)


@inline
def _differentiate(f: Vector, y: Vector) -> Any:
    return (where(f >= 0.0, where(y == 0.0, -1.0, (y - f) / f), math.nan),)


@inline
def _compute_deviance_residual(f: Vector, y: Vector) -> Vector:
    return sign(y - f) * sqrt(2.0 * abs(_compute_log_density(f, y)))


def _compute_saturated_terms(y: Floats) -> Floats:
    """log p(y | f = y)."""
    large = np.fmax(y, _SERIES_THRESHOLD)
    x = large**-2.0
    series = (-1 / 12 + x * (1 / 360 + x * (-1 / 1260 + x / 1680))) / large
    small = _SATURATED_TERMS[np.fmin(y, _SERIES_THRESHOLD - 1).astype(int)]
    return np.where(y < _SERIES_THRESHOLD, small, series - 0.5 * np.log(2 * math.pi * large))


def _draw_counts(generator: np.random.Generator, f: Floats) -> Floats:
    counts = generator.poisson(np.fmin(np.fmax(f, 0), _MAX_DRAWN_MEAN))
    return np.where(f >= 0, np.where(f < _MAX_DRAWN_MEAN, counts, np.round(f)), np.nan)


class PoissonLikelihood(Likelihood):
    """Counts y whose mean is the prediction f: log L = Σ_ij [y_ij log f_ij - f_ij - log y_ij!].

    A negative prediction is a failed run. `residuals` are the deviance residuals,
    ±√(2 (y log(y / f) - y + f)), so least squares on them maximizes log L.

    Parameters
    ----------
    observed : array_like of shape (n,) or (n, n_outputs)
        Whole numbers from 0 on; NaN or masked where missing.

    Examples
    --------
    >>> round(cf.PoissonLikelihood([0, 3, 12])([0.5, 2.0, 10.0]), 4)
    -4.5685
    """

    _family = Family(
        _compute_log_density,
        _differentiate,
        _draw_counts,
        compute_constants=_compute_saturated_terms,
        observed_domain=("whole and non-negative counts", lambda y: (y >= 0) & (y == np.floor(y))),
        transform=PREDICTION,
        has_scale=False,
        to_residual=_compute_deviance_residual,
        to_deviance=_compute_deviance_residual,
    )

    def __init__(self, observed: ArrayLike) -> None:
        super().__init__(observed)
