"""The embedding that `mds`, `landmark_mds` and `feature_space` return."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._runtime.serialization import Serializable
from calib_fast._types import Bools, Floats, Ints
from calib_fast._validation.arrays import format_values, validate_count
from calib_fast.embedding._eigen import NEGLIGIBLE, compute_all_eigenvalues, find_largest_eigenpairs
from calib_fast.embedding._gram import DistanceGram, Gram, KernelGram
from calib_fast.embedding._landmark_gram import LandmarkGram

_NEAR_TIE = 1e-6
_MAX_QUICK_SPECTRUM_SIZE = 1000
"""Members up to which all eigenvalues take about a tenth of a second."""
_GRAMS: dict[str, Any] = {gram.kind: gram for gram in (DistanceGram, KernelGram, LandmarkGram)}


class Embedding(Serializable):
    """The members' coordinates V Λ^½, from a matrix's largest eigenvalues Λ and their vectors V.

    `mds`, `landmark_mds` and `feature_space` make one. ``np.asarray`` and indexing give its
    coordinates. It refers to its input without a copy, and a pickle of it holds that input too.

    Attributes
    ----------
    coordinates : ndarray of shape (L, n_components)
        0 along an axis whose eigenvalue is negative, or below 1e-12 of the largest.
    eigenvalues : ndarray of shape (n_components,)
        Descending, with their true signs.

    Examples
    --------
    >>> space = cf.mds([[0, 3, 4], [3, 0, 5], [4, 5, 0]])
    >>> space
    Embedding(classical MDS, 3 members, 2 axes, eigenvalues [12.96, 3.703])
    >>> space.explained.round(2)
    array([0.78, 0.22])
    >>> space.spectrum.shape, np.round(space.goodness_of_fit, 6)
    ((3,), array([1., 1.]))
    """

    coordinates: Floats
    eigenvalues: Floats
    _gram: Gram
    _values: Floats
    """The eigenvalues in the matrix's own units, in which they cannot overflow."""
    _directions: Floats
    """What a member's row of the matrix is multiplied by, to give its coordinates."""
    _origin: Floats
    """What is then subtracted."""

    def __init__(
        self,
        gram: Gram,
        n_components: int,
        project_all: Callable[[Floats], Floats] | None = None,
        extra_count: int | None = None,
    ) -> None:
        """A `gram` of a sample needs `project_all`, which projects every member on some directions.

        With `extra_count`, it gets that many more, and the axes are the principal components there.
        """
        k = validate_count(n_components, "n_components", 1, gram.size)
        is_refined = gram.sample is not None and extra_count is not None
        values, vectors, _ = find_largest_eigenpairs(gram, k + (extra_count or 0) * is_refined)
        is_kept = _is_significant(values)
        lengths = np.sqrt(np.where(is_kept, values[:, None], 1))
        directions, origin = vectors / lengths * is_kept, np.zeros(k)
        if gram.sample is None or project_all is None:
            axes = vectors * lengths * is_kept
        else:
            axes = project_all(directions).T
        if is_refined:
            means = axes.mean(axis=1)
            axes -= means[:, None]
            variances, rotation = _find_principal_axes(axes, k)
            values = np.where(is_kept[:k, 0], variances * gram.size, values[:k])
            rotation *= is_kept[:k] & _is_significant(values)
            axes, directions, origin = rotation @ axes, rotation @ directions, rotation @ means
        signs = _choose_signs(axes)
        self._gram, self._values, self._directions = gram, values, directions * signs
        self._origin = origin * signs[:, 0]
        self.coordinates = np.ascontiguousarray((axes * (signs * gram.unit)).T) + 0.0
        self.eigenvalues = self._to_user_units(values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.coordinates, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.coordinates)

    def __getitem__(self, key: Any) -> Any:
        return self.coordinates[key]

    def __repr__(self) -> str:
        count, n_axes = self.coordinates.shape
        parts = [
            self._gram.title,
            f"{count:,} members",
            self.sample is not None and f"fitted on a sample of {self._gram.size:,}",
            f"{n_axes} ax{'is' if n_axes == 1 else 'es'}",
            f"eigenvalues {format_values(self.eigenvalues, '.4g', 4)}",
            self.bandwidth and f"bandwidth {self.bandwidth:.4g}",
            self.additive_constant and f"additive constant {self.additive_constant:.4g}",
        ]
        return f"Embedding({', '.join(part for part in parts if part)})"

    @property
    def sample(self) -> Ints | None:
        """The members that the axes were fitted on, or None if on all.

        With a sample, `spectrum` is estimated from it, and so are a feature space's `eigenvalues`.
        """
        return self._gram.sample

    @property
    def bandwidth(self) -> float | None:
        """A feature space's σ."""
        return self._gram.bandwidth

    @property
    def additive_constant(self) -> float:
        """The c of a correction, which made d² + 2c (Lingoes) or d + c (Cailliez); otherwise 0."""
        return self._gram.additive_constant

    def transform(self, members: ArrayLike) -> Floats:
        """Project new members, such as the observed data: Λ^-½ Vᵀ times their rows of the matrix.

        Without a correction, the ensemble itself is projected to `coordinates`.

        Parameters
        ----------
        members : array_like
            For `mds`, their (M, L) distances to the ensemble. For `feature_space`, their (M, d)
            points. For `landmark_mds`, the models. One member may come without the leading axis.

        Returns
        -------
        ndarray of shape (M, n_components) or (n_components,)

        Examples
        --------
        >>> ensemble = [[0.0], [2.0], [7.0]]
        >>> space = cf.mds(cf.pairwise_distances(ensemble), 1)
        >>> space.transform(cf.distance([4.0], ensemble)).round(6)
        array([1.])
        """
        projected, is_one = self._gram.project(members, self._directions)
        if not math.isfinite(projected.sum()):
            row = np.isfinite(projected).all(axis=1).argmin()
            raise ValueError(
                f"row {row} of members is too far from the ensemble: its squared distances overflow"
            )
        return ((projected[0] if is_one else projected) - self._origin) * self._gram.unit + 0.0

    @functools.cached_property
    def _spectrum(self) -> Floats:
        values = compute_all_eigenvalues(self._gram)
        if isinstance(self._gram, LandmarkGram):  # the leading ones are known from all members
            return np.append(self._values, values[len(self._values) :])
        if not abs(values[0] - self._values[0]) <= 1e-8 * abs(values).max():
            raise ValueError("the distances have changed since this embedding was made of them")
        return values

    @property
    def spectrum(self) -> Floats:
        """All L eigenvalues, descending. The first use takes O(L³) time and an L x L array."""
        return self._to_user_units(np.minimum.accumulate(self._spectrum))

    @property
    def explained(self) -> Floats:
        """Each axis's fraction of the sum of the positive eigenvalues. MDS needs `spectrum`."""
        gram = self._gram
        positive = gram.trace if gram.is_semidefinite else np.maximum(self._spectrum, 0).sum()
        return np.maximum(self._values, 0) / (positive or 1)

    @property
    def goodness_of_fit(self) -> tuple[float, float]:
        """R's pair: the axes' eigenvalues over the sum of all abs(λ), and of all λ > 0."""
        fraction = float(self.explained.sum())
        if self._gram.is_semidefinite or not fraction:
            return fraction, fraction
        return float(np.maximum(self._values, 0).sum() / np.abs(self._spectrum).sum()), fraction

    @property
    def _is_spectrum_quick(self) -> bool:
        return "_spectrum" in vars(self) or self._gram.size <= _MAX_QUICK_SPECTRUM_SIZE

    @np.errstate(over="ignore", under="ignore")
    def _to_user_units(self, values: Floats) -> Floats:
        return values * (len(self) / self._gram.size) * self._gram.unit * self._gram.unit

    def _get_state(self) -> dict[str, Any]:
        return {
            "kind": self._gram.kind,
            "matrix": self._gram.get_state(),
            "coordinates": self.coordinates,
            "values": self._values,
            "directions": self._directions,
            "origin": self._origin,
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        self._gram = _GRAMS[state["kind"]].from_state(state["matrix"])
        self.coordinates, self._origin = state["coordinates"], state["origin"]
        self._values, self._directions = state["values"], state["directions"]
        self.eigenvalues = self._to_user_units(self._values)


def _is_significant(values: Floats) -> Bools:
    """A column that is true for the eigenvalues that get an axis."""
    return values[:, None] > NEGLIGIBLE * abs(values[0])


def _find_principal_axes(axes: Floats, k: int) -> tuple[Floats, Floats]:
    """The k largest variances of centered coordinates, and their directions as rows."""
    variances, vectors = np.linalg.eigh(axes @ axes.T / axes.shape[1])
    return variances[::-1][:k], vectors.T[::-1][:k]


def _choose_signs(axes: Floats) -> Floats:
    """Signs that make each row's entry of largest magnitude (the first of near-ties) positive."""
    sizes = np.abs(axes)
    leaders = np.argmax(sizes >= (1 - _NEAR_TIE) * sizes.max(axis=1, keepdims=True), axis=1)
    return np.sign(axes[np.arange(len(axes)), leaders, None])
