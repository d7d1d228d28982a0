"""How isolated the data is among the members, over all outputs and in each."""

import math
from typing import NamedTuple

import numpy as np

from calib_fast._dispatch.metric import BoundMetric
from calib_fast._runtime.memory import check_memory
from calib_fast._types import Floats, Ints
from calib_fast.misfit import Misfit

_TIE_TOLERANCE, _HUGE_RESIDUAL = 1e-9, 1e290
_MIN_NEIGHBORHOOD_FRACTION = 0.25
_DISTANCE_BATCH_SIZE, _SORT_BATCH_SIZE = 2**25, 2**16
"""256 MB, within which the matrix is whole and so symmetric; and what stays in the cache."""


class IsolationTest(NamedTuple):
    p_value: float
    score: float
    output_p_values: Floats


def _find_nearest(distances: Floats, k: int) -> tuple[Ints, Floats]:
    """The k nearest in each row, and their mean distance."""
    neighbors = np.argpartition(distances, k - 1, axis=1)[:, :k].copy()
    return neighbors, np.take_along_axis(distances, neighbors, axis=1) @ np.full(k, 1 / k)


@np.errstate(all="ignore")
def _compute_scores(misfit: Misfit, members: Floats) -> Floats:
    """Each member's mean distance to its neighbors, over their own; then the data's."""
    size, step = len(members), _DISTANCE_BATCH_SIZE // len(members) + 1
    if (k := min(round(math.sqrt(size)), size - 1)) == 0:
        return np.array([1, math.inf])
    check_memory(8 * size * k, "the members' neighbors", "pass a random subset of the members")
    blocks, rows = [], _SORT_BATCH_SIZE // size + 1
    for start in range(0, size, step):
        distances = misfit.pairwise(members[start : start + step], members if step < size else None)
        np.fill_diagonal(distances[:, start:], np.inf)
        for i in range(0, len(distances), rows):
            blocks.append(_find_nearest(distances[i : i + rows], k))
    blocks.append(_find_nearest(misfit(members)[None], k))
    mean_distances = np.concatenate([means for _, means in blocks])
    if len(infinite := np.flatnonzero(mean_distances[:-1] == np.inf)):
        raise ValueError(
            f"{len(infinite)} members of ensemble, such as row {infinite[0]}, are at infinite "
            f"distances from their neighbors; leave out the runs that diverged, or rescale"
        )
    means = np.concatenate([mean_distances[nearest] @ np.full(k, 1 / k) for nearest, _ in blocks])
    # Beside a point mass, a member would otherwise outrank data that is far from everything.
    floor = _MIN_NEIGHBORHOOD_FRACTION * np.quantile(mean_distances[:-1], 0.99)
    neighborhood_means = np.maximum(means, floor)
    return np.where(mean_distances == neighborhood_means, 1, mean_distances / neighborhood_means)


@np.errstate(all="ignore")
def _rank_jointly(scores: Floats) -> Floats:
    """Order the scores of all tests (rows) together: a lower value is more isolated.

    The integer part counts the points that score as high in that test. Each test has one point of
    rank 1, so ranks alone could not reach a low level; the fraction breaks those ties by how far
    a score is from its test's median.
    """
    ordered = np.sort(scores, axis=1)
    size = scores.shape[1]
    counts = [
        size - np.searchsorted(row, own * (1 - _TIE_TOLERANCE))
        for row, own in zip(ordered, scores, strict=True)
    ]
    median, high = np.log(ordered[:, [size // 2, 9 * size // 10]]).T[:, :, None]
    excess = np.fmax((np.log(scores) - median) / np.fmax(high - median, _TIE_TOLERANCE), 0)
    return counts + 0.5 / (1 + excess)


def measure_isolation(misfit: Misfit, members: Floats) -> IsolationTest:
    """One permutation test over the whole distance and each output's (Westfall and Young 1993)."""
    observations, metric = misfit._observations, misfit._metric
    scores = [_compute_scores(misfit, members)]
    if observations.n_outputs > 1 and isinstance(metric, BoundMetric):
        origin = Misfit(np.zeros(len(observations.matrix)))
        # A residual that overflowed is NaN, and counts as very large.
        residuals = np.nan_to_num(misfit.residuals(members), copy=False, nan=_HUGE_RESIDUAL)
        scores += [_compute_scores(origin, output) for output in np.moveaxis(residuals, 2, 0)]
    ranks = _rank_jointly(np.array(scores))
    p_values = np.mean(ranks.min(axis=0) <= ranks[:, -1:] + _TIE_TOLERANCE, axis=1)
    by_output = p_values[1:] if len(scores) > 1 else p_values
    if len(by_output) < observations.n_outputs:
        by_output = np.full(observations.n_outputs, np.nan)
    return IsolationTest(float(p_values.min()), float(scores[0][-1]), by_output)
