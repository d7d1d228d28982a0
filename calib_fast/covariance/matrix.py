"""From a covariance matrix to standard deviations and a factorized correlation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from calib_fast._runtime.blas import limit_blas_for_size
from calib_fast._runtime.memory import check_memory
from calib_fast._types import Floats, Ints
from calib_fast._validation.arrays import check_dtype, validate_floats, validate_reals
from calib_fast._validation.libraries import is_instance
from calib_fast._validation.observations import Observations
from calib_fast.covariance.banded import Banded
from calib_fast.covariance.dense import Dense
from calib_fast.covariance.series import Factor, SeriesCorrelation, list_series_rows

_EPSILON = np.finfo(np.float64).eps
_MAX_ASYMMETRY = 1e-4
"""Between two mirrored correlations: what float32, or printing a few digits, may leave."""
_MAX_SINGULAR_PIVOT = 1e-6
_BLOCK_SIZE = 2**16
_BANDED_RATIO_THRESHOLD = 12
"""Banded substitution beats the dense product once n is this many times (bandwidth + 8)."""
_REMEDIES = "use AR1, a narrower band, or the same missing rows in every output"
_RANK_ADVICE = (
    "a covariance estimated from fewer members than observations is rank-deficient, so add the "
    "measurement variances to its diagonal"
)


class Factorization(NamedTuple):
    """Σ = diag(σ) R diag(σ). A diagonal Σ has no correlation R."""

    sigma: Floats
    correlation: SeriesCorrelation | None


class _Series(NamedTuple):
    """The covariance of one output's observed rows, dense or sparse."""

    matrix: Any
    rows: Ints
    name: str

    def make_error(self, rule: str, detail: str) -> ValueError:
        return ValueError(f"{self.name} must be {rule}, but {detail}")

    def describe_entry(self, i: int, k: int) -> str:
        return f"entry ({self.rows[i]}, {self.rows[k]}) is {self.matrix[i, k]}"


def _is_sparse(value: Any) -> bool:
    return is_instance(value, "scipy.sparse", "spmatrix", "sparray")


def _convert_matrix(matrix: Any) -> Any:
    if not _is_sparse(matrix):
        return validate_floats(matrix, "covariance")
    from scipy.sparse import csr_array

    check_dtype(matrix.dtype, "covariance")
    matrix = csr_array(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    return matrix


def _validate_matrices(covariance: Any, observations: Observations, unit_power: int) -> list[Any]:
    """One matrix, or one for each output."""
    n, m = observations.matrix.shape
    if isinstance(covariance, list | tuple) and any(map(_is_sparse, covariance)):
        inputs, shape = list(covariance), (len(covariance), *np.shape(covariance[0]))
    else:
        array = covariance if _is_sparse(covariance) else validate_reals(covariance, "covariance")
        inputs, shape = list(array) if array.ndim == 3 else [array], array.shape
    if shape not in ((n, n), (m, n, n)) or any(np.shape(matrix) != (n, n) for matrix in inputs):
        is_variances = len(shape) < 2 or shape == (n, m)
        advice = "; for independent errors, give sigma, the root of the variances" * is_variances
        raise ValueError(
            f"covariance has shape {shape}, expected {(n, n)} or {(m, n, n)} for observations of "
            f"shape {observations.shape}{advice}"
        )
    observations.adopt_labels(covariance, "covariance", [1, 0, 0][-len(shape) :], unit_power)
    return list(map(_convert_matrix, inputs))


def _measure_bandwidth(matrix: Any) -> int:
    if _is_sparse(matrix):
        rows, columns = matrix.nonzero()
        return int(np.abs(rows - columns).max(initial=0))
    from scipy.linalg import bandwidth

    return int(max(bandwidth(matrix)))


def _compute_deviations(series: _Series) -> Floats:
    variances = series.matrix.diagonal()
    is_valid = (variances > 0) & (variances < np.inf)
    if not is_valid.all():
        i = int(np.argmin(is_valid))
        raise series.make_error("finite and positive definite", series.describe_entry(i, i))
    return np.sqrt(variances)


def _symmetrize(
    series: _Series, lower: Floats, upper: Floats, locate: Callable[[int, int], tuple[int, int]]
) -> Floats:
    """The mean of two views of the correlations; `locate` maps their indices to the matrix's."""
    is_valid = np.abs(lower - upper) <= _MAX_ASYMMETRY
    if not is_valid.all():
        a, b = np.argwhere(~is_valid)[0]
        i, k = locate(a, b)
        rule = "symmetric" if np.isfinite(lower[a, b] - upper[a, b]) else "finite"
        detail = f"{series.describe_entry(i, k)} and {series.describe_entry(k, i)}"
        raise series.make_error(rule, detail)
    return (lower + upper) / 2


def _make_definiteness_error(series: _Series, info: int, pivot: float) -> ValueError:
    detail = f"its rows and columns up to {series.rows[info - 1]} are "
    if abs(pivot) < _MAX_SINGULAR_PIVOT:
        return series.make_error("positive definite", f"{detail}singular; {_RANK_ADVICE}")
    return series.make_error("positive definite", f"{detail}not: they have a negative eigenvalue")


def _factorize_dense(series: _Series, sigma: Floats) -> Factor:
    from scipy.linalg import lapack

    n = len(sigma)
    correlation = series.matrix.toarray() if _is_sparse(series.matrix) else series.matrix.copy()
    correlation /= sigma[:, None]
    correlation /= sigma
    for start in range(0, n, step := _BLOCK_SIZE // n + 1):  # in place, in the lower triangle
        rows, columns = slice(start, start + step), slice(start + step)
        lower, upper = correlation[rows, columns], correlation[columns, rows].T
        lower[:] = _symmetrize(series, lower, upper, lambda a, b: (start + a, b))  # noqa: B023
    # LAPACK's upper triangle of the transpose is the lower one, in C order.
    factor, info = lapack.dpotrf(correlation.T, overwrite_a=True)
    if info:
        raise _make_definiteness_error(series, info, factor[info - 1, info - 1])
    return Dense(np.ascontiguousarray(lapack.dtrtri(factor, overwrite_c=True)[0].T))


def _factorize_banded(series: _Series, sigma: Floats, bandwidth: int) -> Factor:
    from scipy.linalg import lapack

    n = len(sigma)
    lower, upper = np.zeros((2, bandwidth + 1, n))
    for lag in range(min(bandwidth + 1, n)):
        for band, offset in (lower, -lag), (upper, lag):
            band[lag, : n - lag] = series.matrix.diagonal(offset) / sigma[lag:] / sigma[: n - lag]
    mean = _symmetrize(series, lower, upper, lambda lag, column: (column, lag + column))
    band, info = lapack.dpbtrf(mean, lower=True)
    if info:
        raise _make_definiteness_error(series, info, band[0, info - 1])
    return Banded(band)


def _check_rank(series: _Series, factor: Factor, terms: int) -> None:
    """Cholesky takes rounding for a pivot, so find the least eigenvalue by inverse iteration."""
    vector = np.cos(np.arange(1.0, len(series.rows) + 1) ** 2)  # any start without a pattern
    for _ in range(3):
        vector = factor.solve(vector / np.linalg.norm(vector))
    smallest = 1 / np.linalg.norm(vector)
    if not smallest > 4 * terms * _EPSILON:
        detail = f"it is singular: its correlation matrix has an eigenvalue of {smallest:.1e}"
        raise series.make_error("positive definite", f"{detail}; {_RANK_ADVICE}")


def _factorize_series(
    observations: Observations,
    get_source: Callable[[int], object],
    get_series: Callable[[int, Ints], _Series],
) -> Factorization:
    """Factorize each output's series, once for each source matrix and pattern of missing values."""
    keys: dict[int, Any] = {}
    distinct: dict[Any, _Series] = {}
    for output, rows in list_series_rows(observations).items():
        keys[output] = key = get_source(output), rows.tobytes()
        if key not in distinct:
            distinct[key] = get_series(output, rows)

    deviations = {key: _compute_deviations(series) for key, series in distinct.items()}
    sigma = np.ones(observations.matrix.shape)
    for output, key in keys.items():
        sigma[distinct[key].rows, output] = deviations[key]
    bandwidth = max(_measure_bandwidth(series.matrix) for series in distinct.values())
    if bandwidth == 0:
        return Factorization(sigma, None)

    n, factors = len(sigma), {}
    is_banded = n >= _BANDED_RATIO_THRESHOLD * (bandwidth + 8)
    # A dense factor has two packed triangles beside it; a band is copied more often.
    size = 8 * n * len(distinct) * (5 * (bandwidth + 1) if is_banded else 2 * n)
    check_memory(size, f"factorizing a covariance of bandwidth {bandwidth:,}", _REMEDIES)
    with np.errstate(all="ignore"), limit_blas_for_size(bandwidth if is_banded else n):
        for key, series in distinct.items():
            if is_banded:
                factors[key] = _factorize_banded(series, deviations[key], bandwidth)
            else:
                factors[key] = _factorize_dense(series, deviations[key])
            _check_rank(series, factors[key], min(bandwidth + 1, len(series.rows)))
    by_output = {output: factors[key] for output, key in keys.items()}
    return Factorization(sigma, SeriesCorrelation(observations, by_output))


def _take_submatrix(matrix: Any, indices: Ints) -> Any:
    if len(indices) == matrix.shape[0]:
        return matrix
    if not _is_sparse(matrix):
        check_memory(3 * 8 * len(indices) ** 2, "a covariance without its missing rows", _REMEDIES)
    return matrix[np.ix_(indices, indices)]


def factorize(covariance: Any, observations: Observations, unit_power: int) -> Factorization:
    """Check and factorize a covariance, which has the observations' unit to `unit_power`."""
    matrices = _validate_matrices(covariance, observations, unit_power)
    is_shared = len(matrices) == 1

    def get_series(output: int, rows: Ints) -> _Series:
        name = "covariance" if is_shared else f"covariance[{output}]"
        return _Series(_take_submatrix(matrices[0 if is_shared else output], rows), rows, name)

    return _factorize_series(observations, lambda output: is_shared or (output,), get_series)


def refactorize(
    correlation: SeriesCorrelation, observations: Observations
) -> SeriesCorrelation | None:
    """The factors of a dense or banded `correlation`, for `observations` with more missing."""

    def get_series(output: int, rows: Ints) -> _Series:
        factor = correlation.factors[output]
        kept = np.searchsorted(correlation.rows[output], rows)
        return _Series(_take_submatrix(factor.compute_matrix(), kept), rows, "covariance")

    return _factorize_series(observations, correlation.factors.__getitem__, get_series).correlation
