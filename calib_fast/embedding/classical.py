"""Classical multidimensional scaling."""

from typing import Literal

from numpy.typing import ArrayLike

from calib_fast._validation.distances import Distances
from calib_fast.embedding._corrections import apply_correction
from calib_fast.embedding.result import Embedding


def mds(
    distances: ArrayLike,
    n_components: int = 2,
    *,
    correction: Literal["lingoes", "cailliez"] | None = None,
) -> Embedding:
    """Classical scaling: coordinates V Λ^½ from the largest eigenvalues of B = -½ J D² J.

    J = I - 11ᵀ/L centers. B is never formed for a large L, so this needs O(L) beyond its input.

    Parameters
    ----------
    distances : array_like of shape (L, L) or (L (L - 1) / 2,)
        Finite, non-negative, symmetric to rounding and zero on the diagonal.
    n_components : int
        The number of axes. One whose eigenvalue is negative or negligible has coordinates 0.
    correction : "lingoes" or "cailliez", optional
        First make the distances Euclidean, with the least c in d² + 2c or in d + c.

    Returns
    -------
    Embedding
        It refers to `distances` without a copy, so leave them unchanged.

    Examples
    --------
    >>> space = cf.mds([[0, 3, 4], [3, 0, 5], [4, 5, 0]])
    >>> cf.pairwise_distances(space.coordinates, condensed=True).round(6)
    array([3., 4., 5.])
    """
    return Embedding(apply_correction(Distances.validate(distances), correction), n_components)
