"""An operation on one prediction, which every entry point runs: a call, a stack, a pair, @njit."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import acquire_workspace, release_workspace, window
from calib_fast._compiler.tuples import add_items, make_map
from calib_fast._kernels.formulas import Parameter
from calib_fast._kernels.scoring.binding import make_slots, read_argument, read_default
from calib_fast._kernels.scoring.data import Frame, KernelData, get_buffer_length
from calib_fast._types import Floats, Reals


class Operation(NamedTuple):
    body: Callable[[Frame], float]
    """It returns a score, which is never NaN, or else 0."""
    parameters: tuple[Parameter, ...] = ()
    buffer_count: int = 0
    """In its workspace."""
    has_value: bool = True
    output_count: int = 0
    """0; 1 for an array result; or 1 more for each parameter's gradient."""


class Output(NamedTuple):
    """One member's part of an array that an operation fills; empty if the caller does not ask."""

    values: Floats
    column_count: int
    """Of a parameter's gradient: 1 unless it varies by output."""


_find_arrays = make_map(inline(lambda binding: binding.size > 1))


@functools.cache
def make_runner(operation: Operation, has_arguments: bool) -> Callable[..., float]:
    """``run(data, predicted, bindings, member, outputs)``.

    Without `has_arguments` it ignores `bindings`, which spares most of the time to compile.
    """
    body, buffer_count = operation.body, operation.buffer_count
    slots = make_slots(operation.parameters, ())
    argument_buffer_count = 2 * len(slots)
    read_arguments = make_map(read_argument if has_arguments else read_default)

    @inline
    def run(data: KernelData, predicted: Reals, bindings: Any, member: int, outputs: Any) -> float:
        length, has_arrays = get_buffer_length(data), add_items(_find_arrays(bindings, ())) > 0
        own_size, size = buffer_count * length, argument_buffer_count * length * has_arrays
        workspace = acquire_workspace(own_size + size)
        context = data, bindings, member, window(workspace, own_size, size)
        value = body(Frame(data, predicted, read_arguments(slots, context), outputs, workspace))
        release_workspace(workspace)
        return value

    return run


@functools.cache
def make_pair_function(operation: Operation) -> Callable[[KernelData, Reals, Reals], float]:
    """The value of `operation` between two flat models, of which the first stands for the data."""
    run = make_runner(operation, False)
    return inline(lambda data, first, second: run(KernelData(first, *data[1:]), second, (), 0, ()))
