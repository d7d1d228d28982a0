"""The RBF kernel, and its feature space (Caers 2011, section 9.3)."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._runtime.memory import check_memory
from calib_fast._runtime.sampling import draw_sample
from calib_fast._types import Floats, Seed
from calib_fast._validation.arrays import require, validate_floats
from calib_fast._validation.labels import Axis, Labels, get_labels
from calib_fast.embedding._bandwidth import resolve_bandwidth
from calib_fast.embedding._gram import KernelGram
from calib_fast.embedding._points import PointSet, reject_distance_matrix
from calib_fast.embedding.result import Embedding

Bandwidth = float | Literal["std", "median"]


def _validate_points(points: Any) -> PointSet:
    array = validate_floats(points, "points")
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(
            f"points must be an Embedding or have shape (L, d), got shape {array.shape}; for "
            f"distances, take mds first, and add an axis to one point with [None], or to "
            f"points on a line with [:, None]"
        )
    require(np.isfinite(array), array, "points", "finite")
    if isinstance(points, Embedding):
        return PointSet(array.copy(), Labels({0: Axis(points._gram.member_names)}))
    remedy = "coordinates; pass mds(distances, n_components) instead"
    reject_distance_matrix(array, "points", remedy)
    return PointSet(array.copy(), get_labels(points, "points"))


def rbf_kernel(
    points: ArrayLike, other: ArrayLike | None = None, *, bandwidth: Bandwidth = "std"
) -> Floats:
    """The radial basis function kernel K_ik = exp(-‖x_i - x_k‖² / (2σ²)).

    Parameters
    ----------
    points : Embedding or array_like of shape (L, d)
    other : Embedding or array_like of shape (M, d), optional
    bandwidth : float, "std" or "median"
        σ, or a rule that takes it from `points`: see `feature_space`.

    Returns
    -------
    ndarray of shape (L, L) or (L, M)

    Examples
    --------
    >>> cf.rbf_kernel([[0.0], [2.0]], bandwidth=2.0).round(4)
    array([[1.    , 0.6065],
           [0.6065, 1.    ]])
    """
    point_set = _validate_points(points)
    others = None if other is None else point_set.validate_new_points(other, "other")[0]
    size = 8 * len(point_set.points) * len(point_set.points if others is None else others)
    check_memory(size, "the kernel", "use feature_space, which never forms it")
    return point_set.compute_kernel(resolve_bandwidth(bandwidth, point_set), others)


def feature_space(
    points: ArrayLike,
    n_components: int = 2,
    *,
    bandwidth: Bandwidth = "std",
    center: bool = False,
    seed: Seed = 0,
) -> Embedding:
    """Coordinates V Λ^½ from the largest eigenvalues of the RBF kernel matrix K.

    K is never formed for a large L, so this needs O(L) memory.

    Parameters
    ----------
    points : Embedding or array_like of shape (L, d)
        Usually the result of `mds`.
    n_components : int
    bandwidth : float, "std" or "median"
        The kernel's σ. ``"std"``, Caers's rule, is the standard deviation of the full L x L matrix
        of distances between `points`; ``"median"`` is the median of the distinct pairs. A large σ
        makes all models alike.
    center : bool
        Center K first, which is kernel PCA.
    seed : int or numpy.random.Generator
        Past 20,000 points, the bandwidth and the axes are fitted on a sample of that size, which
        the result lists, and every point is then projected.

    Returns
    -------
    Embedding

    Examples
    --------
    >>> features = cf.feature_space([[0.0], [0.1], [5.0], [5.1]], bandwidth=1.0)
    >>> features.eigenvalues.round(3)
    array([1.995, 1.995])
    """
    point_set = _validate_points(points)
    sample = draw_sample(len(point_set.points), seed)
    sigma = resolve_bandwidth(bandwidth, point_set.select_members(sample))
    gram = KernelGram(point_set, sigma, bool(center), sample)
    return Embedding(gram, n_components, lambda axes: gram.project(point_set.points, axes)[0])
