"""One prediction, from a user's compiled code. It is always serial, so it is safe in ``prange``.

Each factory gives the function behind one kind of call on an object: see `PreparedType`.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_fast._compiler.borrow import Operand
from calib_fast._compiler.jit import allocating, inline, inline_allocating
from calib_fast._compiler.memory import window
from calib_fast._compiler.objects import Call
from calib_fast._compiler.operands import allocate_like, operand, to_doubles, to_operands, to_scalar
from calib_fast._compiler.tuples import make_map
from calib_fast._kernels.formulas import KernelSpec
from calib_fast._kernels.scoring.binding import POSITIONAL_NAMES
from calib_fast._kernels.scoring.calls import is_model_shape, make_member_loop
from calib_fast._kernels.scoring.custom import make_user_density, make_user_pointwise
from calib_fast._kernels.scoring.data import KernelData, unpack
from calib_fast._types import Floats, Ints

_OPERATION_NAMES = {"__call__": "value", "compute_value_and_gradient": "value_and_gradient"}
_convert_all = make_map(to_doubles)
_allocate_all, _unwrap_all = make_map(allocate_like), make_map(to_scalar)


class ShapeError(ValueError):
    """Compiled code cannot format text, so this does it when it is shown."""

    def __str__(self) -> str:
        actual, expected = (tuple(shape.tolist()) for shape in self.args)
        note = "; compiled code takes one prediction at a time" if actual[1:] == expected else ""
        return f"predicted has shape {actual}, but the observations have shape {expected}{note}"

    def __repr__(self) -> str:
        return f"ShapeError({str(self)!r})"


@allocating
def _raise_shape_error(actual: Ints, expected: Ints) -> None:
    raise ShapeError(actual.copy(), expected.copy())


@inline
def check_shape(data: KernelData, predicted: Operand) -> None:
    if not is_model_shape(data, predicted.shape):
        _raise_shape_error(predicted.shape, data.shape)


@functools.cache
def make_score_call(choices: tuple[Any, KernelSpec], call: Call) -> Callable[..., Any]:
    """`choices` are the factory of a score's operations, and its spec."""
    (make_operation, spec), name = choices, _OPERATION_NAMES.get(call.method, call.method)
    operation, positional = make_operation(name, spec, **dict(call.options)), POSITIONAL_NAMES
    names = tuple(k if isinstance(k, str) else ("predicted", *positional)[k] for k in call.keys)
    run_members, predicted_at = make_member_loop(operation, names), names.index("predicted")
    if unused := {*names} - {"predicted", *(p.name for p in operation.parameters)}:
        raise ValueError(f"{min(unused)} cannot be given at this call: the score does not use it")
    gradients_class = collections.namedtuple("Gradients", names)  # type: ignore[misc]

    @inline
    def run(packed: Floats, arguments: Any, outputs: Any) -> float:
        data, operands = unpack(packed), to_operands((*arguments, None), ())
        predicted, no_shape = operands[predicted_at], window(data.shape, 0, 0)
        check_shape(data, predicted)
        results = to_operands((None, *outputs, None), ())
        value = run_members(data, predicted.values, operands, results, no_shape, range(1))
        if value != value:
            raise ValueError(
                "this call lacks a sigma or another parameter that was not given at construction, "
                "or has one of an invalid shape: sigma must broadcast to the observations, and rho "
                "be one value or one for each output"
            )
        return value

    def compute_array(packed: Floats, arguments: Any) -> Any:
        out = allocate_like(arguments[predicted_at])
        run(packed, arguments, (out,))
        return out

    def compute_value_and_gradient(packed: Floats, arguments: Any) -> Any:
        gradients = _allocate_all(arguments, ())
        value = run(packed, arguments, (gradients[predicted_at], *gradients))
        return value, gradients_class(*_unwrap_all(gradients, ()))

    function: Any = inline(lambda packed, arguments: run(packed, arguments, ()))
    if operation.output_count:
        function = inline_allocating(
            compute_value_and_gradient if operation.has_value else compute_array
        )
    if call.is_readable:
        return function
    return allocating(lambda packed, arguments: function(packed, _convert_all(arguments, ())))


@functools.cache
def make_user_density_call(choices: tuple[Any], call: Call) -> Callable[..., Any]:
    if call.keys != tuple(range(len(call.keys))):
        raise TypeError(
            "in compiled code, a CustomLikelihood takes positional arguments, and no None"
        )
    compute_total, fill_terms = make_user_density(*choices), make_user_pointwise(*choices)

    @allocating  # the density's parameters may be arrays
    def compute_value(packed: Floats, arguments: Any) -> float:
        data, predicted = unpack(packed), to_doubles(arguments[0])
        check_shape(data, operand(predicted))
        return compute_total(data, predicted, arguments[1:])

    @allocating
    def compute_pointwise(packed: Floats, arguments: Any) -> Floats:
        data, predicted = unpack(packed), to_doubles(arguments[0])
        check_shape(data, operand(predicted))
        terms = np.empty(predicted.shape)
        fill_terms(data, predicted, arguments[1:], terms.ravel())
        return terms

    return compute_pointwise if call.method == "pointwise" else compute_value
