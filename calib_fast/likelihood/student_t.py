"""Student's t with ν degrees of freedom: log p = log c(ν) - ½ (ν + 1) log(1 + e² / ν)."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._compiler.jit import inline
from calib_fast._compiler.vector import Vector, sign, sqrt, where
from calib_fast._kernels.elementary import log1p
from calib_fast._kernels.formulas import Family, Parameter
from calib_fast.covariance.ar1 import AR1
from calib_fast.likelihood.base import Likelihood
from calib_fast.likelihood.gaussian import GAUSSIAN_LOG_NORMALIZER

_GAUSSIAN_DOF = 1e30
"""From here on it is the normal distribution, to rounding."""
_SERIES_THRESHOLD = 25
"""Of ν / 2. From here on the log-gammas in c would cancel, and a series is exact."""
_MAX_SQUARED = 1e150


@inline
def _compute_log_base(e: Vector, dof: float) -> Vector:
    """log(1 + e² / ν), also where the square would overflow."""
    t = abs(e) * (1 / math.sqrt(dof))
    is_moderate = t < _MAX_SQUARED
    return log1p(where(is_moderate, t * t, t)) * where(is_moderate, 1.0, 2.0)


@inline
def _compute_log_density(e: Vector, y: Vector, dof: float) -> Vector:
    dof = min(dof, _GAUSSIAN_DOF)
    return -0.5 * (dof + 1) * _compute_log_base(e, dof)


@inline
def _differentiate(e: Vector, y: Vector, dof: float) -> Any:
    dof = min(dof, _GAUSSIAN_DOF)
    in_e = -(dof + 1) / (dof / e + e)  # this form cannot overflow
    return in_e, -0.5 * (_compute_log_base(e, dof) + in_e * e * (1 / dof))


@inline
def _compute_log_normalizer(dof: float) -> float:
    half = dof / 2
    if half < _SERIES_THRESHOLD:
        excess = math.lgamma(half + 0.5) - math.lgamma(half + 1) + (math.log(dof) - math.log(2)) / 2
        return GAUSSIAN_LOG_NORMALIZER + excess
    x = 1 / (half * half)
    series = -1 / 8 + x * (1 / 192 + x * (-1 / 640 + x * 17 / 14336))
    return GAUSSIAN_LOG_NORMALIZER + series / half


@inline
def _differentiate_normalizer(dof: float) -> Any:
    half, total = dof / 2, 0.0
    while half < _SERIES_THRESHOLD:  # the recurrence of the digamma function
        total += 1 / (2 * half * (half + 1) * (2 * half + 1))
        half += 1
    x = 1 / (half * half)
    return ((total + x * (1 / 8 + x * (-1 / 64 + x * (1 / 128 - x * 17 / 2048)))) / 2,)


class StudentTLikelihood(Likelihood):
    """Errors with outliers: log L = Σ_ij [log t_ν(r_ij / σ_ij) - log σ_ij].

    Parameters
    ----------
    observed : array_like of shape (n,) or (n, n_outputs)
        NaN or masked where missing.
    sigma : array_like, optional
        The scale, which is less than the standard deviation; it broadcasts to the observations.
    dof : float, optional
        The degrees of freedom ν > 0. Without it, every call must give ``dof=``.
    covariance : AR1, optional
        Its innovations, (z_i - ρ z_(i-1)) / √(1 - ρ²) with z = r / σ, then follow t_ν.

    Examples
    --------
    >>> round(cf.StudentTLikelihood([1.0, 2.0, 30.0], sigma=1.0, dof=4)([1.0, 2.0, 3.0]), 4)
    -15.9696
    """

    _family = Family(
        _compute_log_density,
        _differentiate,
        draw=lambda generator, f, dof: generator.standard_t(
            np.minimum(dof, _GAUSSIAN_DOF), f.shape
        ),
        parameters=(Parameter("dof", math.ulp(0), math.inf, "positive"),),
        log_normalizer=_compute_log_normalizer,
        differentiate_normalizer=_differentiate_normalizer,
        to_deviance=inline(
            lambda e, y, dof: sign(e) * sqrt(-2.0 * _compute_log_density(e, y, dof))
        ),
        propagates_nan=True,
    )

    def __init__(
        self,
        observed: ArrayLike,
        sigma: ArrayLike | None = None,
        *,
        dof: float | None = None,
        covariance: AR1 | None = None,
    ) -> None:
        if covariance is not None and not isinstance(covariance, AR1):
            raise ValueError(
                f"covariance must be an AR1 for Student-t errors, got {type(covariance).__name__}"
            )
        super().__init__(observed, sigma, covariance=covariance, dof=dof)
