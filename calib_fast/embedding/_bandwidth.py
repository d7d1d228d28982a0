"""The rules that choose an RBF kernel's σ, in memory that grows only as the points do."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from calib_fast._kernels.spaces.entries import Points, compute_point_distance
from calib_fast._kernels.spaces.product import multiply_off_diagonal
from calib_fast._types import Floats
from calib_fast._validation.arrays import validate_number
from calib_fast._validation.labels import get_labels, merge_labels
from calib_fast.embedding._points import PointSet, compute_squared_distances

_PAIR_BATCH_SIZE = 2**19
_SAMPLED_PAIRS_PER_POINT = 16


def _compute_standard_deviation(points: Floats) -> float:
    """Of the full distance matrix. Its zero diagonal keeps the subtraction from cancelling."""
    size, points = len(points), points - points[0]
    axes = np.ascontiguousarray(points.T)
    row_sums = multiply_off_diagonal(compute_point_distance, Points(axes, axes), np.ones((1, size)))
    mean = row_sums.sum() / size**2
    mean_square = 2 * np.var(points, axis=0).sum()
    return math.sqrt(max(mean_square - mean**2, 0))


def _iterate_distinct_squares(points: Floats) -> Iterator[Floats]:
    step = _PAIR_BATCH_SIZE // len(points) + 1
    for row_start in range(0, len(points), step):
        row_block = points[row_start : row_start + step]
        yield compute_squared_distances(row_block, condensed=True)
        yield compute_squared_distances(row_block, points[row_start + step :]).ravel()


def _select_squares(
    points: Floats, ranks: list[int], low: float, high: float
) -> list[float] | None:
    """The squares of these ranks, if they lie from `low` to `high`; ties there are only counted."""
    below = up_to_low = up_to_high = np.intp(0)
    inside = []
    for squares in _iterate_distinct_squares(points):
        is_not_below = squares >= low
        below += squares.size - np.count_nonzero(is_not_below)
        near = squares[is_not_below & (squares <= high)]
        up_to_low, up_to_high = up_to_low + np.count_nonzero(near == low), up_to_high + near.size
        inside.append(near[(near > low) & (near < high)])
    if ranks[0] < below or ranks[-1] >= below + up_to_high:
        return None
    values = np.concatenate([[low, high], *inside])
    indices = np.clip(np.array(ranks) - below - up_to_low + 1, 0, len(values) - 1)
    return np.partition(values, indices)[indices].tolist()


def _compute_median(points: Floats) -> float:
    """Of the distinct pairs: a sample brackets it, and one pass over all pairs makes it exact."""
    size, n_pairs = len(points), math.comb(len(points), 2)
    if n_pairs == 0:
        return 0.0
    ranks = [(n_pairs - 1) // 2, n_pairs // 2]
    if n_pairs <= _PAIR_BATCH_SIZE:
        squares = compute_squared_distances(points, condensed=True)
        squares.partition(ranks[1])
        return (math.sqrt(squares[: ranks[0] + 1].max()) + math.sqrt(squares[ranks[1]])) / 2
    generator = np.random.default_rng(0)
    partners = [
        (np.arange(size) + generator.integers(1, size, size)) % size
        for _ in range(_SAMPLED_PAIRS_PER_POINT)
    ]
    sample = np.sort([np.square(points - points[k]).sum(axis=1) for k in partners], axis=None)
    middle, margin = len(sample) // 2, 2 * math.isqrt(len(sample))  # four standard errors
    while True:
        low, high = sample[[middle - margin, middle + margin]] if margin < middle else (0, np.inf)
        if selected := _select_squares(points, ranks, low, high):
            return (math.sqrt(selected[0]) + math.sqrt(selected[1])) / 2
        margin *= 4


_RULES = {"std": _compute_standard_deviation, "median": _compute_median}


def resolve_bandwidth(bandwidth: Any, point_set: PointSet) -> float:
    if not isinstance(bandwidth, str):
        width, labels = validate_number(bandwidth, "bandwidth"), get_labels(bandwidth, "bandwidth")
        merge_labels(point_set.labels, labels, "bandwidth", unit_power=1)
        if not 0 < width < math.inf:
            raise ValueError(f"bandwidth must be positive and finite, got {width}")
        return width
    if bandwidth not in _RULES:
        raise ValueError(f"bandwidth must be a number, 'std' or 'median', got {bandwidth!r}")
    scale_factor = point_set.compute_scale_factor(point_set.radius)
    width = _RULES[bandwidth](point_set.points * scale_factor) / scale_factor
    if width == 0:
        raise ValueError(
            f"bandwidth={bandwidth!r} gives 0, because too many points coincide; pass a number"
        )
    return width
