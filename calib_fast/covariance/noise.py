"""The arguments that describe the errors: `sigma`, and a matrix or an `AR1`."""

from typing import Any, NamedTuple, Self

import numpy as np

from calib_fast._types import Floats
from calib_fast._validation.observations import Observations
from calib_fast._validation.parameters import validate_default
from calib_fast.covariance.ar1 import AR1, AR1Correlation, check_even_series
from calib_fast.covariance.ar1_kernels import RHO
from calib_fast.covariance.banded import Banded
from calib_fast.covariance.base import Correlation
from calib_fast.covariance.dense import Dense
from calib_fast.covariance.matrix import factorize, refactorize
from calib_fast.covariance.scale import SIGMA
from calib_fast.covariance.series import Factor, SeriesCorrelation


class NoiseModel(NamedTuple):
    """Σ = diag(σ) R diag(σ). A parameter that must come with the call is left out."""

    sigma: Floats | None
    """A matrix that broadcasts to the observations."""
    correlation: Correlation | None = None
    is_matrix: bool = False
    """Whether it came as a covariance matrix, whose σ a call cannot replace."""

    @classmethod
    def validate(
        cls, observations: Observations, sigma: Any, covariance: Any, keeps_unit: bool = True
    ) -> Self:
        if covariance is None:
            return cls(validate_default(observations, SIGMA, sigma, keeps_unit))
        if sigma is not None:
            remedy = "AR1(sigma, rho)" if isinstance(covariance, AR1) else "the covariance alone"
            raise ValueError(f"give sigma or covariance, not both: pass {remedy}")
        if not isinstance(covariance, AR1):
            return cls(*factorize(covariance, observations, 2 * keeps_unit), is_matrix=True)
        rho = validate_default(observations, RHO, covariance.rho)
        sigma = validate_default(observations, SIGMA, covariance.sigma, keeps_unit)
        check_even_series(observations)
        return cls(sigma, AR1Correlation(observations, np.empty(0) if rho is None else rho.ravel()))

    @property
    def defaults(self) -> dict[str, Floats]:
        """Of its parameters. The table holds σ as its inverse, so here it is only marked."""
        sigma = {} if self.sigma is None else {"sigma": np.ones((1, 1))}
        return sigma | (self.correlation.defaults if self.correlation else {})

    def restrict_to(self, observations: Observations) -> Self:
        """The same errors, at `observations` of which more are missing."""
        correlation = self.correlation
        if isinstance(correlation, AR1Correlation):
            correlation = AR1Correlation(observations, correlation.rho)
        elif isinstance(correlation, SeriesCorrelation):
            correlation = refactorize(correlation, observations)
        return self._replace(correlation=correlation)

    def get_state(self) -> dict[str, Any]:
        correlation = self.correlation and self.correlation.get_state()
        return {"sigma": self.sigma, "correlation": correlation, "is_matrix": self.is_matrix}

    @classmethod
    def from_state(cls, observations: Observations, state: dict[str, Any]) -> Self:
        stored = state["correlation"]
        correlation = stored and _restore_correlation(observations, stored)
        return cls(state["sigma"], correlation, state["is_matrix"])


def _restore_correlation(observations: Observations, state: dict[str, Any]) -> Correlation:
    if state["kind"] == "ar1":
        return AR1Correlation(observations, state["rho"])
    factor_class: type[Factor] = Banded if state["kind"] == "banded" else Dense
    distinct = [factor_class.from_state(array) for array in state["factors"]]
    factors = {output: distinct[k] for output, k in state["factor_of_output"].items()}
    return SeriesCorrelation(observations, factors)
