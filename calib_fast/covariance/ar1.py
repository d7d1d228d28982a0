"""Autoregressive errors: the public description, and the tables that its kernels read."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._runtime.serialization import Serializable
from calib_fast._types import Floats, Ints
from calib_fast._validation.arrays import make_read_only, require, validate_floats
from calib_fast._validation.coordinates import find_uneven_step
from calib_fast._validation.labels import get_labels
from calib_fast._validation.observations import Observations
from calib_fast._validation.parameters import is_in_domain
from calib_fast.covariance.ar1_kernels import AR1_KERNELS, RHO
from calib_fast.covariance.base import Correlation
from calib_fast.covariance.scale import SIGMA


@dataclass(frozen=True, eq=False)
class AR1(Serializable):
    """First-order autoregressive errors, as a `covariance`: Σ_ik = σ_i σ_k ρ^|i - k|.

    It costs O(n). A missing observation is skipped, and the correlation keeps decaying across it.

    Parameters
    ----------
    sigma : array_like, optional
        Standard deviation of the errors (not of their innovations); broadcasts to the observations.
    rho : float or array_like of shape (n_outputs,), optional
        Correlation between neighbors, with ``|rho| < 1``.

    Notes
    -----
    A likelihood needs whatever is left out here at each call.

    Examples
    --------
    >>> loglike = cf.GaussianLikelihood([1.0, 2.0, 3.0], covariance=cf.AR1(sigma=0.5))
    >>> round(loglike([1.1, 2.1, 3.1], rho=0.8), 4)
    0.3198
    """

    sigma: ArrayLike | None = None
    rho: ArrayLike | None = None

    def __post_init__(self) -> None:
        for parameter in SIGMA, RHO:
            if (value := getattr(self, name := parameter.name)) is not None:
                array = make_read_only(validate_floats(value, name, copy=True))
                # Which entries of σ must be valid depends on which observations are missing.
                if parameter is RHO or array.ndim == 0:
                    require(is_in_domain(parameter, array), array, name, parameter.domain)
                labels = get_labels(value, name)
                plain = array if array.ndim else float(array)
                is_labelled = labels.axes or labels.unit
                object.__setattr__(self, name, copy.deepcopy(value) if is_labelled else plain)


def check_even_series(observations: Observations) -> None:
    """AR(1) counts its lags in rows."""
    if len(observations.matrix) == 1 and observations.n_outputs > 1:
        raise ValueError(
            f"AR1 correlates the rows of each output, but shape {observations.shape} has only one "
            f"row; for one series, flatten it with ravel()"
        )
    dates = observations.labels.get_coordinates(0)
    if dates is not None and (row := find_uneven_step(dates)) is not None:
        raise ValueError(
            f"AR1 needs evenly spaced times, but the step from {dates[row]} to {dates[row + 1]} is "
            f"unlike the others; sort the rows and reindex them to an even grid, with NaN where "
            f"there is no observation, or pass to_numpy() to count each row as one step"
        )


@dataclass
class AR1Correlation(Correlation):
    observations: Observations
    rho: Floats
    """One value, one for each output, or none until the call."""
    skipped_rows: Ints | int = 0
    """For each output, the rows that are left out between the first row and the second."""

    kind, kernels, ns_per_value = "ar1", AR1_KERNELS, 0.5

    @property
    def defaults(self) -> dict[str, Floats]:
        return {"rho": self.rho[None]} if self.rho.size else {}

    def build_data_fields(self, has_density: bool) -> dict[str, Any]:
        (n, m), is_observed = self.observations.matrix.shape, self.observations.is_observed
        if is_observed is None:
            starts = np.column_stack([np.arange(m), np.arange(m), np.zeros(m, int)])
            return {"indices": np.append(np.full(m, n - 1), starts)}
        rows = np.arange(n)[:, None]
        previous = np.full((n, m), -1)
        previous[1:] = np.maximum.accumulate(np.where(is_observed, rows, -1))[:-1]
        lags = np.where(previous < 0, 0, rows - previous + (previous == 0) * self.skipped_rows)
        i, j = np.nonzero(is_observed & (lags != 1))
        predecessors = np.where(lags[i, j], previous[i, j], i)
        irregular = np.column_stack([i * m + j, predecessors * m + j, lags[i, j]])
        regular_counts = np.sum(is_observed & (lags == 1), axis=0)
        return {"indices": np.append(regular_counts, irregular[np.lexsort([j, lags[i, j]])])}

    def get_state(self) -> dict[str, Any]:
        return {"kind": self.kind, "rho": self.rho}
