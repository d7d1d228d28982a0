"""Points, and the distances and kernel values between them."""

from typing import Any

import numpy as np

from calib_fast._dispatch.metric import BoundMetric
from calib_fast._dispatch.pairs.compute import compute_pairs
from calib_fast._dispatch.pairs.small import compute_few_pairs
from calib_fast._kernels.spaces.entries import Points
from calib_fast._kernels.spaces.rbf import apply_rbf
from calib_fast._types import Floats, Ints
from calib_fast._validation.arrays import require, validate_floats
from calib_fast._validation.distances import compute_unit_scale, is_distance_matrix
from calib_fast._validation.labels import NO_LABELS, Labels, check_new_rows
from calib_fast._validation.models import Models
from calib_fast._validation.observations import Observations

_MAX_GAMMA = 1e300


def reject_distance_matrix(points: Any, name: str, remedy: str) -> None:
    if is_distance_matrix(points, name):
        raise ValueError(
            f"{name} looks like a distance matrix (square, symmetric, zero on the diagonal), but "
            f"must be {remedy}"
        )


def compute_squared_distances(
    first: Floats, second: Floats | None = None, condensed: bool = False
) -> Floats:
    if (result := compute_few_pairs("sqeuclidean", first, second, condensed)) is not None:
        return result
    metric = BoundMetric(Observations.blank(first.shape[1:]), "sqeuclidean")
    other = None if second is None else Models(second, "other")
    return compute_pairs(metric, Models(first, "points"), other, condensed)


class PointSet:
    """Validated points, which are rescaled by a power of two before anything is squared."""

    def __init__(self, points: Floats, labels: Labels = NO_LABELS) -> None:
        self.points, self.labels = points, labels
        self.axes = np.ascontiguousarray(points.T)
        low, high = self.axes.min(axis=1), self.axes.max(axis=1)
        self.radius = float(np.max(high / 2 - low / 2))
        self._max_magnitude = float(max(high.max(), -low.min(), 1.0))

    def compute_scale_factor(self, length: float) -> float:
        """Brings `length` near 1, or as near as leaves the coordinates finite."""
        return min(compute_unit_scale(length), compute_unit_scale(self._max_magnitude * 1e-300))

    def make_source(self, bandwidth: float, offset: float = 0.0) -> Points:
        scale_factor = self.compute_scale_factor(bandwidth)
        axes = self.axes * scale_factor
        return Points(axes, axes, _compute_gamma(bandwidth * scale_factor), offset)

    def select_members(self, members: Ints | None) -> PointSet:
        return self if members is None else PointSet(self.points[members])

    def validate_new_points(self, points: Any, name: str = "members") -> tuple[Floats, bool]:
        """More points in the same space, and whether one came without its leading axis."""
        array = validate_floats(points, name)
        if array.ndim > 2 or array.shape[-1:] != (len(self.axes),):
            raise ValueError(
                f"{name} has shape {array.shape}, but points has shape {self.points.shape}; "
                f"expected (M, {len(self.axes)})"
            )
        require(np.isfinite(array), array, name, "finite")
        check_new_rows(self.labels, points, array.ndim, name)
        return np.atleast_2d(array), array.ndim == 1

    @np.errstate(over="ignore", under="ignore")
    def compute_kernel(
        self, bandwidth: float, other: Floats | None, offset: float = 0.0, condensed: bool = False
    ) -> Floats:
        """K - offset, from the points to `other`, or among them if that is None."""
        scale_factor = self.compute_scale_factor(bandwidth)
        sides = self.points * scale_factor, None if other is None else other * scale_factor
        squares = compute_squared_distances(*sides, condensed)
        return apply_rbf(squares, _compute_gamma(bandwidth * scale_factor), offset)


def _compute_gamma(bandwidth: float) -> float:
    return 0.5 / max(bandwidth * bandwidth, 1 / _MAX_GAMMA)
