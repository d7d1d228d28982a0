"""Distances between the models of an ensemble."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from calib_fast._dispatch.metric import (
    AnyMetric,
    find_unscaled_name,
    validate_metric,
    validate_metric_name,
)
from calib_fast._dispatch.pairs.compute import compute_pairs
from calib_fast._dispatch.pairs.failures import run_on_active_cells
from calib_fast._dispatch.pairs.small import compute_few_pairs
from calib_fast._runtime.progress import open_progress_bar
from calib_fast._types import Bools, Floats
from calib_fast._validation.libraries import is_dask
from calib_fast._validation.models import Models, validate_sliceable
from calib_fast._validation.observations import Observations
from calib_fast.metrics import METRICS, MetricFunction


def pairwise_distances(
    ensemble: ArrayLike,
    other: ArrayLike | None = None,
    *,
    metric: str | MetricFunction = "euclidean",
    output_weights: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    covariance: Any = None,
    reference: ArrayLike | None = None,
    condensed: bool = False,
    out: Floats | None = None,
    progress: bool | None = None,
) -> Floats:
    """The distance between every two models: D[i, k] = d(ensemble[i], other[k]).

    Parameters
    ----------
    ensemble : array_like of shape (L, n) or (L, n, n_outputs)
        The models. Grids of any shape work with any metric that is no sum of roots. It may be
        a memory map, an HDF5 dataset or a Zarr array, or a Dask array for a lazy result.
    other : array_like of shape (M, n) or (M, n, n_outputs), optional
        Models to compare with, instead of the ensemble itself.
    metric, output_weights, weights, covariance
        As for `Misfit`.
    reference : array_like, optional
        What ``"relative_least_squares"`` divides by; NaN leaves a value out.
    condensed : bool
        Return only the pairs i < k, in the order of `scipy.spatial.distance.pdist`.
    out : ndarray, optional
        A C-ordered float64 array or memory map to write into.
    progress : bool, optional
        Whether to show a bar. By default one appears on a terminal or in a notebook after two
        seconds.

    Returns
    -------
    ndarray of shape (L, L), (L, M) or (L (L - 1) / 2,)
        Without `other` it is exactly symmetric, and identical models are at exactly 0.

    Raises
    ------
    ValueError
        If a model has a NaN, masked or infinite value; the message lists the rows. A cell that is
        NaN or masked in every model is inactive, and is left out instead.
    MemoryError
        Before any work, if the result cannot fit.

    Examples
    --------
    >>> cf.pairwise_distances([[0, 0], [3, 4], [6, 8]])
    array([[ 0.,  5., 10.],
           [ 5.,  0.,  5.],
           [10.,  5.,  0.]])
    >>> cf.pairwise_distances([[0, 0], [3, 4], [6, 8]], metric="l1", condensed=True)
    array([ 7., 14.,  7.])
    """
    name = find_unscaled_name(metric, output_weights, weights, covariance, reference, out)
    if name and (other is None or not condensed):
        result = compute_few_pairs(name, ensemble, other, condensed)
        if result is not None:
            return result
    models, observations = validate_ensemble(ensemble, metric, reference)
    others = match_other(observations, ensemble, other)

    def build_metric(is_inactive: Bools | None) -> AnyMetric:
        active = observations.exclude_cells(is_inactive)
        return validate_metric(active, metric, output_weights, weights, covariance)

    return distances_between(
        build_metric, observations.is_observed, models, others, condensed, out, progress
    )


def validate_ensemble(ensemble: Any, metric: Any, reference: Any) -> tuple[Any, Observations]:
    """The ensemble, ready to slice, and observations with its models' shape and labels."""
    row = None if callable(metric) else METRICS[validate_metric_name(metric)]
    is_relative = row is not None and row.scaled_by == "observed"
    if is_relative and reference is None:
        raise ValueError(f"metric {metric!r} divides by the observations; give them as reference=")
    if reference is not None and not is_relative:
        raise ValueError("only metric 'relative_least_squares' uses reference; leave it out")
    if is_relative:
        observations = Observations.validate(reference, "reference")
        models = observations.match_stack(ensemble)
    else:
        models = validate_sliceable(ensemble, "ensemble")
        if len(models.shape) < 2 or 0 in models.shape[1:]:
            raise ValueError(
                f"ensemble must have shape (L, n) or (L, n, n_outputs) with n ≥ 1, got "
                f"{models.shape}"
            )
        observations = Observations.blank(tuple(models.shape[1:]))
    return models, observations.copy_with_labels(ensemble, "ensemble", is_stack=True)


def match_other(observations: Observations, ensemble: Any, other: Any) -> Any:
    """`other`, ready to slice, if its models have the shape and the labels of the ensemble's."""
    if other is None:
        return None
    labeled = observations.copy_with_labels(ensemble, "ensemble", is_stack=True)
    labeled.labels = labeled.labels.drop_members()
    return labeled.match_stack(other, "other")


def distances_between(
    build_metric: Callable[[Bools | None], AnyMetric],
    is_observed: Bools | None,
    ensemble: Any,
    other: Any,
    condensed: bool = False,
    out: Any = None,
    progress: bool | None = None,
) -> Floats:
    """All pairs of matched stacks. `build_metric` takes the mask of their inactive cells."""
    if other is not None and condensed:
        raise ValueError("condensed=True lists the pairs within one ensemble; leave out other")
    is_lazy = is_dask(ensemble) or is_dask(other)
    if is_lazy and out is not None:
        raise ValueError("a Dask array gives a lazy result; write it with its store(), not out=")

    def compute(is_inactive: Bools | None) -> Floats:
        metric = build_metric(is_inactive)
        if is_lazy:
            from calib_fast._dispatch.pairs.lazy import compute_lazy_pairs

            return compute_lazy_pairs(metric, ensemble, other, condensed)
        sides = Models(ensemble, "ensemble"), None if other is None else Models(other, "other")
        with open_progress_bar(progress, "distances") as progress_callback:
            return compute_pairs(metric, *sides, condensed, out, progress_callback)

    return run_on_active_cells(compute, is_observed, ensemble, other)
