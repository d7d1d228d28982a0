"""Double-exponential errors: log p = -log 2 - |e|."""

import math

from numpy.typing import ArrayLike

from calib_fast._compiler.jit import inline
from calib_fast._compiler.vector import sign
from calib_fast._kernels.formulas import Family
from calib_fast.likelihood.base import Likelihood


class LaplaceLikelihood(Likelihood):
    """Heavy tails, whose best fit is a median: log L = -Σ_ij [abs(r_ij) / σ_ij + log 2σ_ij].

    Parameters
    ----------
    observed : array_like of shape (n,) or (n, n_outputs)
        NaN or masked where missing.
    sigma : array_like, optional
        The scale, which is the standard deviation over √2; it broadcasts to the observations.
        Without it, every call must give ``sigma=``.

    Examples
    --------
    >>> cf.LaplaceLikelihood([1.0, 2.0], sigma=0.5)([1.5, 2.0])
    -1.0
    """

    _family = Family(
        log_density=inline(lambda e, y: -abs(e)),
        differentiate=inline(lambda e, y: (-sign(e),)),
        draw=lambda generator, f: generator.laplace(size=f.shape),
        log_normalizer=inline(lambda: -math.log(2.0)),
        propagates_nan=True,
        ns_per_value=0,
    )

    def __init__(self, observed: ArrayLike, sigma: ArrayLike | None = None) -> None:
        super().__init__(observed, sigma)
