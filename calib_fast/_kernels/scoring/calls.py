"""One prediction or a small stack, straight from the call's own Python objects.

Like every compiled fast path, it returns NaN, which no score is, to fall back to Python.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from calib_fast._compiler.borrow import ABSENT, Operand, borrow, borrow_items, compile_borrowing
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import window
from calib_fast._compiler.tuples import add_items, make_map
from calib_fast._kernels.scoring.binding import Slot, bind_operand, list_call_names, make_slots
from calib_fast._kernels.scoring.data import KernelData, unpack
from calib_fast._kernels.scoring.operation import Operation, Output, make_runner
from calib_fast._types import Ints, Reals

type DirectKernel = Callable[[Any, tuple[Any, ...], tuple[Any, ...]], float]
"""``kernel(predicted, arguments, outputs)``: one prediction's value, 0 for a stack, or NaN.

`arguments` are in the order of `list_call_names`. `outputs` are a stack's values, the operation's
first output, and a gradient for each argument. Either tuple may be truncated, or hold None. For one
prediction the first of `outputs` can take the gradients of all scalar arguments, by position.
"""


@inline
def is_model_shape(data: KernelData, shape: Ints) -> bool:
    ndim = len(data.shape)
    if ndim == 1:  # (n,) and (n, 1) are the same
        is_column = len(shape) == 1 or (len(shape) == 2 and shape[1] == 1)
        return is_column and shape[0] == len(data.observed)
    axis = 0
    while len(shape) == ndim and axis < ndim and shape[axis] == data.shape[axis]:
        axis += 1
    return axis == ndim


_find_given = make_map(inline(lambda operand: operand.ndim != ABSENT))
_find_invalid = make_map(inline(lambda binding: not binding.is_valid))
_find_bound = make_map(inline(lambda binding: binding.size > 0))
_bind_operands = make_map(bind_operand)


@inline
def _select_output(operand: Operand, member: int, member_count: int, column_count: int) -> Output:
    size = len(operand.values) // member_count
    return Output(window(operand.values, member * size, size), column_count)


@inline
def _select_gradient(slot: Slot, operands: Any, bindings: Any, member: int, count: int) -> Output:
    binding, operand = bindings[slot.number], operands[slot.position + 2]
    if operand.ndim == ABSENT and binding.size == 1 and len(operands[0].values):
        return Output(window(operands[0].values, slot.position, 1), 1)
    return _select_output(operand, member, count, binding.column_count)


_select_gradients = make_map(_select_gradient)


@functools.cache
def make_member_loop(operation: Operation, names: tuple[str, ...]) -> Callable[..., float]:
    """``run_members(data, predicted, operands, results, stack_shape, rows)``.

    It is a `DirectKernel` on `Operand`s, for the members in the range `rows`. The arguments have
    these `names`, and an absent one follows. `stack_shape` is empty beside one prediction.
    """
    has_value, has_gradients = operation.has_value, operation.output_count > 1
    has_arguments = has_gradients or bool(set(names) - {"predicted"})
    slots = make_slots(operation.parameters, names) if has_arguments else ()
    run, unbound_count = make_runner(operation, has_arguments), names.count("predicted")
    gradient_slots = slots if has_gradients else ()

    @inline
    def select_outputs(results: Any, bindings: Any, member: int, count: int) -> Any:
        first = _select_output(results[1], member, count, 0)
        return (first, *_select_gradients(gradient_slots, (results, bindings, member, count)))

    select = select_outputs if operation.output_count else inline(lambda *arguments: ())

    @inline
    def run_members(
        data: KernelData, predicted: Reals, operands: Any, results: Any, shape: Ints, rows: Any
    ) -> float:
        bindings, size = _bind_operands(slots, (data, operands, shape)), len(data.observed)
        given_count = add_items(_find_given(operands, ())) - unbound_count
        is_valid = given_count == add_items(_find_bound(bindings, ()))
        is_valid &= add_items(_find_invalid(bindings, ())) == 0
        if not is_valid or (data.is_incomplete and not has_arguments):
            return math.nan
        for member in rows:
            outputs = select(results, bindings, member, shape[0] if len(shape) else 1)
            value = run(data, window(predicted, member * size, size), bindings, member, outputs)
            if not len(shape):
                return value
            if has_value:
                results[0].values[member] = value
        return 0.0

    return run_members


@functools.cache
def compile_direct_kernel(operation: Operation, has_arguments: bool, nogil: bool) -> Any:
    """A `DirectKernel`, once it has ``np.ndarray`` and the packed data as its first arguments."""
    has_value, has_gradients = operation.has_value, operation.output_count > 1
    names = list_call_names(operation.parameters) if has_arguments or has_gradients else ()
    run_members, argument_count = make_member_loop(operation, names), len(names)
    result_count = 2 + len(names) if has_gradients else 1 + operation.output_count

    def call(ndarray: type, packed: Any, prediction: Any, arguments: Any, outputs: Any) -> float:
        data = unpack(borrow(packed, ndarray).values)
        predicted, shape, _ = borrow(prediction, ndarray)
        results = borrow_items(outputs, ndarray, result_count)
        is_stack, count = not is_model_shape(data, shape), 1
        if is_stack:
            count = shape[0] if len(shape) > 1 else 0
            if not count or (has_value and len(results[0].values) != count):
                return math.nan
            if not is_model_shape(data, window(shape, 1, len(shape) - 1)):
                return math.nan
        operands = borrow_items(arguments, ndarray, argument_count)
        stack_shape = window(shape, 0, len(shape) * is_stack)
        return run_members(data, predicted, operands, results, stack_shape, range(count))

    return compile_borrowing(call, nogil)
