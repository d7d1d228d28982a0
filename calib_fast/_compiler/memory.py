"""Moving vectors to and from C-ordered arrays, which are indexed flat whatever their shape.

With ``NUMBA_BOUNDSCHECK=1`` every access here is checked, like Numba's own indexing.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, imputils

from calib_fast._compiler.cpu import LINE
from calib_fast._compiler.jit import primitive
from calib_fast._compiler.vector import (
    DOUBLE,
    INT32,
    INT64,
    VectorType,
    call_llvm,
    constant,
    emit_splat,
    width,
)

FLOATS = types.Array(types.float64, 1, "C")


def make_view(context: Any, builder: Any, kind: Any, address: Any, size: Any) -> Any:
    """The LLVM value of a 1-D array over memory that something else keeps alive."""
    array, itemsize = context.make_array(kind)(context, builder), INT64(kind.dtype.bitwidth // 8)
    data = builder.bitcast(address, array.data.type)
    context.populate_array(
        array, data=data, shape=[size], strides=[itemsize], itemsize=itemsize, meminfo=None
    )
    return array._getvalue()


def _locate(context: Any, builder: Any, kind: Any, value: Any, index: Any, count: Any) -> Any:
    """The address of an element, of which `count` are about to be touched."""
    if kind.layout != "C":
        raise TypeError(f"kernels read C-ordered arrays, not {kind}")
    array = context.make_array(kind)(context, builder, value)
    if config.BOUNDSCHECK:
        with builder.if_then(builder.icmp_signed(">", count, INT64(0))):
            for end in index, builder.add(index, builder.sub(count, INT64(1))):
                cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.gep(array.data, [index])


def _locate_vector(context: Any, builder: Any, kind: Any, values: Any, lanes: int) -> Any:
    """`values` start with the array, the index and the count."""
    array, index, count = values[:3]
    count = builder.select(builder.icmp_signed("<", count, INT64(lanes)), count, INT64(lanes))
    pointer = _locate(context, builder, kind, array, index, count)
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(pointer, vector.as_pointer())


def _get_count_type(count: Any) -> Any:
    """Numba finds generated code by its signature, which must therefore show a constant count."""
    return count if isinstance(count, types.IntegerLiteral) else types.int64


def _emit_mask(builder: Any, count: Any, lanes: int) -> Any:
    limit = emit_splat(builder, count, lanes)
    return builder.icmp_signed("<", constant(count.type, range(lanes)), limit)


def _emit_by_count(builder: Any, kind: Any, count: Any, lanes: int, whole: Any, part: Any) -> None:
    """Emit `whole()` if all lanes are in use, else `part(mask)`: masks are slow on some CPUs."""
    if getattr(kind, "literal_value", 0) >= lanes:  # less for LLVM to compile
        whole()
        return
    with builder.if_else(builder.icmp_signed(">=", count, INT64(lanes)), likely=True) as branches:
        with branches[0]:
            whole()
        with branches[1]:
            part(_emit_mask(builder, builder.trunc(count, INT32), lanes))


def _interpret_load(array: Any, index: int, count: int, lanes: int) -> Any:
    vector, count = np.zeros(width(lanes)), min(max(count, 0), width(lanes))
    vector[:count] = array.reshape(-1)[index : index + count]
    return vector


@primitive(_interpret_load)
def load(typing: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    """A vector of the `count` elements from `index` on, as doubles, then zeros.

    Memory past `count` is not touched.
    """
    n = width(lanes)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _locate_vector(context, builder, array, values, n)
        stored = ir.VectorType(context.get_data_type(array.dtype), n)
        slot = cgutils.alloca_once(builder, stored)
        letter = "f" if isinstance(array.dtype, types.Float) else "i"
        name = f"llvm.masked.load.v{n}{letter}{array.dtype.bitwidth}.p0"

        def whole() -> None:
            builder.store(builder.load(pointer, align=1), slot)

        def part(mask: Any) -> None:
            arguments = pointer, INT32(1), mask, stored(None)
            builder.store(call_llvm(builder, name, stored, *arguments), slot)

        _emit_by_count(builder, count, values[2], n, whole, part)
        vector = builder.load(slot)
        if array.dtype == types.float64:
            return vector
        if isinstance(array.dtype, types.Float):
            return builder.fpext(vector, ir.VectorType(DOUBLE, n))
        convert = builder.sitofp if array.dtype.signed else builder.uitofp
        return convert(vector, ir.VectorType(DOUBLE, n))

    return VectorType(n)(array, types.int64, _get_count_type(count), lanes), codegen


def _interpret_store(array: Any, index: int, count: int, vector: Any) -> None:
    count = min(max(count, 0), len(vector))
    array.reshape(-1)[index : index + count] = vector[:count]


@primitive(_interpret_store)
def store(typing: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Write at most `count` lanes to an array of doubles."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _locate_vector(context, builder, array, values, vector.lanes)
        name = f"llvm.masked.store.v{vector.lanes}f64.p0"

        def whole() -> None:
            builder.store(values[3], pointer, align=8)

        def part(mask: Any) -> None:
            call_llvm(builder, name, ir.VoidType(), values[3], pointer, INT32(8), mask)

        _emit_by_count(builder, count, values[2], vector.lanes, whole, part)

    return types.none(array, types.int64, _get_count_type(count), vector), codegen


@primitive(lambda array, index: np.float64(array.reshape(-1)[index]))
def item(typing: Any, array: Any, index: Any) -> Any:
    """One element as a double, without the test for a negative index."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_locate(context, builder, array, values[0], values[1], INT64(1)))
        return context.cast(builder, value, array.dtype, types.float64)

    return types.float64(array, types.int64), codegen


@primitive(lambda array, index, size: array.reshape(-1)[index : index + size])
def window(typing: Any, array: Any, index: Any, size: Any) -> Any:
    """A flat view of `size` elements that costs nothing, and does not keep `array` alive."""
    kind = array.copy(ndim=1)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = _locate(context, builder, array, *values)
        return make_view(context, builder, kind, data, values[2])

    return kind(array, types.int64, types.int64), codegen


@primitive(lambda array, size: np.lib.stride_tricks.as_strided(array, (size,), (array.itemsize,)))
def view_memory(typing: Any, array: Any, size: Any) -> Any:
    """As `window`, from the first element of an array in any memory order."""
    kind = array.copy(ndim=1, layout="C")

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return make_view(context, builder, kind, data, values[1])

    return kind(array, types.int64), codegen


@primitive(lambda flat, shape, ndim: flat.reshape(-1, *shape[1:]))
def reshaped(typing: Any, flat: Any, shape: Any, ndim: Any) -> Any:
    """``flat.reshape(-1, *shape[1:])``, where `shape` is an array of `ndim` lengths."""
    kind = flat.copy(ndim=ndim.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(flat)(context, builder, values[0])
        stored = context.make_array(shape)(context, builder, values[1]).data
        lengths: list[Any] = []
        strides = [source.itemsize]
        for axis in range(kind.ndim - 1, 0, -1):
            lengths.insert(0, builder.load(builder.gep(stored, [INT64(axis)])))
            strides.insert(0, builder.mul(strides[0], lengths[0]))
        lengths.insert(0, builder.sdiv(builder.mul(source.nitems, source.itemsize), strides[0]))
        array = context.make_array(kind)(context, builder)
        owner = {"data": source.data, "itemsize": source.itemsize, "meminfo": source.meminfo}
        context.populate_array(array, shape=lengths, strides=strides, **owner)
        return imputils.impl_ret_borrowed(context, builder, kind, array._getvalue())

    return kind(flat, shape, ndim), codegen


@primitive(np.empty)
def allocate_local(typing: Any, size: Any) -> Any:
    """Uninitialized doubles on the function's stack; in registers if their loops unroll."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            slot = builder.alloca(ir.ArrayType(DOUBLE, size.literal_value))
        slot.align = 8 * LINE
        return make_view(context, builder, FLOATS, slot, INT64(size.literal_value))

    return FLOATS(size), codegen


_STACK_WORKSPACE_SIZE = 4096
"""Up to this many doubles, the stack spares a call its allocation."""


@primitive(np.empty)
def acquire_workspace(typing: Any, size: Any) -> Any:
    """Uninitialized, aligned doubles, valid until `release_workspace` in the same function.

    Unlike ``np.empty`` it counts no references, which cost more than a short score does.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            local = builder.alloca(ir.ArrayType(DOUBLE, _STACK_WORKSPACE_SIZE))
        local.align = alignment = 8 * LINE
        data = cgutils.alloca_once(builder, INT64)
        builder.store(builder.ptrtoint(local, INT64), data)
        with builder.if_then(builder.icmp_signed(">", values[0], INT64(_STACK_WORKSPACE_SIZE))):
            byte_count = builder.add(builder.mul(values[0], INT64(8)), INT64(alignment))
            block = call_llvm(builder, "malloc", cgutils.voidptr_t, byte_count)
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, block)):
                context.call_conv.return_user_exc(builder, MemoryError, ("no memory for a score",))
            address = builder.add(builder.ptrtoint(block, INT64), INT64(alignment))
            builder.store(address := builder.and_(address, INT64(-alignment)), data)
            builder.store(block, _locate_block(builder, address))
        pointer = builder.inttoptr(builder.load(data), cgutils.voidptr_t)
        return make_view(context, builder, FLOATS, pointer, values[0])

    return FLOATS(types.int64), codegen


def _locate_block(builder: Any, address: Any) -> Any:
    """Where `malloc`'s own pointer is kept: just before the aligned data."""
    return builder.inttoptr(builder.sub(address, INT64(8)), cgutils.voidptr_t.as_pointer())


@primitive(lambda workspace: None)
def release_workspace(typing: Any, workspace: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(FLOATS)(context, builder, values[0])
        with builder.if_then(builder.icmp_signed(">", array.nitems, INT64(_STACK_WORKSPACE_SIZE))):
            block = builder.load(_locate_block(builder, builder.ptrtoint(array.data, INT64)))
            call_llvm(builder, "free", ir.VoidType(), block)

    return types.none(FLOATS), codegen


@primitive(lambda count, lanes: np.arange(width(lanes)) < count)
def mask_first(typing: Any, count: Any, lanes: Any) -> Any:
    """The mask of the first `count` lanes."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_mask(builder, values[0], width(lanes))

    return VectorType(width(lanes), is_mask=True)(types.int64, lanes), codegen


@primitive(lambda array, index: None)
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Ask for an element that will be read soon. An index out of bounds is harmless."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _locate(context, builder, array, values[0], values[1], INT64(0))
        for_reading, keep_close, as_data = INT32(0), INT32(3), INT32(1)
        arguments = builder.bitcast(address, cgutils.voidptr_t), for_reading, keep_close, as_data
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)

    return types.none(array, types.int64), codegen


def _interpret_transpose(square: Any, edge: int) -> None:
    square[:] = square.reshape(edge, edge).T.flatten()


@primitive(_interpret_transpose)
def transpose(typing: Any, square: Any, edge: Any) -> Any:
    """Transpose a local array of edge x edge doubles by shuffles; `edge` is a power of two."""
    n = edge.literal_value

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        spans = [(values[0], INT64(row * n), INT64(n)) for row in range(n)]
        pointers = [_locate_vector(context, builder, square, span, n) for span in spans]
        rows = [builder.load(pointer, align=8) for pointer in pointers]
        # Swap the off-diagonal halves of ever larger blocks.
        for step in (1 << level for level in range(n.bit_length() - 1)):
            upper = constant(INT32, (n + k - step if k & step else k for k in range(n)))
            lower = constant(INT32, (n + k if k & step else k + step for k in range(n)))
            pairs = [(rows[r & ~step], rows[r | step], r & step) for r in range(n)]
            rows = [builder.shuffle_vector(a, b, lower if is_b else upper) for a, b, is_b in pairs]
        for row, pointer in zip(rows, pointers, strict=True):
            builder.store(row, pointer, align=8)

    return types.none(square, edge), codegen
