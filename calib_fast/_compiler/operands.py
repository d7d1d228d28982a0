"""The arguments of a call in a user's compiled code, as the `Operand`s that kernels read."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending, types
from numba.core import cgutils, imputils

from calib_fast._compiler.borrow import ABSENT, OPERAND, interpret_borrow, make_operand
from calib_fast._compiler.jit import OPTIONS, primitive
from calib_fast._compiler.tuples import make_map
from calib_fast._compiler.vector import INT64


def is_readable_type(kind: Any) -> bool:
    """Whether `operand` can read a value of this type as it is."""
    if isinstance(kind, types.Array):
        return kind.dtype == types.float64 and kind.layout == "C"
    return isinstance(kind, types.Float | types.Integer)


def define_by_type(choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function for compiled code only, whose body `choose` returns for its argument's type."""

    @functools.wraps(choose)
    def function(value: Any) -> Any:
        raise NotImplementedError

    extending.overload(function, jit_options={**OPTIONS, "_nrt": True}, strict=False)(choose)
    return function


@define_by_type
def to_doubles(value: Any) -> Any:
    """A number, or else `value` as a C-ordered array of doubles."""
    element = getattr(value, "dtype", value)
    if isinstance(element, types.Complex | types.NPDatetime | types.NPTimedelta):
        raise TypeError(f"calib_fast takes real numbers, got {value}")
    if isinstance(value, types.Number | types.Boolean):
        return lambda value: np.float64(value)
    if is_readable_type(value):
        return lambda value: value
    return lambda value: np.asarray(value).copy().astype(np.float64)


@define_by_type
def allocate_like(value: Any) -> Any:
    """An uninitialized array shaped like a result of `to_doubles`."""
    return lambda value: np.empty(np.shape(value))


@define_by_type
def to_scalar(value: Any) -> Any:
    """The number in an array without axes, or else the array."""
    return (lambda value: value) if value.ndim else lambda value: value[()]


@primitive(lambda value: interpret_borrow(value if value is None else np.asarray(value, float)))
def operand(typing: Any, value: Any) -> Any:
    """The Operand of None or a result of `to_doubles`, valid while the caller keeps that."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = shape = cgutils.voidptr_t(None)
        size, ndim = INT64(0), ABSENT
        if isinstance(value, types.Array):
            array = context.make_array(value)(context, builder, values[0])
            data, size, ndim = array.data, array.nitems, value.ndim
            shape = cgutils.alloca_once_value(builder, array.shape)
        elif isinstance(value, types.Number):
            number = context.cast(builder, values[0], value, types.float64)
            data, size, ndim = cgutils.alloca_once_value(builder, number), INT64(1), 0
        return make_operand(context, builder, data, size, shape, INT64(ndim))

    return OPERAND(value), codegen


to_operands = make_map(operand)


def map_leaves(
    context: Any, builder: Any, kind: Any, value: Any, convert: Callable[..., Any]
) -> Any:
    """Emit ``convert(kind, item)`` for each item of nested tuples."""
    if not isinstance(kind, types.BaseTuple):
        return convert(kind, value)
    items = value if isinstance(value, tuple) else cgutils.unpack_tuple(builder, value)
    converted = [
        map_leaves(context, builder, *pair, convert) for pair in zip(kind, items, strict=True)
    ]
    return context.make_tuple(builder, kind, converted)


@primitive(lambda value: value)
def detach(typing: Any, value: Any) -> Any:
    """Nested tuples, with arrays that count no references: threads would contend for the counts."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def convert(kind: Any, item: Any) -> Any:
            if not isinstance(kind, types.Array):
                return imputils.impl_ret_borrowed(context, builder, kind, item)
            array = context.make_array(kind)(context, builder, item)
            array.meminfo = cgutils.get_null_value(array.meminfo.type)
            return array._getvalue()

        return map_leaves(context, builder, value, values[0], convert)

    return value(value), codegen
