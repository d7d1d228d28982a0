"""The loops of a `Reduction`, over all observations or by output, in an order that never varies."""

import functools
from typing import Any

from calib_fast._compiler.cpu import LANES, WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, item, load, store
from calib_fast._compiler.tuples import Accumulator, make_map, make_state_operations, select_items
from calib_fast._types import Floats

_BLOCK_SIZE = 512
"""Terms in a partial sum. Two levels keep the rounding of 10⁸ terms below 10⁻¹²."""

type Accumulators = tuple[Accumulator, ...]


@functools.cache
def _make_loops(accumulators: Accumulators, load_chunk: Any, accumulate: Any) -> tuple[Any, Any]:
    initialize, merge, _ = make_state_operations(accumulators)

    @inline
    def step(state: Any, source: Any, index: int, count: int) -> Any:
        chunk = load_chunk(source, index, count, state[0])
        return select_items(chunk.is_used, accumulate(state, chunk, source), state)

    @inline
    def reduce_whole_vectors(source: Any, index: int, stop: int, stride: int) -> Any:
        """The state, and the index of the first vector that would pass `stop`."""
        state, last = initialize(WIDTH), stop - WIDTH
        while index <= last:
            block, block_end = initialize(WIDTH), index + _BLOCK_SIZE * stride
            if block_end > last:
                block_end = last
            while index <= block_end:
                block = step(block, source, index, WIDTH)
                index += stride
            state = merge(state, block)
        return state, index

    return step, reduce_whole_vectors


@functools.cache
def make_reducer(accumulators: Accumulators, load_chunk: Any, accumulate: Any) -> Any:
    """``reduce(source, size)``: as numbers, the last ``accumulate(state, chunk, source)``."""
    step, reduce_whole_vectors = _make_loops(accumulators, load_chunk, accumulate)
    narrow = make_state_operations(accumulators).narrow

    @inline
    def reduce(source: Any, size: int) -> Any:
        wide, index = reduce_whole_vectors(source, 0, size, WIDTH)
        state = narrow(wide, LANES)
        while index < size:
            state = step(state, source, index, size - index)
            index += LANES
        return narrow(state, 1)

    return reduce


get_state = make_map(inline(lambda k, states, length, index: item(states, k * length + index)))
"""``get_state(numbers, (states, length, index))``, from a row of `length` for each accumulator."""
load_state = make_map(inline(lambda k, rows, length, i: load(rows, k * length + i, WIDTH, WIDTH)))
"""The same for a vector of each."""


@inline
def _set_item(number: int, states: Floats, length: int, index: int, state: Any) -> None:
    states[number * length + index] = state[number]


_set_state = make_map(_set_item)
_store_lanes = make_map(inline(lambda k, lanes, state: store(lanes, k * WIDTH, WIDTH, state[k])))


@functools.cache
def make_output_reducer(accumulators: Accumulators, load_chunk: Any, accumulate: Any) -> Any:
    """``reduce(source, size, m, states, length)``: each of m outputs' state, for `get_state`."""
    step, reduce_whole_vectors = _make_loops(accumulators, load_chunk, accumulate)
    merge, numbers = make_state_operations(accumulators).merge, tuple(range(len(accumulators)))
    lane_count = WIDTH * len(accumulators)

    @inline
    def reduce_by_output(source: Any, size: int, m: int, states: Floats, length: int) -> None:
        # Step by whole rows, so that a lane always meets the same output.
        stride, lanes = m if m > WIDTH else WIDTH - WIDTH % m, allocate_local(lane_count)
        for first in range(0, m, WIDTH):
            wide, index = reduce_whole_vectors(source, first, size, stride)
            while index < size:
                wide = step(wide, source, index, size - index)
                index += stride
            _store_lanes(numbers, (lanes, wide))
            for lane in range(min(WIDTH, m - first)):
                state, other = get_state(numbers, (lanes, WIDTH, lane)), lane + m
                while other < min(stride - first, WIDTH):
                    state = merge(state, get_state(numbers, (lanes, WIDTH, other)))
                    other += m
                _set_state(numbers, (states, length, first + lane, state))

    return reduce_by_output


@functools.cache
def make_group_reducer(
    accumulators: Accumulators, load_chunk: Any, accumulate: Any, by_output: bool
) -> Any:
    """`make_output_reducer` or, with the same signature and m = 1, the faster `make_reducer`."""
    if by_output:
        return make_output_reducer(accumulators, load_chunk, accumulate)
    reduce = make_reducer(accumulators, load_chunk, accumulate)
    numbers = tuple(range(len(accumulators)))

    @inline
    def reduce_all(source: Any, size: int, m: int, states: Floats, length: int) -> None:
        _set_state(numbers, (states, length, 0, reduce(source, size)))

    return reduce_all
