"""Parameters in any form, as the float64 arrays that kernels bind, or else a specific error."""

from typing import Any

import numpy as np

from calib_fast._kernels.formulas import Parameter
from calib_fast._kernels.scoring.binding import resolve_layout
from calib_fast._types import Bools, Floats, Shape
from calib_fast._validation.arrays import validate_floats
from calib_fast._validation.labels import MEMBER_AXIS
from calib_fast._validation.observations import Observations


def is_in_domain(parameter: Parameter, values: Floats) -> Bools:
    return (values >= parameter.lowest) & (values <= parameter.highest)


def validate_argument(
    observations: Observations, parameter: Parameter, value: Any, stack: Shape, keeps_unit: bool
) -> tuple[Floats, Shape]:
    """`value` as (1 or L, 1 or n, 1 or n_outputs), and the shape of one member's part of it.

    `stack` is the shape of the predictions, or () beside one.
    """
    name, (n, m) = parameter.name, observations.matrix.shape
    array = validate_floats(value, name)
    layout = resolve_layout(parameter, array.shape, n, m, stack)
    if not layout.fits:
        largest = n if parameter.varies_by_row else 1, m if parameter.varies_by_output else 1
        expected = f"a number or a shape that broadcasts to {largest[: len(observations.shape)]}"
        if stack:
            expected += f", or {(stack[0], 1, largest[1])[: len(stack)]} for each member"
        raise ValueError(f"{name} has shape {array.shape}, expected {expected}")
    if layout.is_ambiguous:
        by_member, by_row = (stack[0], 1, layout.column_count), (1, n, layout.column_count)
        raise ValueError(
            f"{name} of shape {array.shape} is ambiguous for {stack[0]} members and as many "
            f"observations; reshape it to {by_member[: len(stack)]} for one per member, or to "
            f"{by_row[: len(stack)]} for one per observation"
        )
    along = (
        (MEMBER_AXIS, 0, 1) if layout.is_per_member else observations.get_parameter_axes(array.ndim)
    )
    observations.adopt_labels(value, name, along, parameter.unit_power * keeps_unit)
    return array.reshape(layout[:3]), array.shape[layout.is_per_member :]


def validate_default(
    observations: Observations, parameter: Parameter, value: Any, keeps_unit: bool = True
) -> Any:
    """A constructor's `value`, as a copy that broadcasts to the observations' matrix; or None."""
    if value is None:
        return None
    name, shape = parameter.name, observations.shape
    if len(shape) > 2 and (array := validate_floats(value, name)).ndim:  # a grid is one long output
        if array.ndim > len(shape) or any(
            k not in (1, n) for k, n in zip(array.shape[::-1], shape[::-1], strict=False)
        ):
            raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {shape}")
        observations.adopt_labels(
            value, name, observations.get_parameter_axes(array.ndim), parameter.unit_power
        )
        value = np.broadcast_to(array, shape).ravel()
    matrix = validate_argument(observations, parameter, value, (), keeps_unit)[0][0].copy()
    return observations.require_where_observed(
        matrix, is_in_domain(parameter, matrix), name, parameter.domain
    )
