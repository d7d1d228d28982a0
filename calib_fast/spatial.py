"""A drop-in for `scipy.spatial.distance`: change the import, and nothing else.

`pdist` and `cdist` run five metrics on compiled kernels. Any other call or name is SciPy's.
"""

import contextlib
import functools
import importlib
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._dispatch.metric import BoundMetric
from calib_fast._dispatch.pairs.compute import compute_pairs
from calib_fast._dispatch.pairs.failures import FailedRunsError
from calib_fast._dispatch.pairs.result import InvalidOutError
from calib_fast._dispatch.pairs.small import compute_few_pairs, is_small
from calib_fast._types import Floats, Reals
from calib_fast._validation.libraries import is_pandas
from calib_fast._validation.models import Models
from calib_fast._validation.observations import Observations
from calib_fast.covariance.dense import Dense
from calib_fast.covariance.noise import NoiseModel
from calib_fast.covariance.series import SeriesCorrelation

_METRICS = {
    alias: (own_name, option)
    for aliases, own_name, option in [
        ("euclidean euclid eu e", "euclidean", "w"),
        ("sqeuclidean sqeuclid sqe", "sqeuclidean", "w"),
        ("cityblock cblock cb c", "l1", "w"),
        ("seuclidean se s", "euclidean", "V"),
        ("mahalanobis mahal mah", "euclidean", "VI"),
    ]
    for alias in aliases.split()
}
_SUPPORTED_TYPECODES = "?efd" + np.typecodes["AllInteger"]
_TERM_THRESHOLDS, _PAIR_OVERHEAD = {"w": 220_000, "V": 220_000, "VI": 400_000}, 8
"""SciPy has summed this many terms in the time it takes to convert, weight or whiten the input."""
_MAX_TINY_PAIRS = 1000
_MIN_EIGENVALUE = 1e-5
"""Of VI scaled to a unit diagonal. Below it, results depend on the order of the arithmetic."""


@functools.cache
def _import_scipy() -> Any:
    return importlib.import_module("scipy.spatial.distance")


def __getattr__(name: str) -> Any:
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_scipy(), name)


def pdist(X: ArrayLike, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Floats:
    """`scipy.spatial.distance.pdist`: the distance between every two rows, d(X[i], X[k]), i < k.

    Parameters
    ----------
    X : array_like of shape (m, n)
    metric : str or callable
        ``"euclidean"``, ``"sqeuclidean"``, ``"cityblock"``, ``"seuclidean"`` and ``"mahalanobis"``
        run on compiled kernels, for finite input of at most double precision.
    out, **kwargs
        As for SciPy: `w`, `V`, `VI` and so on.

    Returns
    -------
    ndarray of shape (m (m - 1) / 2,)

    Examples
    --------
    >>> from calib_fast.spatial import pdist, squareform
    >>> squareform(pdist([[0, 0], [3, 4]]))
    array([[0., 5.],
           [5., 0.]])
    """
    X = _convert_like_scipy(X)
    result = _try_kernels(metric, out, kwargs, X)
    return _import_scipy().pdist(X, metric, out=out, **kwargs) if result is None else result


def cdist(
    XA: ArrayLike, XB: ArrayLike, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any
) -> Floats:
    """`scipy.spatial.distance.cdist`: Y[i, k] = d(XA[i], XB[k]).

    Parameters
    ----------
    XA : array_like of shape (mA, n)
    XB : array_like of shape (mB, n)
    metric, out, **kwargs
        As for `pdist`.

    Returns
    -------
    ndarray of shape (mA, mB)

    Examples
    --------
    >>> cf.spatial.cdist([[0, 0]], [[3, 4], [1, 1]], "cityblock", w=[1, 2])
    array([[11.,  3.]])
    """
    XA, XB = _convert_like_scipy(XA), _convert_like_scipy(XB)
    result = None if XB is None else _try_kernels(metric, out, kwargs, XA, XB)
    return _import_scipy().cdist(XA, XB, metric, out=out, **kwargs) if result is None else result


def _convert_like_scipy(value: Any) -> Any:
    """`value` as an array, where that is what SciPy would make of it."""
    if type(value) is np.ndarray:
        return value
    if is_pandas(value):
        return value.to_numpy()
    return np.asarray(value) if type(value) in (list, tuple, np.memmap) else value


def _is_real(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.char in _SUPPORTED_TYPECODES


def _try_kernels(
    name: Any, out: Any, options: dict[str, Any], first: Any, second: Any = None
) -> Floats | None:
    """The distances, or None for whatever is SciPy's to compute or to reject."""
    if type(name) is not str or (entry := _METRICS.get(name.lower())) is None:
        return None
    (own_name, option), is_within = entry, second is None
    a, b = first, first if is_within else second
    is_bare = option == "w" and out is None and not options
    is_tiny = is_bare and type(a) is type(b) is np.ndarray and a.size * b.size <= _MAX_TINY_PAIRS
    if is_tiny and (result := compute_few_pairs(own_name, first, second, is_within)) is not None:
        return result  # the checks below would take longer than SciPy does
    if not (_is_real(a) and _is_real(b) and a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1]):
        return None
    n, n_pairs = a.shape[1], math.comb(len(a), 2) if is_within else len(a) * len(b)
    is_narrow = n < _PAIR_OVERHEAD and n_pairs > _MAX_TINY_PAIRS  # there SciPy's scalar loop wins
    if is_bare and is_small(n_pairs, n) and not is_narrow:
        a, b = np.ascontiguousarray(a, np.float64), np.ascontiguousarray(b, np.float64)
        return compute_few_pairs(own_name, a, None if is_within else b, is_within)
    work = n_pairs * (n * (n if option == "VI" else 1) + _PAIR_OVERHEAD)
    if not (n and work >= _TERM_THRESHOLDS[option] and options.keys() <= {option}):
        return None
    metric = _bind_metric(own_name, option, options.get(option), [a] if is_within else [a, b])
    sides = Models(a, "XA"), None if is_within else Models(b, "XB")
    try:
        return None if metric is None else compute_pairs(metric, *sides, is_within, out)
    except FailedRunsError, InvalidOutError:
        return None


@np.errstate(all="ignore")
def _bind_metric(own_name: str, option: str, value: Any, sides: list[Reals]) -> BoundMetric | None:
    """The metric with SciPy's `w`, `V` or `VI`, or their defaults, or None if it is unsupported."""
    n = sides[0].shape[1]
    metric = BoundMetric(Observations.blank((n,)), own_name)
    if value is None and option == "w":
        return metric
    if value is None:
        value = _compute_default(option, np.vstack(sides, dtype=np.float64))
    value = _convert_like_scipy(value)
    if not _is_real(value) or value.shape != ((n, n) if option == "VI" else (n,)):
        return None
    if option == "VI":
        metric.noise = _factorize_precision(value.astype(np.float64), metric.observations)
        return metric if metric.noise else None
    weights = metric.weights = value.astype(np.float64)[:, None] ** (1 if option == "w" else -1)
    return metric if np.all((weights >= 0) & (weights < np.inf)) else None


def _compute_default(option: str, rows: Floats) -> Floats | None:
    if option == "V":
        return rows.var(axis=0, ddof=1)
    with contextlib.suppress(np.linalg.LinAlgError):
        if len(rows) > rows.shape[1]:
            return np.linalg.inv(np.atleast_2d(np.cov(rows.T)))
    return None


def _factorize_precision(precision: Floats, observations: Observations) -> NoiseModel | None:
    with contextlib.suppress(np.linalg.LinAlgError):
        symmetric = (precision + precision.T) / 2
        # This fails unless the least eigenvalue is large enough, which the pivots do not show.
        np.linalg.cholesky(symmetric - np.diag(_MIN_EIGENVALUE * symmetric.diagonal()))
        # Reversed, Cholesky gives VI = Gᵀ G with G lower triangular, as whitening needs it.
        factor = np.linalg.cholesky(symmetric[::-1, ::-1])[::-1, ::-1].T.copy()
        if np.isfinite(factor).all():
            return NoiseModel(np.ones((1, 1)), SeriesCorrelation(observations, {0: Dense(factor)}))
    return None
