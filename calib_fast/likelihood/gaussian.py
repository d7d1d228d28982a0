"""Normal errors: log p = -½ log 2π - ½ e²."""

import functools
import math
from collections.abc import Callable
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._compiler.jit import inline
from calib_fast._dispatch.pairs.small import are_arrays_of_one_shape
from calib_fast._kernels.formulas import DIFFERENCE, Family, KernelSpec, keep_residual
from calib_fast._kernels.scoring.likelihood import make_likelihood_operation
from calib_fast._kernels.scoring.one_off import compile_one_value_kernel
from calib_fast._kernels.scoring.residuals import FIXED_SCALE
from calib_fast._types import Deep, Flat
from calib_fast.analysis.diagnostics import Diagnosis, diagnose
from calib_fast.covariance.scale import SIGMA
from calib_fast.likelihood.base import Likelihood

GAUSSIAN_LOG_NORMALIZER = -0.5 * math.log(2 * math.pi)

GAUSSIAN = Family(
    log_density=inline(lambda e, y: e * e),
    coefficient=-0.5,
    differentiate=inline(lambda e, y: (-e,)),
    draw=lambda generator, f: generator.standard_normal(f.shape),
    log_normalizer=inline(lambda: GAUSSIAN_LOG_NORMALIZER),
    to_deviance=keep_residual,
    is_gaussian=True,
    propagates_nan=True,
    ns_per_value=0,
)


class NormalErrors(Likelihood):
    """A likelihood whose standardized residuals should be standard normal."""

    def __init__(
        self, observed: ArrayLike, sigma: ArrayLike | None = None, *, covariance: Any = None
    ) -> None:
        super().__init__(observed, sigma, covariance=covariance)

    def diagnose(
        self,
        predicted: ArrayLike,
        sigma: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        *,
        n_parameters: int,
    ) -> Diagnosis:
        """Whether the standardized residuals of one prediction look standard normal.

        A distance near zero is no success: it means that the noise was fitted.

        Parameters
        ----------
        predicted : array_like
            The best fit.
        n_parameters : int
            How many parameters were fitted to these observations.

        Returns
        -------
        Diagnosis

        Examples
        --------
        >>> observed = np.random.default_rng(0).normal(size=100)
        >>> loglike = cf.GaussianLikelihood(observed, sigma=1.0)
        >>> loglike.diagnose(np.zeros(100), n_parameters=0).verdict
        'consistent'
        >>> loglike.diagnose(0.9 * observed, n_parameters=5).verdict
        'overfit'
        """
        series = self._observations.split_residuals(
            predicted, lambda one: self.residuals(one, sigma, rho)
        )
        return diagnose(series, n_parameters)


class GaussianLikelihood(NormalErrors):
    """Normal errors: log L = -½ Σ_j Σ_i [log(2π σ_ij²) + (r_ij / σ_ij)²].

    With a covariance, log L = -½ Σ_j [log det(2π Σ_j) + r_jᵀ Σ_j⁻¹ r_j]. Here r is
    observed - predicted, i runs over observations and j over outputs.

    Parameters
    ----------
    observed : array_like of shape (n,) or (n, n_outputs)
        NaN or masked where missing.
    sigma : array_like, optional
        Standard deviations; they broadcast to the observations. Without this or `covariance`,
        every call must give ``sigma=``.
    covariance : array_like, sparse matrix or AR1, optional
        (n, n) for all outputs, or (n_outputs, n, n). It is factorized once, and a diagonal or
        banded one costs what its structure costs.

    Examples
    --------
    >>> loglike = cf.GaussianLikelihood([1.0, 2.0, 3.0], sigma=0.5)
    >>> round(loglike([1.0, 2.0, 3.5]), 4)
    -1.1774
    >>> loglike([[1.0, 2.0, 3.5], [1.0, 2.0, 3.0]], sigma=[[0.5], [-1.0]]).round(4)
    array([-1.1774,    -inf])
    """

    _family = GAUSSIAN


@overload
def log_likelihood(
    observed: ArrayLike, predicted: Deep, sigma: ArrayLike | None = ..., *, covariance: Any = ...
) -> Any: ...
@overload
def log_likelihood(
    observed: ArrayLike, predicted: Flat, sigma: ArrayLike | None = ..., *, covariance: Any = ...
) -> float: ...
@overload
def log_likelihood(
    observed: ArrayLike,
    predicted: ArrayLike,
    sigma: ArrayLike | None = ...,
    *,
    covariance: Any = ...,
) -> Any: ...
def log_likelihood(
    observed: ArrayLike,
    predicted: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    covariance: Any = None,
) -> Any:
    """``GaussianLikelihood(observed, ...)(predicted)``. In a loop, prepare it once instead.

    Returns
    -------
    float, or ndarray of shape (L,)
        For one prediction shaped like `observed`, or for a stack of L.

    Examples
    --------
    >>> round(cf.log_likelihood([1.0, 2.0, 3.0], [1.0, 2.0, 3.5], sigma=0.5), 4)
    -1.1774
    """
    if sigma is None and covariance is None:
        raise ValueError("log_likelihood needs sigma= or covariance=")
    if covariance is None and (value := _compute_one_value(observed, predicted, sigma)) is not None:
        return value
    return GaussianLikelihood(observed, sigma, covariance=covariance)(predicted)


@functools.cache
def _compile_one_value() -> Callable[..., float]:
    spec = KernelSpec(GAUSSIAN, DIFFERENCE, FIXED_SCALE, skips_missing=False)
    return compile_one_value_kernel(make_likelihood_operation("value", spec))


def _compute_one_value(observed: Any, predicted: Any, sigma: Any) -> float | None:
    """A fast path that prepares nothing."""
    if not are_arrays_of_one_shape(observed, predicted):
        return None
    if type(sigma) is np.ndarray and sigma.dtype == np.float64 and sigma.size:
        is_valid = SIGMA.lowest <= sigma.min() <= sigma.max() <= SIGMA.highest
        is_valid &= sigma.shape == observed.shape
    else:
        is_valid = isinstance(sigma, float | int) and SIGMA.lowest <= sigma <= SIGMA.highest
    if not is_valid:
        return None
    logs = np.log(factors := 1 / sigma)
    log_sum = float(logs.sum() if logs.ndim else logs * observed.size)
    arguments = observed, predicted, factors, log_sum, GAUSSIAN_LOG_NORMALIZER
    value = _compile_one_value()(np.ndarray, arguments)
    return value if value == value else None
