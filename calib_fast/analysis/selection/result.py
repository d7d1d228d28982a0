"""The chosen models, and the quantiles that they give."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._runtime.serialization import Serializable
from calib_fast._types import Floats, Ints, Reals
from calib_fast._validation.arrays import (
    format_values,
    require,
    to_floats,
    validate_floats,
    validate_reals,
)
from calib_fast._validation.labels import check_member_labels


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Serializable):
    """The medoids that `select_models` chose, and their clusters.

    Attributes
    ----------
    indices : ndarray of shape (n_models,)
        The chosen members, ascending.
    labels : ndarray of shape (L,)
        Each member's index in `indices` (the first, if tied); -1 for one not `among` the
        candidates.
    cost : float
        The sum over members of the cost of their medoid.
    sample : ndarray or None
        The members that were searched, or None if all were.

    Examples
    --------
    >>> cf.select_models(cf.pairwise_distances([[0], [1], [2], [9]]), 2)
    Selection(2 of 4 members: indices [1, 3], weights [0.75, 0.25], cost 2)
    """

    indices: Ints
    labels: Ints
    cost: float
    sample: Ints | None = None
    _sizes: Floats = field(kw_only=True)
    _member_names: Reals | None = field(kw_only=True)

    def __repr__(self) -> str:
        indices = format_values(self.indices, "d", 12)
        weights = format_values(self.weights, ".3g", 12)
        sampled = "" if self.sample is None else f", fitted on a sample of {len(self.sample):,}"
        return (
            f"Selection({len(self.indices):,} of {np.sum(self.labels >= 0):,} members: "
            f"indices {indices}, weights {weights}, cost {self.cost:.6g}{sampled})"
        )

    @property
    def weights(self) -> Floats:
        """Each cluster's fraction of the members; shape (n_models,).

        A member that is equally near to several medoids is shared evenly among them.
        """
        return self._sizes / self._sizes.sum()

    def quantiles(self, responses: ArrayLike, q: ArrayLike) -> Floats:
        """Hazen quantiles of the chosen models' responses, each repeated by its cluster's size.

        Of N sorted values, the i-th stands at q = (i - ½) / N, with straight lines between. These
        are the prior's quantiles, unless the members were first matched to the data.

        Parameters
        ----------
        responses : array_like of shape (n_models, ...) or (L, ...)
            Of the chosen models in the order of `indices`, or of all members.
        q : float or array_like
            Between 0 and 1: the fraction that lies below.

        Returns
        -------
        ndarray of shape (len(q), ...)
            Without the first axis if `q` is a number.

        Examples
        --------
        >>> chosen = cf.select_models(cf.pairwise_distances([[0], [1], [2], [9]]), 2)
        >>> chosen.quantiles([100.0, 200.0], [0.1, 0.5, 0.75, 0.9])
        array([100., 100., 150., 200.])
        """
        levels = validate_floats(q, "q")
        values = self._select_responses(responses)
        sizes = self._sizes
        require((levels >= 0) & (levels <= 1), levels, "q", "between 0 and 1")
        columns = values.reshape(len(values), -1)
        order = np.argsort(columns, axis=0)
        ordered, ends = np.take_along_axis(columns, order, axis=0), sizes[order].cumsum(axis=0)

        # A value holds from half a member after its run starts to half a member before it ends.
        result, every = np.empty((levels.size, columns.shape[1])), np.arange(columns.shape[1])
        for row, position in enumerate(sizes.sum() * levels.ravel()):
            upper = np.minimum((ends - 0.5 < position).sum(axis=0), len(sizes) - 1)
            lower = np.maximum(upper - 1, 0)
            fraction = np.clip(position - (ends[lower, every] - 0.5), 0, 1)
            low, high = ordered[lower, every], ordered[upper, every]
            result[row] = np.where(fraction < 1, low + fraction * (high - low), high)
        return result.reshape(levels.shape + values.shape[1:])[()]

    def _select_responses(self, responses: ArrayLike) -> Floats:
        array, k, size = validate_reals(responses, "responses"), len(self.indices), len(self.labels)
        if array.shape[:1] not in ((k,), (size,)):
            raise ValueError(
                f"responses has shape {array.shape}, expected a row for each of the {k} chosen "
                f"models, or for all {size} members"
            )
        members = self.indices if len(array) == k else np.arange(size)
        check_member_labels(self._member_names, members, responses, "responses")
        values = to_floats(array if len(array) == k else array[self.indices])
        if (failed := ~np.isfinite(values).reshape(k, -1).all(axis=1)).any():
            raise ValueError(
                f"the responses of members {self.indices[failed].tolist()} have NaN, masked or "
                f"infinite values; drop those columns, or leave failed runs out with among="
            )
        return values
