"""The cost of representing one member by another, in each kind of space.

`assign` and `compute_distances` work in a rescaled unit, which `convert_to_costs` undoes.
"""

from typing import Any

import numpy as np

from calib_fast._kernels.pairs.target import compute_row_offsets
from calib_fast._kernels.spaces.entries import (
    Matrix,
    Points,
    compute_kernel_cost,
    compute_point_distance,
    load_distance,
)
from calib_fast._kernels.spaces.medoids import Assignment, assign_to_medoids, find_medoids
from calib_fast._types import Floats, Ints, Reals
from calib_fast._validation.arrays import make_read_only
from calib_fast._validation.distances import Distances, compute_unit_scale
from calib_fast.embedding import Embedding
from calib_fast.embedding._gram import KernelGram
from calib_fast.embedding._points import PointSet, compute_squared_distances


class MatrixCosts:
    def __init__(self, distances: Distances) -> None:
        self.distances, self._scale_factor = distances, compute_unit_scale(distances.peak)

    def _select(self, rows: Ints, columns: Ints) -> Any:
        distances = self.distances
        if len(columns) == distances.size and not distances.is_condensed:
            if len(rows) == distances.size:
                return distances.source(self._scale_factor)
            if not distances.has_rounding:
                offsets = rows * distances.size
                return Matrix(distances.values.reshape(-1), offsets, self._scale_factor)
        block = distances.copy_block(rows, columns)
        offsets = compute_row_offsets(len(rows), len(columns), condensed=False)
        return Matrix(make_read_only(block.reshape(-1)), offsets, self._scale_factor)

    def search(self, members: Ints, starts: Ints) -> Ints:
        """The best medoids of `members`, as indices into them."""
        return find_medoids(load_distance, self._select(members, members), len(members), starts)

    def assign(self, members: Ints, medoids: Ints) -> Assignment:
        source, slots = self._select(members[medoids], members), np.arange(len(medoids))
        return assign_to_medoids(load_distance, source, len(members), slots)

    def compute_distances(self, rows: Ints, columns: Ints) -> Floats:
        return self.distances.copy_block(rows, columns) * self._scale_factor

    @np.errstate(over="ignore")
    def convert_to_costs(self, distances: Floats) -> Floats:
        return distances / self._scale_factor


class PointCosts:
    """Euclidean distances or, with a bandwidth, K_ii + K_kk - 2 K_ik."""

    def __init__(self, point_set: PointSet, bandwidth: float | None) -> None:
        self.point_set, self.bandwidth = point_set, bandwidth
        self._scale_factor = point_set.compute_scale_factor(point_set.radius)

    def _select(self, members: Ints) -> Points:
        axes = self.point_set.axes.take(members, axis=1) * self._scale_factor
        return Points(axes, axes)

    def search(self, members: Ints, starts: Ints) -> Ints:
        if self.bandwidth is None:
            return find_medoids(compute_point_distance, self._select(members), len(members), starts)
        source = self.point_set.select_members(members).make_source(self.bandwidth, offset=1.0)
        return find_medoids(compute_kernel_cost, source, len(members), starts)

    def assign(self, members: Ints, medoids: Ints) -> Assignment:
        # By distance, which still tells the nearest where the kernel has decayed to 0.
        source = self._select(members)
        return assign_to_medoids(compute_point_distance, source, len(members), medoids)

    def compute_distances(self, rows: Ints, columns: Ints) -> Floats:
        points, factor = self.point_set.points, self._scale_factor
        return np.sqrt(compute_squared_distances(points[rows] * factor, points[columns] * factor))

    @np.errstate(over="ignore", under="ignore")
    def convert_to_costs(self, distances: Floats) -> Floats:
        if self.bandwidth is None:
            return distances / self._scale_factor
        return -2 * np.expm1(-0.5 * np.square(distances / self._scale_factor / self.bandwidth))


type Costs = MatrixCosts | PointCosts


def validate_space(space: Any) -> tuple[Costs, int, Reals | None]:
    """The costs, the number of members, and their labels if they have any."""
    if isinstance(space, Embedding):
        gram = space._gram
        points = gram.point_set if isinstance(gram, KernelGram) else PointSet(space.coordinates)
        return PointCosts(points, gram.bandwidth), len(space), gram.member_names
    distances = Distances.validate(space, "space")
    return MatrixCosts(distances), distances.size, distances.labels.get_coordinates(0)
