"""Distances from predictions to the observations."""

from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._dispatch.kernel_score import Arguments, KernelScore
from calib_fast._dispatch.metric import (
    AnyMetric,
    BoundMetric,
    UserMetric,
    find_unscaled_name,
    restore_metric,
    validate_metric,
)
from calib_fast._dispatch.pairs.small import compute_one_pair
from calib_fast._dispatch.stacks import map_predictions
from calib_fast._kernels.formulas import KernelSpec
from calib_fast._kernels.scoring.data import KernelData
from calib_fast._kernels.scoring.jitted import make_score_call
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._types import Deep, Flat, Floats, Ints
from calib_fast._validation.arrays import validate_count, validate_number
from calib_fast._validation.observations import Observations
from calib_fast._validation.units import get_unit, merge_units
from calib_fast.metrics import MetricFunction
from calib_fast.pairwise import distances_between, match_other


class Misfit(KernelScore):
    """The distance from a prediction to the observations, checked and prepared once.

    With r = y - f = observed - predicted, i over observations, j over outputs, ω the
    `output_weights` and N the count of observations:

    ============================  ================================  ==========================
    `metric`                      also, in any letter case          distance
    ============================  ================================  ==========================
    ``"euclidean"``                                                 √(Σ_j ω_j Σ_i r_ij²)
    ``"l1"``                      ``"cityblock"``, ``"manhattan"``  Σ_j ω_j Σ_i abs(r_ij)
    ``"least_squares"``           ``"LS"``                          Σ_j √(ω_j Σ_i r_ij²)
    ``"relative_least_squares"``  ``"RelativeLS"``                  Σ_j √(ω_j Σ_i (r_ij/y_ij)²)
    ``"weighted_least_squares"``  ``"WeightedLS"``                  Σ_j √(ω_j Σ_i ψ_ij r_ij²)
    ``"mahalanobis"``                                               Σ_j √(ω_j r_jᵀ Σ_j⁻¹ r_j)
    ``"rmse"``                                                      √(Σ_j ω_j Σ_i r_ij² / N)
    ``"mae"``                                                       Σ_j ω_j Σ_i abs(r_ij) / N
    ``"chebyshev"``                                                 max_ij ω_j abs(r_ij)
    ``"cosine"``                                                    1 - y·f / (‖y‖ ‖f‖)
    ============================  ================================  ==========================

    Parameters
    ----------
    observed : array_like of shape (n,) or (n, n_outputs)
        NaN or masked where missing. A grid of any shape works with every metric that is no sum
        of roots.
    metric : str or callable
        A name from the table, or ``f(observed, predicted) -> float``, which sees only the
        non-missing observations. One compiled with ``numba.njit`` runs inside the parallel kernels.
    output_weights : array_like of shape (n_outputs,), optional
        ω ≥ 0, never normalized.
    weights : array_like, optional
        ψ ≥ 0 for ``"weighted_least_squares"``; broadcasts to the observations.
    covariance : array_like, sparse matrix or AR1, optional
        Σ for ``"mahalanobis"``: (n, n) for all outputs, or (n_outputs, n, n).

    Examples
    --------
    >>> misfit = cf.Misfit([[3.0, 0.0], [0.0, 4.0]], "least_squares")
    >>> misfit(np.zeros((2, 2)))
    7.0
    >>> misfit([[[3, 0], [0, 3]], [[3, 0], [np.nan, 4]]])  # a stack, with a failed run
    array([ 1., inf])
    """

    _metric: AnyMetric
    _SIGN = -1

    def __init__(
        self,
        observed: ArrayLike,
        metric: str | MetricFunction = "euclidean",
        *,
        output_weights: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        covariance: Any = None,
    ) -> None:
        self._observations = Observations.validate(observed)
        self._bind(validate_metric(self._observations, metric, output_weights, weights, covariance))

    def _bind(self, metric: AnyMetric) -> None:
        ignores_scale = isinstance(metric, BoundMetric) and metric.row.reduction.degree == 0
        self._metric = metric
        if ignores_scale and not np.nan_to_num(self.observed).any():
            raise ValueError(
                f"observed must not be all 0: metric {self.metric!r} ignores its scale"
            )
        self._bind_spec(metric.spec, metric.correlation, metric.row_ns)

    @property
    def metric(self) -> str | MetricFunction:
        """The metric's name, or the user's function."""
        return self._metric.name if isinstance(self._metric, BoundMetric) else self._metric.function

    def __repr__(self) -> str:
        return f"Misfit({self.metric!r}, {self._observations})"

    @overload
    def __call__(self, predicted: Deep) -> Any: ...
    @overload
    def __call__(self, predicted: Flat) -> float: ...
    @overload
    def __call__(self, predicted: ArrayLike) -> Any: ...
    def __call__(self, predicted: ArrayLike) -> Any:
        """The distance: a float for one prediction, (L,) for a stack; +inf for a failed run."""
        value = self._call(predicted, (), ())
        return value if value == value else self._compute_values(predicted, ())

    def _make_operation(self, name: str, spec: KernelSpec) -> Operation:
        if name == "per_output" and isinstance(self._metric, BoundMetric):
            spec = spec._replace(formula=self._metric.row.output_term or spec.formula)
        return self._metric.make_operation(name, spec)

    def _compute_values(self, predicted: Any, arguments: Arguments) -> Any:
        if not isinstance(metric := self._metric, UserMetric) or metric.is_compiled:
            return super()._compute_values(predicted, arguments)
        values = map_predictions(metric.score_block, *self._observations.match(predicted))
        return values if values.ndim else float(values)

    def per_output(self, predicted: ArrayLike) -> Floats:
        """Each output's term of Σ_j; for ``"euclidean"``, that is under the root.

        Returns
        -------
        ndarray of shape (n_outputs,) or (L, n_outputs)
            +inf for a failed output.

        Examples
        --------
        >>> cf.Misfit([[3.0, 4.0]], "least_squares").per_output([[0.0, 0.0]])
        array([3., 4.])
        """
        return self._compute_per_output("per_output", predicted)

    def residuals(self, predicted: ArrayLike) -> Floats:
        """Observed - predicted, scaled as the metric scales it, ω included.

        Returns
        -------
        ndarray, shaped like `predicted`
            0 where an observation is missing, and NaN in a failed output.

        Examples
        --------
        >>> cf.Misfit([2.0, np.nan, 4.0], "relative_least_squares").residuals([1.0, 9.0, 5.0])
        array([ 0.5 ,  0.  , -0.25])
        """
        return self._compute_array("residuals", predicted, ())

    def gradient(self, predicted: ArrayLike) -> Floats:
        """∂d / ∂predicted.

        Returns
        -------
        ndarray, shaped like `predicted`
            0 where an observation is missing, and NaN in a failed output. At a kink it is 0, but
            each of several tied maxima has its full derivative.

        Examples
        --------
        >>> cf.Misfit([0.0, 0.0]).gradient([3.0, 4.0])
        array([0.6, 0.8])
        """
        return self._compute_array("gradient", predicted, ())

    def compute_value_and_gradient(self, predicted: ArrayLike) -> tuple[Any, Any]:
        """The distance d and ∂d / ∂predicted, in one call.

        Returns
        -------
        value : float, or ndarray of shape (L,)
        gradients
            Its attribute `predicted` is shaped like that argument, and NaN for a failed member.

        Examples
        --------
        >>> value, gradients = cf.Misfit([0.0, 0.0]).compute_value_and_gradient([3.0, 4.0])
        >>> value, gradients.predicted
        (5.0, array([0.6, 0.8]))
        """
        return self._compute_value_and_gradient(predicted, ())

    def nearest(
        self, ensemble: ArrayLike, n: int | None = None, *, threshold: float | None = None
    ) -> Ints:
        """The models that fit the data best: rejection ABC.

        Parameters
        ----------
        ensemble : array_like
            A stack of L predictions.
        n : int, optional
            Keep at most this many.
        threshold : float, optional
            Keep only those at this distance or less.

        Returns
        -------
        ndarray of int
            Rows of the ensemble, closest first and tied ones in order; never a failed run.

        Examples
        --------
        >>> cf.Misfit([0.0]).nearest([[3.0], [np.nan], [1.0], [2.0]], 2)
        array([2, 3])
        """
        limit = np.inf if threshold is None else validate_number(threshold, "threshold")
        if np.isnan(limit):
            raise ValueError("threshold must be a distance, got nan")
        if isinstance(self._metric, BoundMetric) and not self._metric.row.scaled_by:
            unit = self._observations.copy_with_labels(ensemble, "ensemble", True).labels.unit
            merge_units(unit, get_unit(threshold), "threshold", 1)
        count = None if n is None else validate_count(n, "n", 0)
        stack = self._observations.match_stack(ensemble)
        distances = np.atleast_1d(np.asarray(self._compute_values(stack, ())))
        if count is not None and count < len(distances):
            limit = min(limit, np.partition(distances, count)[count])
        kept = np.flatnonzero(distances <= min(limit, np.finfo(np.float64).max))
        return kept[np.argsort(distances[kept], kind="stable")][:count]

    def pairwise(
        self,
        ensemble: ArrayLike,
        other: ArrayLike | None = None,
        *,
        condensed: bool = False,
        out: Floats | None = None,
        progress: bool | None = None,
    ) -> Floats:
        """`pairwise_distances` under this metric, leaving out where observations are missing.

        Returns
        -------
        ndarray of shape (L, L), (L, M) or (L (L - 1) / 2,)
            For stacks of L and M predictions.

        Examples
        --------
        >>> cf.Misfit([1.0, np.nan], "l1").pairwise([[0.0, 5.0], [2.0, 9.0]])
        array([[0., 2.],
               [2., 0.]])
        """
        models = self._observations.match_stack(ensemble)
        others = match_other(self._observations, ensemble, other)
        bind_metric, is_observed = self._metric.exclude_cells, self._observations.is_observed
        return distances_between(bind_metric, is_observed, models, others, condensed, out, progress)

    def _explain_no_least_squares(self) -> str:
        if not isinstance(metric := self._metric, BoundMetric) or not metric.row.is_norm:
            return f"the metric is {self.metric!r}"
        reason = f"metric {self.metric!r} adds a root for each output, as 'euclidean' does not"
        return reason if metric.by_output else ""

    def _count_weighted_observations(self) -> int:
        assert isinstance(self._metric, BoundMetric)
        return round(self._observations.sum_observed(1.0 * (self._metric.factors != 0)))

    def _build_data(self) -> KernelData:
        return self._metric.build_data(self._observations.values)

    def _describe_compiled_calls(self) -> tuple[Callable[..., Any], tuple[Hashable, ...], str]:
        metric = self._metric
        is_python = isinstance(metric, UserMetric) and not metric.is_compiled
        choices = metric.make_operation, self._spec
        return make_score_call, choices, f"{self.metric!r} must be @njit too" if is_python else ""

    def _get_state(self) -> dict[str, Any]:
        return super()._get_state() | self._metric.get_state()

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._bind(restore_metric(self._observations, state))


@overload
def distance(
    observed: ArrayLike,
    predicted: Deep,
    metric: str | MetricFunction = ...,
    *,
    output_weights: ArrayLike | None = ...,
    weights: ArrayLike | None = ...,
    covariance: Any = ...,
) -> Any: ...
@overload
def distance(
    observed: ArrayLike,
    predicted: Flat,
    metric: str | MetricFunction = ...,
    *,
    output_weights: ArrayLike | None = ...,
    weights: ArrayLike | None = ...,
    covariance: Any = ...,
) -> float: ...
@overload
def distance(
    observed: ArrayLike,
    predicted: ArrayLike,
    metric: str | MetricFunction = ...,
    *,
    output_weights: ArrayLike | None = ...,
    weights: ArrayLike | None = ...,
    covariance: Any = ...,
) -> Any: ...
def distance(
    observed: ArrayLike,
    predicted: ArrayLike,
    metric: str | MetricFunction = "euclidean",
    *,
    output_weights: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    covariance: Any = None,
) -> Any:
    """``Misfit(observed, metric, ...)(predicted)``. In a loop, make the `Misfit` once instead.

    Returns
    -------
    float, or ndarray of shape (L,)
        For one prediction shaped like `observed`, or for a stack of L.

    Examples
    --------
    >>> cf.distance([1.0, 2.0], [4.0, 6.0])
    5.0
    """
    name = find_unscaled_name(metric, output_weights, weights, covariance)
    if name and (value := compute_one_pair(name, observed, predicted)) is not None:
        return value
    options = {"output_weights": output_weights, "weights": weights, "covariance": covariance}
    return Misfit(observed, metric, **options)(predicted)
