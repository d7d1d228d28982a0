"""Reading a call's Python arguments in place, without Numba's dispatcher.

Dispatch and unboxing take longer than a likelihood of a few hundred observations. These kernels
take the objects themselves and look at the few fields that matter, all of which NumPy's and
CPython's C interfaces fix. Anything but a number or a C-contiguous float64 array is left to Python.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from calib_fast._compiler.jit import INTERPRETED, kernel, primitive
from calib_fast._compiler.memory import FLOATS, make_view
from calib_fast._compiler.vector import DOUBLE, INT32, INT64, call_llvm
from calib_fast._types import Floats, Ints

ABSENT, UNREADABLE = -1, -2


class Operand(NamedTuple):
    """An argument as a kernel sees it."""

    values: Floats
    shape: Ints
    ndim: int
    """The number of axes; ABSENT for None; UNREADABLE for what Python must convert."""


INTS = types.Array(types.int64, 1, "C")
OPERAND = types.NamedTuple([FLOATS, INTS, types.int64], Operand)


class _ObjectType(types.Opaque):
    """A Python object that the caller keeps alive."""


_OBJECT = _ObjectType("calib_fast.Object")
extending.register_model(_ObjectType)(extending.models.OpaqueModel)
extending.unbox(_ObjectType)(lambda kind, value, unboxer: extending.NativeValue(value))

_BYTE, _POINTER = ir.IntType(8), cgutils.voidptr_t
_HEADER = ir.ArrayType(_BYTE, object.__basicsize__ - 8)  # a PyObject, up to its type
_NDARRAY = ir.LiteralStructType(
    # type, data, nd, dimensions, strides, base, descr, flags
    [_HEADER, _POINTER, _POINTER, INT32, INT64.as_pointer(), _POINTER, _POINTER, _POINTER, INT32]
)
_TYPE, _DATA, _NDIM, _DIMENSIONS, _DTYPE, _FLAGS = 1, 2, 3, 4, 7, 8
_DESCR = ir.LiteralStructType([_HEADER, _POINTER, _POINTER, _BYTE, _BYTE, _BYTE])
_CHAR, _BYTEORDER = 4, 5
_C_CONTIGUOUS_AND_ALIGNED = 0x0101


def _load_field(builder: Any, value: Any, layout: Any, index: int) -> Any:
    struct = builder.bitcast(value, layout.as_pointer())
    return builder.load(cgutils.gep_inbounds(builder, struct, 0, index))


def _is_readable(builder: Any, array: Any) -> Any:
    """Whether an ndarray holds C-ordered, aligned, native doubles."""
    dtype = _load_field(builder, array, _NDARRAY, _DTYPE)
    flags = _load_field(builder, array, _NDARRAY, _FLAGS)
    expected = INT32(_C_CONTIGUOUS_AND_ALIGNED)
    is_readable = builder.icmp_unsigned("==", builder.and_(flags, expected), expected)
    for index, relation, letter in (_CHAR, "==", "d"), (_BYTEORDER, "!=", ">"):
        actual = _load_field(builder, dtype, _DESCR, index)
        matches = builder.icmp_unsigned(relation, actual, _BYTE(ord(letter)))
        is_readable = builder.and_(is_readable, matches)
    return is_readable


def _emit_product(builder: Any, dimensions: Any, ndim: Any) -> Any:
    size = cgutils.alloca_once_value(builder, INT64(1))
    with cgutils.for_range(builder, ndim) as axis:
        length = builder.load(builder.gep(dimensions, [axis.index]))
        builder.store(builder.mul(builder.load(size), length), size)
    return builder.load(size)


def make_operand(context: Any, builder: Any, data: Any, size: Any, shape: Any, ndim: Any) -> Any:
    axis_count = builder.select(builder.icmp_signed(">", ndim, INT64(0)), ndim, INT64(0))
    values = make_view(context, builder, FLOATS, data, size)
    lengths = make_view(context, builder, INTS, shape, axis_count)
    return context.make_tuple(builder, OPERAND, [values, lengths, ndim])


def interpret_borrow(value: Any, ndarray: type = np.ndarray) -> Operand:
    if type(value) in (ndarray, float, int) and np.result_type(value, 1.0) == np.float64:
        array = np.asarray(value, np.float64)
        return Operand(array.ravel(), np.array(array.shape, np.int64), array.ndim)
    return Operand(np.empty(0), np.empty(0, np.int64), ABSENT if value is None else UNREADABLE)


def _emit_borrow(context: Any, builder: Any, value: Any, ndarray: Any) -> Any:
    python = context.get_python_api(builder)
    result = cgutils.alloca_once(builder, context.get_value_type(OPERAND))
    number, null = cgutils.alloca_once(builder, DOUBLE), _POINTER(None)

    def set_result(data: Any, size: Any, dimensions: Any, ndim: Any) -> None:
        builder.store(make_operand(context, builder, data, size, dimensions, ndim), result)

    def is_same(left: Any, right: Any) -> Any:
        return builder.icmp_unsigned("==", left, right)

    kind = _load_field(builder, value, _NDARRAY, _TYPE)
    is_none = is_same(value, python.borrow_none())
    set_result(null, INT64(0), null, builder.select(is_none, INT64(ABSENT), INT64(UNREADABLE)))
    with builder.if_else(is_same(kind, ndarray)) as (an_array, something_else):
        with an_array, builder.if_then(_is_readable(builder, value)):
            ndim = builder.sext(_load_field(builder, value, _NDARRAY, _NDIM), INT64)
            dimensions = _load_field(builder, value, _NDARRAY, _DIMENSIONS)
            size = _emit_product(builder, dimensions, ndim)
            set_result(_load_field(builder, value, _NDARRAY, _DATA), size, dimensions, ndim)
        with something_else, builder.if_then(builder.not_(is_none)):
            # These three functions only read, so they need no GIL.
            float_type = python.get_c_object("PyFloat_Type")  # np.float64 is a subtype
            is_float = call_llvm(builder, "PyType_IsSubtype", INT32, kind, float_type)
            with builder.if_then(cgutils.is_not_null(builder, is_float)):
                builder.store(python.float_as_double(value), number)
                set_result(number, INT64(1), null, INT64(0))
            with builder.if_then(is_same(kind, python.get_c_object("PyLong_Type"))):
                overflow = cgutils.alloca_once(builder, INT32)
                name = "PyLong_AsLongLongAndOverflow"
                integer = call_llvm(builder, name, INT64, value, overflow)
                with builder.if_then(cgutils.is_null(builder, builder.load(overflow))):
                    builder.store(builder.sitofp(integer, DOUBLE), number)
                    set_result(number, INT64(1), null, INT64(0))
    return builder.load(result)


@primitive(interpret_borrow)
def borrow(typing: Any, value: Any, ndarray: Any) -> Any:
    """The Operand of a Python object. Cached code cannot know `ndarray`, the class, by itself."""
    signature = OPERAND(value, ndarray)
    return signature, lambda context, builder, _, values: _emit_borrow(context, builder, *values)


def _interpret_borrow_items(items: Any, ndarray: type, count: int) -> tuple[Operand, ...]:
    return tuple(interpret_borrow(item, ndarray) for item in (*items, *[None] * count)[:count])


@primitive(_interpret_borrow_items)
def borrow_items(typing: Any, items: Any, ndarray: Any, count: Any) -> Any:
    """The Operands of the first `count` items of a Python tuple; absent beyond its end."""
    result_type = types.BaseTuple.from_types([OPERAND] * count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def locate(offset: int, kind: Any) -> Any:
            return builder.bitcast(builder.gep(values[0], [INT64(offset)]), kind.as_pointer())

        length, operands = builder.load(locate(object.__basicsize__, INT64)), []
        for index in range(count.literal_value):
            slot = cgutils.alloca_once(builder, _POINTER)
            builder.store(context.get_python_api(builder).borrow_none(), slot)
            with builder.if_then(builder.icmp_signed("<", INT64(index), length)):
                builder.store(builder.load(locate(tuple.__basicsize__ + 8 * index, _POINTER)), slot)
            operands.append(_emit_borrow(context, builder, builder.load(slot), values[1]))
        return context.make_tuple(builder, result_type, operands)

    return result_type(items, ndarray, count), codegen


def compile_borrowing(function: Callable[..., Any], nogil: bool = True) -> Callable[..., Any]:
    """Compile, now, a kernel whose arguments are all Python objects."""
    compiled = kernel(function, nogil=nogil)
    return compiled if INTERPRETED else compiled.compile((_OBJECT,) * function.__code__.co_argcount)
