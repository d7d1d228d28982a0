"""Classical scaling of a few members, onto whose axes all the others are projected."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._dispatch.metric import AnyMetric, validate_metric
from calib_fast._dispatch.pairs.compute import compute_pairs
from calib_fast._dispatch.pairs.failures import (
    FailedRunsError,
    reject_failed_runs,
    run_on_active_cells,
)
from calib_fast._runtime.memory import check_memory
from calib_fast._runtime.progress import ProgressCallback, open_progress_bar, scale_progress
from calib_fast._runtime.sampling import make_generator
from calib_fast._types import Bools, Floats, Ints, Reals, Seed
from calib_fast._validation.arrays import validate_count
from calib_fast._validation.distances import Distances
from calib_fast._validation.labels import MEMBER_AXIS
from calib_fast._validation.models import Models, get_kernel_dtype
from calib_fast.embedding._landmark_gram import LandmarkGram, reduce_distances
from calib_fast.embedding._points import reject_distance_matrix
from calib_fast.embedding.result import Embedding
from calib_fast.metrics import MetricFunction
from calib_fast.pairwise import validate_ensemble

_PILOT_COUNT = 32
_MAX_EXTRA_AXES, _LANDMARKS_PER_AXIS = 10, 20
"""The members' leading axes lie nearly within a few more of the landmarks' own."""


def landmark_mds(
    ensemble: ArrayLike,
    n_components: int = 2,
    *,
    n_landmarks: int = 1000,
    seed: Seed = 0,
    metric: str | MetricFunction = "euclidean",
    output_weights: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    covariance: Any = None,
    reference: ArrayLike | None = None,
    progress: bool | None = None,
) -> Embedding:
    """`mds` of some landmarks, then x = -½ Λ^-½ Vᵀ (d² - mean d²) for every member.

    There d is a member's distances to the landmarks. No L x L matrix is formed, so time and memory
    grow as L. Distant members are drawn as landmarks more often, and weighted down to match, so a
    rare group is not missed. The axes are the principal components of all members, within the
    landmarks' leading axes: close to those of `mds`, unless its eigenvalues are nearly all alike.

    Parameters
    ----------
    ensemble : array_like of shape (L, n) or (L, n, n_outputs)
        In any form that `pairwise_distances` takes. The landmarks must fit in memory.
    n_components : int
    n_landmarks : int
        With L or more, the result is that of `mds`.
    seed : int or numpy.random.Generator
    metric, output_weights, weights, covariance, reference, progress
        As for `pairwise_distances`.

    Returns
    -------
    Embedding
        Its `sample` lists the landmarks, and its `transform` takes models.

    Examples
    --------
    >>> walks = np.random.default_rng(0).normal(size=(5000, 30)).cumsum(axis=1)
    >>> space = cf.landmark_mds(walks, 2, n_landmarks=200, metric="l1")
    >>> np.allclose(space.transform(walks[7]), space.coordinates[7])
    True
    """
    models, observations = validate_ensemble(ensemble, metric, reference)
    reject_distance_matrix(models, "ensemble", "models; for distances, use mds")
    member_names = observations.labels.get_coordinates(MEMBER_AXIS)
    size = validate_count(models.shape[0], "the number of members", 1)
    count = min(validate_count(n_landmarks, "n_landmarks", 1), size)
    k = validate_count(n_components, "n_components", 1, count)
    extra_count = min(_MAX_EXTRA_AXES, max(count // _LANDMARKS_PER_AXIS - k, 0))
    model_size = math.prod(models.shape[1:]) * get_kernel_dtype(models.dtype).itemsize
    landmark_bytes = count * (model_size + 8 * count)
    check_memory(landmark_bytes, f"{count:,} landmarks and their distances", "lower n_landmarks")
    check_memory(4 * 8 * size * (k + extra_count), "the coordinates", "ask for fewer n_components")

    # Distances for each member: to the pilots, among the landmarks, and to the landmarks.
    work = (_PILOT_COUNT, count * count / 2 / size, count) if count < size else (0, 1, 0)

    def embed(metric: AnyMetric, progress_callback: ProgressCallback) -> Embedding:
        steps = [scale_progress(progress_callback, amount / sum(work)) for amount in work]
        sample, sample_weights = _sample_members(metric, models, count, seed, steps[0])
        rows = np.arange(size) if sample is None else sample
        landmarks = Models(models, "ensemble").take(rows)
        pairs = compute_pairs(metric, Models(landmarks, ""), None, progress_callback=steps[1])
        _check_finite(pairs, rows)
        distances = Distances.validate(pairs)
        gram = LandmarkGram(distances, metric, landmarks, sample, sample_weights, member_names)
        project_all = functools.partial(gram.project_models, models, "ensemble", steps[2])
        return Embedding(gram, k, project_all, extra_count)

    def embed_active_cells(is_inactive: Bools | None) -> Embedding:
        active = observations.exclude_cells(is_inactive)
        bound_metric = validate_metric(active, metric, output_weights, weights, covariance)
        active.labels = active.labels.drop_members()  # `transform` takes other members
        try:
            with open_progress_bar(progress, "landmark MDS") as progress_callback:
                return embed(bound_metric, progress_callback)
        except FailedRunsError:  # it lists only the rows of one block, so scan them all
            reject_failed_runs(active.is_observed, Models(models, "ensemble"))
            raise

    return run_on_active_cells(embed_active_cells, observations.is_observed, models)


def _check_finite(distances: Floats, rows: Ints) -> None:
    counts = np.isinf(distances).sum(axis=1)
    if counts.any():
        raise ValueError(
            f"ensemble has infinite distances, most of them from row {rows[counts.argmax()]}; "
            f"leave out the runs that diverged"
        )


def _average_rows(distances: Reals) -> Floats:
    return (distances @ np.full(distances.shape[1], 1 / distances.shape[1]))[:, None]


def _sample_members(
    metric: AnyMetric, models: Any, count: int, seed: Seed, progress_callback: ProgressCallback
) -> tuple[Ints | None, Floats]:
    """The landmarks (None for all members) and their weights; no rare, distant group is missed."""
    size, generator = models.shape[0], make_generator(seed)
    if count == size:
        return None, np.ones(size)
    rows = np.sort(generator.choice(size, min(_PILOT_COUNT, count), replace=False))
    pilots = Models(models, "ensemble").take(rows)
    # Keep the half that is nearest to the others: every member is equally far from a diverged one.
    median_distances = np.median(compute_pairs(metric, Models(pilots, ""), None), axis=1)
    pilots = pilots[np.sort(np.argsort(median_distances)[: (len(pilots) + 1) // 2])]
    mean_distances = reduce_distances(
        _average_rows, 1, metric, models, "ensemble", pilots, progress_callback
    )
    _check_finite(mean_distances, np.arange(size))
    return _draw_landmarks(mean_distances[:, 0], count, generator)


def _allocate_by_distance(mean_distances: Floats, budget: float) -> Floats:
    """Probabilities min(1, c mean_distances²) that sum to at most `budget`."""
    probabilities, is_uncapped = np.ones(len(mean_distances)), np.ones(len(mean_distances), bool)
    # The farthest members are certain to be drawn. The remaining budget goes to the others.
    while (largest := mean_distances.max(where=is_uncapped, initial=0)) > 0:
        squares = np.square(mean_distances[is_uncapped] / largest)
        remaining_budget = budget - np.count_nonzero(~is_uncapped)
        probabilities[is_uncapped] = squares * (remaining_budget / squares.sum())
        if probabilities[is_uncapped].max() <= 2:
            return np.minimum(probabilities, 1)
        is_uncapped &= probabilities < 1
    return np.where(is_uncapped, 0.0, 1.0)


def _draw_landmarks(
    mean_distances: Floats, count: int, generator: np.random.Generator
) -> tuple[Ints, Floats]:
    """`count` ascending members, and their inverse-probability weights, scaled to a mean of 1.

    Half of the probability is uniform, and half follows `mean_distances` squared. The draw is
    priority sampling (Duffield, Lund and Thorup 2007), which gives exactly `count`.
    """
    size = len(mean_distances)
    probabilities = _allocate_by_distance(mean_distances, count / 2) + count / 2 / size
    priorities = probabilities / (1 - generator.random(size))
    priorities[probabilities >= 1] = np.inf
    order = np.argpartition(-priorities, count)
    sample = np.sort(order[:count])
    weights = np.maximum(priorities[order[count]] / probabilities[sample], 1)
    weights[probabilities[sample] >= 1] = 1
    return sample, weights / weights.mean()
