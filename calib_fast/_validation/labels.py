"""Catching labeled arguments that match in shape but not in meaning."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from calib_fast._types import Ints, Reals
from calib_fast._validation.containers import get_xarray_data, has_only_plain_elements, is_sequence
from calib_fast._validation.coordinates import (
    are_equal,
    convert_index,
    find_conflict,
    is_default_index,
    is_reordering,
)
from calib_fast._validation.libraries import is_instance, is_pandas, to_narwhals
from calib_fast._validation.units import Unit, get_unit, merge_units

MEMBER_AXIS = -1
"""The key of a stack's leading axis, beside the axes 0, 1, ... of one model."""


class Axis(NamedTuple):
    coordinates: Reals | None = None
    dimension: Any = None
    """Its name, in xarray."""


class Labels(NamedTuple):
    axes: dict[int, Axis]
    unit: Unit | None = None

    def get_coordinates(self, axis: int) -> Reals | None:
        return self.axes.get(axis, Axis()).coordinates

    def drop_members(self) -> Labels:
        return Labels({key: axis for key, axis in self.axes.items() if key >= 0}, self.unit)

    def get_state(self) -> dict[str, Any]:
        axes = {key: tuple(axis) for key, axis in self.axes.items()}
        return {"axes": axes, "unit": self.unit and tuple(self.unit)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> Labels:
        axes = {key: Axis(*axis) for key, axis in state["axes"].items()}
        return Labels(axes, state["unit"] and Unit(*state["unit"]))


NO_LABELS = Labels({})


def _get_xarray_axis(array: Any, axis: int) -> Axis:
    dimension = array.dims[axis]
    indexed = [name for name in array.xindexes if array[name].dims == (dimension,)]
    names = [dimension] if dimension in array.coords else sorted(indexed, key=str)
    levels = [convert_index(array[name].variable.to_index()) for name in names]
    if len(levels) > 1:
        levels = [np.fromiter(zip(*levels, strict=True), object)]
    return Axis(levels[0] if levels else None, None if dimension == f"dim_{axis}" else dimension)


def _get_column_labels(names: list[str]) -> Reals:
    is_unnamed = all(re.fullmatch(r"column_\d+", name) for name in names)  # Polars' default
    return np.array([int(name[7:]) for name in names]) if is_unnamed else np.array(names, object)


def _get_element_labels(sequence: Sequence[Any], name: str) -> Labels:
    merged = NO_LABELS
    for index, element in enumerate(sequence):
        element_name = f"{name}[{index}]"
        merged = merge_labels(merged, get_labels(element, element_name), element_name)
    return Labels({key + 1: axis for key, axis in merged.axes.items()}, merged.unit)


def get_labels(value: Any, name: str) -> Labels:
    """The labels of `value` by its own axes. The elements of a list must have equal labels."""
    if type(value) in (np.ndarray, float, int) or value is None:
        return NO_LABELS
    if is_pandas(value):
        return Labels({key: Axis(convert_index(index)) for key, index in enumerate(value.axes)})
    if is_instance(value, "xarray", "DataArray"):
        axes = {key: _get_xarray_axis(value, key) for key in range(value.ndim)}
        return Labels(axes, get_unit(get_xarray_data(value)))
    if is_instance(value, "skbio", "DistanceMatrix"):
        return Labels(dict.fromkeys((0, 1), Axis(np.array(value.ids, object))))
    if (table := to_narwhals(value)) is not None and len(table.shape) == 2:
        return Labels({1: Axis(_get_column_labels(table.columns))})
    if is_sequence(value):
        return NO_LABELS if has_only_plain_elements(value) else _get_element_labels(value, name)
    return Labels({}, get_unit(value))


def _check_coordinates(expected: Reals, actual: Reals, description: str) -> None:
    if (index := find_conflict(expected, actual)) is not None:
        fault = "the labels in another order" if is_reordering(expected, actual) else "other labels"
        raise ValueError(
            f"the {description} have {fault}: at index {index} there is {actual[index]}, expected "
            f"{expected[index]}; reindex or rename it, or pass to_numpy() to match by position"
        )


def _check_orientation(expected: Labels, actual: list[tuple[int, Axis]], name: str) -> None:
    """Reject an axis that has the name, or the coordinates, of another expected axis."""
    unmatched = {
        key: axis.coordinates
        for key, axis in expected.axes.items()
        if axis.coordinates is not None
        and not is_default_index(axis.coordinates)
        and not are_equal(axis.coordinates, dict(actual).get(key, Axis()).coordinates)
    }
    for key, axis in actual:
        for other_key, other in expected.axes.items():
            has_its_name = axis.dimension is not None and axis.dimension == other.dimension
            has_its_coordinates = are_equal(
                unmatched.get(other_key), axis.coordinates
            ) and not are_equal(expected.get_coordinates(key), axis.coordinates)
            if other_key != key and (has_its_name or has_its_coordinates):
                role = "the members'" if other_key == MEMBER_AXIS else f"a model's axis {other_key}"
                raise ValueError(
                    f"by its labels, an axis of {name} is {role}, but by its position it is not; "
                    f"transpose or reshape {name}"
                )


def merge_labels(
    expected: Labels,
    actual: Labels,
    name: str,
    along: Sequence[int | None] | None = None,
    unit_power: int | None = None,
) -> Labels:
    """Check the labels of argument `name`, and return `expected` with those that it lacked.

    `along` gives the expected axis that each axis of the argument runs along, or None to skip it.
    `unit_power` is as for `merge_units`.
    """
    if not actual.axes and actual.unit is None:
        return expected
    targets = {source: source if along is None else along[source] for source in actual.axes}
    mapped = {
        source: (key, actual.axes[source]) for source, key in targets.items() if key is not None
    }
    _check_orientation(expected, list(mapped.values()), name)
    axes = dict(expected.axes)
    for source, (key, axis) in mapped.items():
        coordinates, dimension = axes.get(key, Axis())
        if coordinates is not None and axis.coordinates is not None:
            part = "members" if key == MEMBER_AXIS else "columns" if key or source else "entries"
            _check_coordinates(coordinates, axis.coordinates, f"{part} of {name}")
        if coordinates is None or (axis.coordinates is not None and is_default_index(coordinates)):
            coordinates = axis.coordinates
        axes[key] = Axis(coordinates, axis.dimension if dimension is None else dimension)
    return Labels(axes, merge_units(expected.unit, actual.unit, name, unit_power))


def check_new_rows(matrix: Labels, rows: Any, row_ndim: int, name: str) -> None:
    """Check one or several new `rows` against the columns and the unit of a labeled matrix."""
    if (labels := get_labels(rows, name)) is not NO_LABELS:
        columns = Labels({0: matrix.axes.get(1, Axis())}, matrix.unit)
        merge_labels(columns, labels, name, (MEMBER_AXIS, 0)[-row_ndim:])


def check_member_labels(names: Reals | None, members: Ints, value: Any, name: str) -> None:
    """Check that the rows of `value` are `members` of an ensemble with these `names`, in order."""
    actual = get_labels(value, name).get_coordinates(0)
    if actual is None:
        return
    description = f"members of {name}"
    if names is not None and not is_default_index(names):
        if not np.array_equal(actual, members):  # numbered by their positions in the ensemble
            _check_coordinates(names[members], actual, description)
    elif is_reordering(members, actual):
        _check_coordinates(members, actual, description)
    if names is None or not are_equal(names[members], actual):
        _check_coordinates(np.arange(len(actual)), actual, description)
