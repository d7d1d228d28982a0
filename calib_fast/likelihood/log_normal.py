"""Multiplicative errors: the normal density of log y - log f, and the Jacobian 1 / y."""

import numpy as np

from calib_fast._compiler.jit import inline
from calib_fast._kernels.elementary import exp, log
from calib_fast._kernels.formulas import Transform
from calib_fast.likelihood.gaussian import GAUSSIAN, NormalErrors

_LOG_RATIO = Transform(
    apply=inline(lambda log_y, f: log_y - log(f)),
    differentiate=inline(lambda log_y, f: -1.0 / f),
    perturb=inline(lambda f, error: f * exp(error)),
    prepare_observed=np.log,
    keeps_unit=False,
)


class LogNormalLikelihood(NormalErrors):
    """Multiplicative errors: Gaussian on the logs, log L = log N(log y; log f, Σ) - Σ_ij log y_ij.

    The last sum is the Jacobian, so log L compares with those of the other likelihoods. The
    prediction f is the median of y, and one that is not positive is a failed run.

    Parameters
    ----------
    observed : array_like of shape (n,) or (n, n_outputs)
        Positive; NaN or masked where missing.
    sigma, covariance
        As for `GaussianLikelihood`, but of the logs.

    Examples
    --------
    >>> round(cf.LogNormalLikelihood([1.0, 10.0], sigma=0.25)([1.2, 9.0]), 4)
    -1.7226
    """

    _family = GAUSSIAN._replace(
        transform=_LOG_RATIO,
        compute_constants=lambda y: -np.log(y),
        observed_domain=("positive for log-normal errors", lambda y: y > 0),
        ns_per_value=1,
    )
