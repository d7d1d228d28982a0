"""A checked matrix of distances, square or condensed, read without a copy."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from calib_fast._kernels.pairs.target import compute_row_offsets
from calib_fast._kernels.spaces.entries import Matrix, RoundedMatrix
from calib_fast._kernels.spaces.scan import scan_distance_matrix
from calib_fast._kernels.spaces.submatrix import copy_submatrix
from calib_fast._runtime.memory import allocate, check_memory
from calib_fast._types import Bools, Floats, Ints, Reals
from calib_fast._validation.arrays import (
    make_read_only,
    require,
    to_floats,
    validate_floats,
    validate_reals,
)
from calib_fast._validation.labels import (
    NO_LABELS,
    Labels,
    check_new_rows,
    get_labels,
    merge_labels,
)

_NEGLIGIBLE_ASYMMETRY = 5e-11
"""Relative to the largest distance. Up to this, either triangle stands for their mean."""
_MAX_SQUARE_ERROR = 1e-6
"""Relative to the largest square: the rounding that float32 leaves."""
_MAX_ZERO = math.sqrt(_MAX_SQUARE_ERROR)
_SCAN_BATCH_SIZE = 2**16
_PROBED_ROWS = 64
_MAX_PEAK_RATIO = 30
"""A peak further than this above the usual distances is a diverged run, and sets no tolerance."""


def compute_unit_scale(length: float) -> float:
    """The power of two that brings `length` near 1, so that squares stay in range."""
    return math.ldexp(1.0, -min(max(math.frexp(length)[1], -1000), 1000))


def _check_range(values: Reals, name: str, peak: float = 0.0) -> tuple[float, bool]:
    """The largest of `values` and `peak`, and whether rounding has left a value negative."""
    lowest, highest = float(values.min(initial=0)), float(values.max(initial=0))
    if not -math.inf < lowest <= highest < math.inf:
        require(np.isfinite(values), values, name, "finite")
    peak = max(peak, highest)
    if lowest < -_MAX_ZERO * peak:
        require(values >= -_MAX_ZERO * peak, values, name, "non-negative")
    return peak, lowest < 0


def _estimate_scale(matrix: Reals, peak: float) -> float:
    """The distance that rounding errors are relative to."""
    rows = np.sort(np.abs(to_floats(matrix[len(matrix) // 10 :: len(matrix) // 5 + 1])), axis=1)
    usual = float(np.median(rows[:, 9 * len(matrix) // 10]))
    return min(peak, _MAX_PEAK_RATIO * usual) if usual > 0 else peak


def _find_entry(size: int, predicate: Callable[[slice], Bools]) -> tuple[int, int] | None:
    """The first entry of a square matrix that satisfies `predicate`, array a block of rows."""
    for start in range(0, size, step := _SCAN_BATCH_SIZE // size + 1):
        if (matches := predicate(slice(start, start + step))).any():
            i, k = np.argwhere(matches)[0].tolist()
            return start + i, k
    return None


def _check_diagonal(matrix: Reals, peak: float, name: str) -> None:
    diagonal = matrix.diagonal()
    if len(matrix) > 1 and 0 < (1 - _MAX_ZERO) * peak <= diagonal.min() > matrix.min():
        raise ValueError(
            f"{name} looks like similarities, which are largest on the diagonal, but must be "
            f"distances; for correlations r, pass np.sqrt(2 * (1 - r))"
        )
    rule = "zero on the diagonal (np.fill_diagonal sets it)"
    require(np.abs(diagonal) <= _MAX_ZERO * peak, diagonal, name, rule)


def _check_rounding(matrix: Reals, peak: float, name: str) -> None:
    """Raise for the first entry of `matrix` that is invalid by more than rounding."""
    size, scale_factor, scale = len(matrix), compute_unit_scale(peak), _estimate_scale(matrix, peak)

    def is_asymmetric(rows: slice) -> Bools:
        upper = to_floats(matrix[rows]) * scale_factor
        lower = to_floats(matrix[:, rows]).T * scale_factor
        tolerance = _MAX_SQUARE_ERROR * np.maximum(upper, scale * scale_factor) ** 2
        return np.abs(upper * upper - lower * lower) > tolerance

    if index := _find_entry(size, lambda rows: ~np.isfinite(matrix[rows])):
        raise ValueError(f"{name} must be finite, got {matrix[index]} at index {index}")
    _check_diagonal(matrix, peak, name)
    if index := _find_entry(size, lambda rows: matrix[rows] < -_MAX_ZERO * scale):
        raise ValueError(f"{name} must be non-negative, got {matrix[index]} at index {index}")
    if index := _find_entry(size, is_asymmetric):
        is_filled = [any(side[i, :i].any() for i in range(size)) for side in (matrix, matrix.T)]
        remedy = "" if all(is_filled) else "; only one triangle is filled, so add its transpose"
        raise ValueError(
            f"{name} must be symmetric, got {matrix[index]} at index {index} and "
            f"{matrix[index[::-1]]} at index {index[::-1]}{remedy}"
        )


def is_distance_matrix(array: Any, name: str) -> bool:
    """Whether a corner of `array` is non-negative, symmetric, and zero only on the diagonal."""
    if len(array.shape) != 2 or not array.shape[0] == array.shape[1] > 1:
        return False
    corner = validate_floats(array[:_PROBED_ROWS, :_PROBED_ROWS], name)
    if not (np.isfinite(corner).all() and (peak := corner.max()) > 0):
        return False
    has_zero_diagonal = max(np.abs(corner.diagonal()).max(), -corner.min()) <= _MAX_ZERO * peak
    return bool(has_zero_diagonal) and np.allclose(corner, corner.T, rtol=0, atol=_MAX_ZERO * peak)


def _make_kernel_readable(array: Reals, name: str) -> Reals:
    if array.ndim == 2 and array.flags.f_contiguous:
        array = array.T
    if not (array.dtype.isnative and array.dtype.char not in "?eg" and array.flags.aligned):
        return make_read_only(to_floats(array).view())
    if not array.flags.c_contiguous:
        check_memory(array.nbytes, f"a contiguous copy of {name}", "use landmark_mds")
    return make_read_only(np.ascontiguousarray(array).view())


class Distances(NamedTuple):
    values: Reals
    """C-ordered, of a dtype that kernels read."""
    size: int
    peak: float
    labels: Labels = NO_LABELS
    has_rounding: bool = False
    """Whether `values` is asymmetric, or has a negative or a diagonal entry, by rounding."""
    is_asymmetric: bool = False

    @classmethod
    def validate(cls, distances: Any, name: str = "distances") -> Self:
        array = validate_reals(distances, name)
        if array.ndim not in (1, 2) or (array.ndim == 2 and not len(array) == array.shape[1] > 0):
            raise ValueError(
                f"{name} must be a square matrix or a condensed vector, got shape {array.shape}; "
                f"for models or points, take pairwise_distances first"
            )
        values, labels = _make_kernel_readable(array, name), get_labels(distances, name)
        if array.ndim == 1:  # the index of a Series names pairs, not members
            member_labels = labels if 1 in labels.axes else labels._replace(axes={})
            return cls._validate_condensed(values, member_labels, name)
        if labels.axes:
            members = merge_labels(NO_LABELS, labels, name, [0, 0]).axes[0]._replace(dimension=None)
            labels = labels._replace(axes={0: members, 1: members})
        peak, asymmetry = scan_distance_matrix(values)
        scale = _estimate_scale(values, peak) if asymmetry else peak
        is_asymmetric = not asymmetry <= _NEGLIGIBLE_ASYMMETRY * scale < math.inf
        if not is_asymmetric and not values.diagonal().any():
            return cls(values, len(values), peak, labels)
        if asymmetry <= _MAX_SQUARE_ERROR / 2 * scale < math.inf:
            _check_diagonal(values, peak, name)
        else:
            peak = max(peak, float(np.fmax.reduce(values, axis=None)))  # of both triangles
            _check_rounding(values.T if array.flags.f_contiguous else values, peak, name)
        return cls(values, len(values), peak, labels, True, is_asymmetric)

    @classmethod
    def _validate_condensed(cls, values: Reals, labels: Labels, name: str) -> Self:
        size = math.isqrt(2 * len(values)) + 1
        if math.comb(size, 2) != len(values):
            raise ValueError(
                f"{name} has length {len(values)}, but a condensed vector has length L (L - 1) / 2"
            )
        peak, has_negatives = _check_range(values, name)
        return cls(values, size, peak, labels, has_negatives)

    def validate_new_rows(self, rows: Any, name: str = "members") -> tuple[Floats, bool]:
        """New members' distances to these, and whether one came without its leading axis."""
        array = validate_floats(rows, name)
        if array.ndim > 2 or array.shape[-1:] != (self.size,):
            raise ValueError(
                f"{name} has shape {array.shape}, expected (M, {self.size}) or ({self.size},): the "
                f"distances to the ensemble, as from misfit(ensemble)"
            )
        if _check_range(array, name, self.peak)[1]:
            array = np.maximum(array, 0)
        check_new_rows(self.labels, rows, array.ndim, name)
        return np.atleast_2d(array), array.ndim == 1

    @property
    def is_condensed(self) -> bool:
        return self.values.ndim == 1

    def source(self, scale_factor: float, shift: float = 0.0) -> Matrix | RoundedMatrix:
        offsets = compute_row_offsets(self.size, self.size, self.is_condensed)
        matrix = Matrix(self.values.reshape(-1), offsets, scale_factor, shift)
        return RoundedMatrix(*matrix, self.is_asymmetric) if self.has_rounding else matrix

    def copy_block(self, rows: Ints, columns: Ints) -> Floats:
        """The distances between `rows` and `columns`, in a new array."""
        out = allocate((len(rows), len(columns)), "a copy of the distances", "take fewer members")
        if self.has_rounding or self.is_condensed or not len(rows) == len(columns) == self.size:
            source = RoundedMatrix(*self.source(1.0)[:4], self.is_asymmetric)
            return copy_submatrix(source, rows, columns, out)
        out[:] = self.values
        return out

    def get_state(self) -> dict[str, Any]:
        return self._asdict() | {"labels": self.labels.get_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        values, labels = make_read_only(state["values"].view()), Labels.from_state(state["labels"])
        return cls(**state)._replace(values=values, labels=labels)
