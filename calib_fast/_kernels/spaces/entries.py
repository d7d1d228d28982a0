"""Sources of matrix entries. An `Entries` function returns `count` of them, from (i, j) on."""

from collections.abc import Callable
from typing import Any, NamedTuple

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, item, load, prefetch
from calib_fast._compiler.vector import Vector, fma, lane_indices, maximum, splat, sqrt, where
from calib_fast._kernels.elementary import exp_minus
from calib_fast._types import Floats, Ints, Reals

type Entries = Callable[[Any, int, int, int], Vector]


class Matrix(NamedTuple):
    """Distances d in memory, to be read as ``scale_factor * d + shift``."""

    values: Reals
    rows: Ints
    """d[i, j] is ``values[rows[i] + j]``; in a condensed matrix, only for j > i."""
    scale_factor: float = 1.0
    shift: float = 0.0


class RoundedMatrix(NamedTuple):
    """A `Matrix` with rounding errors, which are removed as it is read."""

    values: Reals
    rows: Ints
    scale_factor: float
    shift: float
    is_asymmetric: bool
    """Whether to average d[i, j] with d[j, i]. Negative and diagonal entries are always 0."""


class Points(NamedTuple):
    """Coordinates, to be read as their distances d or as ``exp(-gamma * d²) - offset``."""

    axes: Floats
    """Of the points that are the columns; shape (d, L)."""
    origins: Floats
    """Of those that are the rows."""
    gamma: float = 0.0
    offset: float = 0.0


@inline
def prefetch_entry(source: Any, i: int, j: int) -> None:
    """Prefetch (i, j): the hardware prefetcher misses both short runs and long strides."""
    if hasattr(source, "rows"):  # resolved at compile time
        prefetch(source.values, source.rows[min(i, len(source.rows) - 1)] + j)


_CACHE_BYTES = 2**24


def estimate_entry_ns(source: Matrix | RoundedMatrix | Points) -> float:
    """The approximate time to load or compute one entry."""
    if isinstance(source, Points):
        is_cached = source.axes.nbytes <= _CACHE_BYTES  # or else each axis is a cache miss
        return 0.3 + (0.03 if is_cached else 0.3) * len(source.axes)
    return 0.2


@inline
def _remove_rounding(source: RoundedMatrix, i: int, j: int, count: int, values: Vector) -> Vector:
    if source.is_asymmetric:
        column, size = allocate_local(WIDTH), len(source.rows)
        for lane in range(min(count, WIDTH)):
            column[lane] = item(source.values, (j + lane) * size + i)
        values = fma(values, 0.5, load(column, 0, count, WIDTH) * 0.5)
    return where(abs(lane_indices(WIDTH) + (j - i)) < 0.5, 0.0, maximum(values, 0.0))


@inline
def load_distance(source: Any, i: int, j: int, count: int) -> Vector:
    values = load(source.values, source.rows[i] + j, count, WIDTH)
    if hasattr(source, "is_asymmetric"):  # resolved at compile time
        values = _remove_rounding(source, i, j, count, values)
    return fma(values, source.scale_factor, source.shift)


@inline
def load_squared_distance(source: Matrix, i: int, j: int, count: int) -> Vector:
    distance = load_distance(source, i, j, count)
    return distance * distance


@inline
def _compute_squared_distance(source: Points, i: int, j: int, count: int) -> Vector:
    squares = splat(0.0, WIDTH)
    for axis in range(len(source.axes)):
        origin = item(source.origins, axis * source.origins.shape[1] + i)
        difference = load(source.axes, axis * source.axes.shape[1] + j, count, WIDTH) - origin
        squares = fma(difference, difference, squares)
    return squares


@inline
def compute_point_distance(source: Points, i: int, j: int, count: int) -> Vector:
    return sqrt(_compute_squared_distance(source, i, j, count))


@inline
def compute_point_kernel(source: Points, i: int, j: int, count: int) -> Vector:
    return exp_minus(_compute_squared_distance(source, i, j, count) * -source.gamma, source.offset)


@inline
def compute_kernel_cost(source: Points, i: int, j: int, count: int) -> Vector:
    """With an offset of 1, this is 1 - K: half the squared distance in the feature space."""
    return 0.0 - compute_point_kernel(source, i, j, count)
