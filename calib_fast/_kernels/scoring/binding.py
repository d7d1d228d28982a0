"""The one argument binder: from a parameter's shape to its value at each observation.

`resolve_layout` is plain enough to run in Python too, where it also serves the error messages.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from calib_fast._compiler.borrow import ABSENT, UNREADABLE, Operand
from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, load, store, window
from calib_fast._compiler.vector import Vector, where
from calib_fast._kernels.formulas import Parameter
from calib_fast._kernels.scoring.data import (
    Field,
    KernelData,
    get_buffer_length,
    repeat_values,
    to_field,
)
from calib_fast._types import Floats

POSITIONAL_NAMES = "sigma", "rho", "dof"
"""What a call may pass by position. Every other parameter follows these, in its spec's order."""


class Slot(NamedTuple):
    """A `Parameter` as a constant in a kernel."""

    number: int
    position: int
    """Among the call's operands."""
    lowest: float
    highest: float
    varies_by_row: bool
    varies_by_output: bool


def list_call_names(parameters: Sequence[Parameter]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*POSITIONAL_NAMES, *(parameter.name for parameter in parameters)]))


def make_slots(parameters: Sequence[Parameter], names: Sequence[str]) -> tuple[Slot, ...]:
    """For operands of these `names`; a parameter that is not among them reads the one after."""
    slots = []
    for number, p in enumerate(parameters):
        position = names.index(p.name) if p.name in names else len(names)
        bounds = float(p.lowest), float(p.highest)
        slots.append(Slot(number, position, *bounds, p.varies_by_row, p.varies_by_output))
    return tuple(slots)


class Layout(NamedTuple):
    """The (member_count, row_count, column_count) that an argument's shape means."""

    member_count: int
    row_count: int
    column_count: int
    is_per_member: bool
    fits: bool
    is_ambiguous: bool
    """Whether its rows could be the members or the observations."""


@inline
def resolve_layout(slot: Any, shape: Any, n: int, m: int, stack_shape: Any) -> Layout:
    """For n rows of m outputs. `stack_shape` is empty beside one prediction."""
    ndim, stack_size = len(shape), stack_shape[0] if len(stack_shape) else 0
    is_per_member = len(stack_shape) > 0 and ndim == 3
    if len(stack_shape) > 0 and ndim == 2 and m == 1:
        # Beside a stack (L, n, 1), only the length of a column tells which it is.
        is_per_member = len(stack_shape) == 2 or shape[0] != n or shape[1] != 1
    first = 1 if is_per_member else 0
    members, rows, columns = shape[0] if is_per_member else 1, 1, 1
    if ndim - first == 2:
        rows, columns = shape[first], shape[first + 1]
    elif ndim - first == 1 and m == 1:
        rows = shape[first]
    elif ndim - first == 1:
        columns = shape[first]
    fits = (
        ndim - first <= 2
        and (members == 1 or members == stack_size)
        and (rows == 1 or (rows == n and slot.varies_by_row))
        and (columns == 1 or (columns == m and slot.varies_by_output))
    )
    is_ambiguous = not is_per_member and 1 < rows == stack_size
    return Layout(members, rows, columns, is_per_member, fits, is_ambiguous)


class Binding(NamedTuple):
    """A call's values for one parameter."""

    values: Floats
    size: int
    """Of one member's; 0 if the call gives none."""
    stride: int
    """From one member's to the next; 0 if they share it."""
    column_count: int
    is_valid: bool


@inline
def bind_operand(slot: Slot, data: KernelData, operands: Any, stack_shape: Any) -> Binding:
    operand: Operand = operands[slot.position]
    if operand.ndim == ABSENT:
        has_default = data.default_starts[slot.number + 1] > data.default_starts[slot.number]
        return Binding(operand.values, 0, 0, 0, has_default)
    if operand.ndim == 0:  # the usual case, which must add only a few instructions
        return Binding(operand.values, 1, 0, 1, True)
    layout = resolve_layout(slot, operand.shape, data.shape[0], data.n_outputs, stack_shape)
    size = layout.row_count * layout.column_count
    is_valid = operand.ndim != UNREADABLE and layout.fits and not layout.is_ambiguous
    stride = size if layout.member_count > 1 else 0
    return Binding(operand.values, size, stride, layout.column_count, is_valid)


class Argument(NamedTuple):
    """One member's parameter: the call's, with NaN outside its domain, or the default."""

    field: Field
    is_given: bool
    scratch: Floats
    """A buffer of its own, if the call gives more than one number."""


@inline
def _check_domain(slot: Slot, values: Vector) -> Vector:
    return where((slot.lowest <= values) & (values <= slot.highest), values, math.nan)


@inline
def _expand(slot: Slot, data: KernelData, values: Floats, column_count: int, out: Floats) -> None:
    size, m = len(data.observed), data.n_outputs
    for index in range(0, len(values), WIDTH):
        given = load(values, index, len(values) - index, WIDTH)
        store(out, index, WIDTH, _check_domain(slot, given))
    if len(values) < size and column_count > 1:
        repeat_values(out, m, size)
    elif len(values) < size:
        for row in range(len(values) - 1, -1, -1):
            out[row * m : (row + 1) * m] = item(out, row)


@inline
def read_argument(
    slot: Slot, data: KernelData, bindings: Any, member: int, work: Floats
) -> Argument:
    """`work` has two buffers for each slot, unless every binding is one number."""
    binding, empty, length = bindings[slot.number], window(work, 0, 0), get_buffer_length(data)
    if binding.size == 0:
        return read_default(slot, data, bindings, member, work)
    values = window(binding.values, member * binding.stride, binding.size)
    if binding.size == 1:
        return Argument(Field(empty, _check_domain(slot, item(values, 0))), True, empty)
    start = 2 * slot.number * length
    out = window(work, start, length)
    _expand(slot, data, values, binding.column_count, out)
    return Argument(Field(out, math.nan), True, window(work, start + length, length))


@inline
def read_default(
    slot: Slot, data: KernelData, bindings: Any, member: int, work: Floats
) -> Argument:
    start, stop = data.default_starts[slot.number], data.default_starts[slot.number + 1]
    field = to_field(window(data.defaults, start, stop - start))
    return Argument(field, False, window(work, 0, 0))
