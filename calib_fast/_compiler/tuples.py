"""Tuples whose length is known at compile time: of parameters, and of accumulators."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from calib_fast._compiler.jit import primitive, resolve_call
from calib_fast._compiler.vector import INT32, INT64, VectorType, emit_halving, emit_maximum, width

type Accumulator = Literal["sum", "maximum"]
"""How partial results merge. Both start from 0, so a maximum is of non-negative terms."""

_EMITTERS = {"sum": ir.IRBuilder.fadd, "maximum": emit_maximum}
_UFUNCS = {"sum": np.add, "maximum": np.fmax}


@functools.cache
def make_map(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """``map_items(items, shared)``: the tuple of ``function(item, *shared)``, of any types."""

    @primitive(lambda items, shared: tuple(function(item, *shared) for item in items))
    def map_items(typing: Any, items: Any, shared: Any) -> Any:
        items, shared = types.unliteral(items), types.unliteral(shared)
        calls = [resolve_call(typing, function, item, *shared) for item in items]
        result_type = types.BaseTuple.from_types([return_type for return_type, _ in calls])

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            elements, others = (cgutils.unpack_tuple(builder, value) for value in values)
            pairs = zip(calls, elements, strict=True)
            results = [emit(context, builder, [element, *others]) for (_, emit), element in pairs]
            return context.make_tuple(builder, result_type, results)

        return result_type(items, shared), codegen

    return map_items


def unwrap_result(function: Callable[..., tuple[Any]]) -> Callable[..., Any]:
    """``function(*arguments)[0]``, since an `inline` function may return a view only in a tuple."""

    @primitive(lambda *arguments: function(*arguments)[0])
    def call(typing: Any, *arguments: Any) -> Any:
        kinds = tuple(map(types.unliteral, arguments))
        return_type, emit = resolve_call(typing, function, *kinds)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(context, builder, cgutils.unpack_tuple(builder, values[0]))
            return builder.extract_value(result, 0)

        return return_type[0](types.StarArgTuple.from_types(kinds)), codegen

    return call


@primitive(sum)
def add_items(typing: Any, items: Any) -> Any:
    """The sum of a tuple of integers or booleans, which may be empty."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, values[0]), items, strict=True)
        terms = [context.cast(builder, value, kind, types.int64) for value, kind in pairs]
        return functools.reduce(builder.add, terms, INT64(0))

    return types.int64(items), codegen


@primitive(lambda mask, *sides: tuple(np.where(mask, *pair) for pair in zip(*sides, strict=True)))
def select_items(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`where` on two tuples of vectors."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, value) for value in values[1:]), strict=True)
        items = [builder.select(values[0], *pair) for pair in pairs]
        return context.make_tuple(builder, otherwise, items)

    return otherwise(mask, chosen, otherwise), codegen


class StateOperations(NamedTuple):
    """On a state: a tuple with a vector, or a number, for each accumulator."""

    initialize: Callable[[Any], Any]
    """``initialize(lanes)``"""
    merge: Callable[[Any, Any], Any]
    narrow: Callable[[Any, Any], Any]
    """``narrow(state, lanes)`` merges lanes until that many are left; 1 gives numbers."""


@functools.cache
def make_state_operations(accumulators: tuple[Accumulator, ...]) -> StateOperations:
    def interpret_merge(first: Any, second: Any) -> Any:
        triples = zip(accumulators, first, second, strict=True)
        return tuple(_UFUNCS[name](a, b) for name, a, b in triples)

    def interpret_narrow(state: Any, lanes: int) -> Any:
        pairs = zip(accumulators, state, strict=True)
        return tuple(_UFUNCS[name].reduce(x.reshape(-1, lanes)).squeeze()[()] for name, x in pairs)

    @primitive(lambda lanes: tuple(np.zeros(width(lanes)) for _ in accumulators))
    def initialize(typing: Any, lanes: Any) -> Any:
        state = types.BaseTuple.from_types([VectorType(width(lanes)) for _ in accumulators])
        return state(lanes), lambda context, *_: context.get_constant_null(state)

    @primitive(interpret_merge)
    def merge(typing: Any, first: Any, second: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sides = (cgutils.unpack_tuple(builder, value) for value in values)
            triples = zip(accumulators, *sides, strict=True)
            items = [_EMITTERS[name](builder, a, b) for name, a, b in triples]
            return context.make_tuple(builder, first, items)

        return first(first, first), codegen

    @primitive(interpret_narrow)
    def narrow(typing: Any, state: Any, lanes: Any) -> Any:
        count = width(lanes)
        element = VectorType(count) if count > 1 else types.float64
        result_type = types.BaseTuple.from_types([element] * len(accumulators))

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(accumulators, cgutils.unpack_tuple(builder, values[0]), strict=True)
            items = [emit_halving(builder, _EMITTERS[name], value, count) for name, value in pairs]
            if count == 1:
                items = [builder.extract_element(item, INT32(0)) for item in items]
            return context.make_tuple(builder, result_type, items)

        return result_type(state, lanes), codegen

    return StateOperations(initialize, merge, narrow)
