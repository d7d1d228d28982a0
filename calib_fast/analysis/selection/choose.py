"""k-medoids on distances, an MDS embedding or a feature space."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._kernels.spaces.medoids import Assignment
from calib_fast._runtime import sampling
from calib_fast._types import Floats, Ints, Reals, Seed
from calib_fast._validation.arrays import require, validate_count, validate_reals
from calib_fast._validation.labels import check_member_labels
from calib_fast.analysis.selection._costs import Costs, PointCosts, validate_space
from calib_fast.analysis.selection.result import Selection
from calib_fast.embedding import Embedding

_MAX_STARTS, _MEDOIDS_IN_ALL_STARTS = 8, 80
"""A search ends in a local optimum, so keep the best of several. With many medoids they agree."""
_TIE_TOLERANCE = 1e-6
"""Relative, and enough for distances between models in float32."""
_DISTANCE_BATCH_SIZE = 2**20


def select_models(
    space: ArrayLike | Embedding, n_models: int, *, among: ArrayLike | None = None, seed: Seed = 0
) -> Selection:
    """The k members m that minimize Σ_i min_m cost(i, m): the medoids of k clusters.

    No single swap improves the result, the best of up to eight searches from random starts.
    In an embedding of more than 20,000 members it searches a sample of that size, which the result
    lists, and then tries the members with the highest cost; unless `n_models` is over half of that.

    Parameters
    ----------
    space : array_like of shape (L, L) or (L (L - 1) / 2,), or Embedding
        The cost is the distance given, the Euclidean distance in an MDS embedding, or
        K_ii + K_mm - 2 K_im in a feature space: on the full kernel, whatever its `n_components`.
        A vector is always read as condensed distances between models, never as their misfits.
    n_models : int
    among : array_like of int, or of bool with shape (L,), optional
        Cluster only these members, such as those from `Misfit.nearest`. Without it the selection
        represents the prior, and does not depend on the data.
    seed : int or numpy.random.Generator

    Returns
    -------
    Selection
        In the ensemble's own numbering.

    Examples
    --------
    >>> distances = cf.pairwise_distances([[0], [1], [2], [10], [11], [12], [13], [14]])
    >>> chosen = cf.select_models(distances, 2)
    >>> chosen.indices, chosen.weights
    (array([1, 5]), array([0.375, 0.625]))
    """
    (costs, size, names), generator = validate_space(space), np.random.default_rng(seed)
    members = np.arange(size) if among is None else _validate_among(among, size, names)
    k = validate_count(n_models, "n_models", 1, len(members))
    # A matrix is already as large as the search, so only points are ever sampled.
    is_sampled = isinstance(costs, PointCosts) and 2 * k <= sampling.MAX_POINTS
    sample = sampling.draw_sample(len(members), generator) if is_sampled else None
    fitted = np.arange(len(members)) if sample is None else sample
    medoids = fitted[_search(costs, members[fitted], k, generator)]
    if sample is not None:
        medoids = _swap_in_remote_members(costs, members, medoids)
    assignment = costs.assign(members, medoids)
    assignment.labels[medoids] = np.arange(k)  # even if it is another's duplicate
    labels = np.full(size, -1)
    labels[members] = assignment.labels
    with np.errstate(over="ignore"):
        cost = float(costs.convert_to_costs(assignment.nearest).sum())
    sizes = _count_cluster_sizes(costs, members, medoids, assignment)
    searched = None if sample is None else members[sample]
    return Selection(members[medoids], labels, cost, searched, _sizes=sizes, _member_names=names)


def _swap_in_remote_members(costs: Costs, members: Ints, medoids: Ints) -> Ints:
    """Make the farthest member a medoid while that helps: a sample misses a rare, distant group."""
    while True:
        labels, nearest, second = costs.assign(members, medoids)
        candidate = nearest.argmax(keepdims=True)
        distances = costs.assign(members, candidate).nearest
        kept = costs.convert_to_costs(np.minimum(distances, nearest))
        reassigned = costs.convert_to_costs(np.minimum(distances, second))
        losses = np.bincount(labels, reassigned - kept, len(medoids))
        cost_limit = (1 - _TIE_TOLERANCE) * costs.convert_to_costs(nearest).sum()
        if not kept.sum() + losses.min() < cost_limit:
            return medoids
        medoids = np.sort(np.append(np.delete(medoids, losses.argmin()), candidate))


def _count_cluster_sizes(
    costs: Costs, members: Ints, medoids: Ints, assignment: Assignment
) -> Floats:
    """A member that is equally near to several medoids counts as a fraction for each."""
    is_tied = assignment.second_nearest <= assignment.nearest * (1 + _TIE_TOLERANCE)
    is_tied[medoids] = False
    sizes = np.bincount(assignment.labels, ~is_tied).astype(float)
    tied = members[is_tied]
    for start in range(0, len(tied), step := _DISTANCE_BATCH_SIZE // len(medoids) + 1):
        distances = costs.compute_distances(tied[start : start + step], members[medoids])
        is_nearest = distances <= distances.min(axis=1, keepdims=True) * (1 + _TIE_TOLERANCE)
        sizes += (is_nearest / is_nearest.sum(axis=1, keepdims=True)).sum(axis=0)
    return sizes


def _search(costs: Costs, members: Ints, k: int, generator: np.random.Generator) -> Ints:
    if k == len(members):
        return np.arange(k)
    n_starts = min(max(_MEDOIDS_IN_ALL_STARTS // k, 2), _MAX_STARTS, k * k)
    starts = generator.random((n_starts, len(members))).argpartition(k)[:, :k]
    return np.sort(costs.search(members, starts))


def _validate_among(among: Any, size: int, names: Reals | None) -> Ints:
    array = validate_reals(list(among) if isinstance(among, set | frozenset) else among, "among")
    if array.ndim != 1 or (array.dtype == np.bool_ and len(array) != size):
        raise ValueError(
            f"among must be indices, or a mask of shape ({size},), got shape {array.shape}"
        )
    if array.dtype == np.bool_:
        check_member_labels(names, np.arange(size), among, "among")
        array = np.flatnonzero(array)
    if not len(array):
        raise ValueError("among has no members to choose from")
    if array.dtype.kind == "f":
        raise TypeError(f"among must hold integers or booleans, got dtype {array.dtype}")
    require((array >= 0) & (array < size), array, "among", f"between 0 and {size - 1}")
    members, counts = np.unique(array.astype(np.int64), return_counts=True)
    if counts.max() > 1:
        raise ValueError(
            f"among lists member {members[counts.argmax()]} more than once; give each once, or a "
            f"mask of booleans"
        )
    return members
