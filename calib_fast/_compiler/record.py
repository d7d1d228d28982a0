"""A named tuple of numbers and 1-D arrays, carried into kernels as one array.

Each array argument of a compiled call costs as much as a small likelihood does, so a prepared
object hands over a single buffer. `make_unpacker` gives the fields back as views, at no cost.
"""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from calib_fast._compiler.cpu import LINE
from calib_fast._compiler.jit import primitive
from calib_fast._compiler.memory import FLOATS, make_view
from calib_fast._compiler.vector import DOUBLE, INT64
from calib_fast._types import Floats, Ints

_NUMBA_TYPES = {int: types.int64, float: types.float64, Floats: FLOATS}
_NUMBA_TYPES[Ints] = types.Array(types.int64, 1, "C")


def allocate_aligned(size: int) -> Floats:
    """Uninitialized doubles that start on a cache line, where vector loads are fastest."""
    raw = np.empty(size + LINE)
    skipped = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) // raw.itemsize % LINE
    return raw[skipped : skipped + size]


@functools.cache
def _make_header_format(record_class: Any) -> struct.Struct:
    kinds = record_class.__annotations__.values()
    return struct.Struct("".join("dq" if kind is float else "qq" for kind in kinds))


def pack(record: Any) -> Floats:
    """One buffer: a header of two words per field (a value, or a start and a size), then data."""
    header: list[float] = []
    arrays = []
    end = 2 * len(record)
    for value in record:
        if type(value) is not np.ndarray:
            header += value, 0
        elif size := value.size:
            start = end + -end % LINE
            end = start + size
            header += start, size
            arrays.append((start, end, value))
        else:
            header += 0, 0
    buffer = allocate_aligned(end)
    _make_header_format(record.__class__).pack_into(buffer.data, 0, *header)
    for start, end, value in arrays:
        buffer[start:end] = value.view(np.float64)
    return buffer


def make_unpacker[Record](record_class: Callable[..., Record]) -> Callable[[Floats], Record]:
    """The compiled inverse of `pack`, for a named tuple of int, float, Floats and Ints."""
    annotations = list(record_class.__annotations__.values())

    def interpret(buffer: Floats) -> Record:
        def field(kind: Any, value: Any, size: int) -> Any:
            if kind in (int, float):
                return np.float64(value) if kind is float else value
            data = buffer[value : value + size]
            return data.view(np.int64) if kind == Ints else data

        header = _make_header_format(record_class).unpack_from(buffer.data)
        return record_class(*map(field, annotations, header[::2], header[1::2], strict=True))

    @primitive(interpret)
    def unpack(typing: Any, buffer: Any) -> Any:
        record = types.NamedTuple([_NUMBA_TYPES[kind] for kind in annotations], record_class)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(buffer)(context, builder, values[0]).data

            def field(position: int, kind: Any) -> Any:
                words = builder.bitcast(data, INT64.as_pointer())
                value, size = (
                    builder.load(builder.gep(words, [INT64(2 * position + k)])) for k in (0, 1)
                )
                if kind == types.float64:
                    return builder.bitcast(value, DOUBLE)
                if kind == types.int64:
                    return value
                return make_view(context, builder, kind, builder.gep(data, [value]), size)

            return context.make_tuple(builder, record, [field(*pair) for pair in enumerate(record)])

        return record(buffer), codegen

    return unpack
