"""The observations, and the shapes that everything else must have to match them."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from calib_fast._types import Bools, Floats, Ints, Shape
from calib_fast._validation.arrays import make_read_only, require, validate_floats
from calib_fast._validation.labels import MEMBER_AXIS, NO_LABELS, Labels, get_labels, merge_labels
from calib_fast._validation.models import validate_sliceable


def canonicalize_shape(shape: Shape) -> Shape:
    """A model's shape, with (n, 1) spelled (n,)."""
    return shape[:1] if shape[1:] == (1,) else shape


class Observations:
    """Checked observations. Inside the library they are a matrix of n rows by `n_outputs`."""

    def __init__(self, values: Floats, is_observed: Bools | None, labels: Labels) -> None:
        self.values = values
        self.labels = labels
        """Their own and, where they have none, those of the first argument that had some."""
        self.shape = canonicalize_shape(values.shape)
        self.n_outputs = self.shape[1] if len(self.shape) == 2 else 1
        self.matrix = values.reshape(-1, self.n_outputs)
        self.is_observed = None if is_observed is None else is_observed.reshape(self.matrix.shape)
        """Which entries of the matrix are observed; None if all are."""
        self.count = values.size if is_observed is None else int(np.count_nonzero(is_observed))

    @classmethod
    def validate(cls, observed: Any, name: str = "observed") -> Self:
        values = make_read_only(validate_floats(observed, name, copy=True))
        if values.ndim == 0 or values.size == 0:
            raise ValueError(
                f"{name} must have shape (n,) or (n, n_outputs) with n ≥ 1, got {values.shape}"
            )
        is_observed = np.isfinite(values)
        if (count := np.count_nonzero(is_observed)) == values.size:
            return cls(values, None, get_labels(observed, name))
        require(~np.isinf(values), values, name, "finite, or NaN where missing")
        if not count:
            raise ValueError(f"{name} has no observations: all {values.size} are missing")
        return cls(values, is_observed, get_labels(observed, name))

    @classmethod
    def blank(cls, shape: Shape, labels: Labels = NO_LABELS) -> Self:
        """Zeros that take no memory, for comparing models with each other."""
        return cls(np.ndarray(shape, buffer=bytes(8), strides=(0,) * len(shape)), None, labels)

    def get_state(self) -> dict[str, Any]:
        observed: Any = self.values if any(self.values.strides) else self.values.shape
        if self.is_observed is not None:
            observed = np.where(self.observed_mask, self.values, np.nan)
        return {"observed": observed, "labels": self.labels.get_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        observed, labels = state["observed"], Labels.from_state(state["labels"])
        if isinstance(observed, tuple):
            return cls.blank(observed, labels)
        values, is_observed = make_read_only(observed.view()), ~np.isnan(observed)
        return cls(values, None if is_observed.all() else is_observed, labels)

    def __reduce__(self) -> Any:
        return self.from_state, (self.get_state(),)

    def select_rows(self, rows: slice) -> Self:
        """Those at some positions along the first axis, of which all may be missing."""
        is_observed = None if self.is_observed is None else self.observed_mask[rows]
        return type(self)(self.values[rows], is_observed, NO_LABELS)

    @property
    def observed_mask(self) -> Bools:
        """`is_observed`, in the shape of the values."""
        if self.is_observed is None:
            return np.ones(self.values.shape, bool)
        return self.is_observed.reshape(self.values.shape)

    def exclude_cells(self, is_excluded: Bools | None) -> Self:
        """These, without the cells of a flat mask."""
        if is_excluded is None:
            return self
        return type(self)(self.values, self.observed_mask.ravel() & ~is_excluded, self.labels)

    def __str__(self) -> str:
        return f"{self.count} observations of shape {self.values.shape}"

    def reject_grid(self, by: str) -> None:
        if len(self.shape) > 2:
            raise ValueError(
                f"{by} needs models of shape (n,) or (n, n_outputs), got a grid of shape "
                f"{self.shape}; flatten it"
            )

    def match(self, predicted: Any, name: str = "predicted") -> tuple[Any, bool]:
        """`predicted`, checked and ready to slice, and whether it is a stack."""
        array = validate_sliceable(predicted, name)
        is_stack = canonicalize_shape(array.shape) != self.shape
        if is_stack and canonicalize_shape(array.shape[1:]) != self.shape:
            raise ValueError(
                f"{name} has shape {array.shape}, but the observations have shape "
                f"{self.values.shape}; expected {self.shape}, or (L, "
                f"{', '.join(map(str, self.shape))}) for a stack"
            )
        self._merge_model_labels(predicted, name, is_stack)
        return array, is_stack

    def match_stack(self, ensemble: Any, name: str = "ensemble") -> Any:
        """`ensemble`, checked and ready to slice."""
        array = validate_sliceable(ensemble, name)
        if canonicalize_shape(array.shape[1:]) != self.shape:
            raise ValueError(
                f"{name} has shape {array.shape}, expected a stack of models of shape "
                f"{self.shape}: (L, {', '.join(map(str, self.shape))})"
            )
        self._merge_model_labels(ensemble, name, True)
        return array

    def _merge_model_labels(self, models: Any, name: str, is_stack: bool) -> Labels:
        if type(models) is np.ndarray:
            return self.labels
        along = range(MEMBER_AXIS if is_stack else 0, len(self.shape) + 1)
        return merge_labels(self.labels, get_labels(models, name), name, along)

    def copy_with_labels(self, models: Any, name: str, is_stack: bool) -> Self:
        """A copy that also has the labels of `models`, for checking a call's other arguments."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), labels=self._merge_model_labels(models, name, is_stack))
        return duplicate

    def adopt_labels(
        self, value: Any, name: str, along: Sequence[int], unit_power: int | None
    ) -> None:
        """Check the labels of a parameter whose axes run `along` these, and keep any new ones.

        It has the observations' unit to `unit_power`, or any unit if that is None.
        """
        if (labels := get_labels(value, name)) is NO_LABELS:
            return
        labels = labels._replace(unit=None) if unit_power is None else labels
        keys: list[int | None] = list(along)
        for source, axis in labels.axes.items():
            if axis.coordinates is not None and len(axis.coordinates) == 1:  # it broadcasts
                keys[source] = None
        self.labels = merge_labels(self.labels, labels, name, keys, unit_power)

    def get_parameter_axes(self, ndim: int) -> Sequence[int]:
        """The axes along which those of a parameter run, once it is broadcast."""
        axis_count = max(len(self.shape), ndim)
        return range(axis_count - ndim, axis_count)

    def require_where_observed(
        self, matrix: Floats, is_valid: Bools, name: str, rule: str
    ) -> Floats:
        """Require `is_valid` where there is an observation; put 1 where it fails elsewhere."""
        if np.count_nonzero(is_valid) == is_valid.size:  # much quicker than all() on a few
            return matrix
        is_accepted = is_valid if self.is_observed is None else is_valid | ~self.is_observed
        if self.n_outputs == 1:
            require(is_accepted[:, 0], matrix[:, 0], name, rule)
        require(is_accepted, matrix, name, rule)
        return np.where(is_valid, matrix, 1.0)

    def split_residuals(
        self, predicted: Any, compute_residuals: Callable[[Any], Floats]
    ) -> list[tuple[Ints, Floats]]:
        """For each output of one successful prediction, the observed rows and their residuals."""
        if self.match(predicted)[1]:
            raise ValueError(f"expected one prediction, got a stack of shape {np.shape(predicted)}")
        residuals = compute_residuals(predicted).reshape(self.matrix.shape)
        if not np.isfinite(residuals).all():
            raise ValueError("predicted is a failed run, or the noise is invalid: no residuals")
        rows = map(np.flatnonzero, ~np.isnan(self.matrix.T))
        return [(indices, e[indices]) for indices, e in zip(rows, residuals.T, strict=True)]

    def sum_observed(self, values: Floats) -> float:
        """The sum, over the observed entries, of a matrix that broadcasts to them."""
        if self.is_observed is None:
            return float(values.sum()) * (self.count // values.size)
        return float(np.where(self.is_observed, values, 0.0).sum())
