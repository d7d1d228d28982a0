"""The operations of a distance, for any `Reduction` and `Covariance`."""

import functools
import math
from collections.abc import Callable
from typing import Any

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, load, mask_first, store, window
from calib_fast._compiler.vector import Vector, fma, is_number, maximum, where
from calib_fast._kernels.formulas import DIFFERENCE, KernelSpec, Reduction
from calib_fast._kernels.scoring import residuals
from calib_fast._kernels.scoring.data import (
    Chunk,
    Frame,
    get_buffer_length,
    get_buffers,
    repeat_values,
)
from calib_fast._kernels.scoring.gradients import count_buffers, make_gradient
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._kernels.scoring.reduce import (
    get_state,
    load_state,
    make_group_reducer,
    make_output_reducer,
    make_reducer,
)
from calib_fast._kernels.scoring.residuals import WHITENED, Source, make_stages
from calib_fast._types import Floats

UNDERFLOW_THRESHOLD = 1e-130
"""A distance smaller than this may have lost terms whose squares underflowed."""
_RESCALING = 2.0**600
"""Times or over this, any value beyond `_SAFE_MAGNITUDE` or its inverse can be squared."""
_SAFE_MAGNITUDE = 1e100
_MAXIMA: Any = "maximum", "maximum"
_FACTOR_COUNT = 2
"""A rescaling has a factor for e and one for y."""


@functools.cache
def _add_failure_check(reduction: Reduction) -> Reduction:
    """The same, with a last accumulator that is NaN after any e that is not finite."""
    if reduction.propagates_nan:
        return reduction
    accumulators, accumulate, finalize, differentiate, degree, _ = reduction
    return Reduction(
        (*accumulators, "sum"),
        inline(lambda state, e, y: (*accumulate(state[:-1], e, y), fma(e, 0.0, state[-1]))),
        inline(lambda *state: finalize(*state[:-1]) + state[-1]),
        inline(lambda e, y, *state: differentiate(e, y, *state[:-1])),
        degree,
    )


@inline
def _add_magnitudes(state: Any, chunk: Chunk, source: Any) -> Any:
    return maximum(abs(chunk.e), state[0]), maximum(abs(chunk.y), state[1])


@inline
def _choose_factor(magnitude: float) -> float:
    """A power of two that brings `magnitude` into a safe range."""
    if magnitude < 1 / _SAFE_MAGNITUDE:
        return _RESCALING if magnitude else 1.0
    return 1 / _RESCALING if _SAFE_MAGNITUDE < magnitude < math.inf else 1.0


@functools.cache
def _make_total(spec: KernelSpec) -> Callable[[Frame, Source, Floats], float]:
    """It gives the distance, or +inf for a failed run. `by_output`, it uses buffers for states."""
    accumulators, accumulate, finalize, _, degree, _ = _add_failure_check(spec.formula)
    load_whitened, numbers = make_stages(spec).load_whitened, tuple(range(len(accumulators)))
    # `scaled` is the source, the factor of e, and that of y.
    load_chunk = inline(lambda scaled, *position: load_whitened(scaled[0], *position))
    add = inline(lambda state, c, scaled: accumulate(state, c.e * scaled[1], c.y * scaled[2]))
    reduce = make_reducer(accumulators, load_chunk, add)
    reduce_outputs = make_output_reducer(accumulators, load_chunk, add)
    find_magnitudes = make_reducer(_MAXIMA, load_whitened, _add_magnitudes)

    @inline
    def evaluate_all(frame: Frame, scaled: Any, states: Floats) -> float:
        return finalize(*reduce(scaled, len(frame.data.observed)))

    @inline
    def evaluate_outputs(frame: Frame, scaled: Any, states: Floats) -> float:
        total, m = 0.0, frame.data.n_outputs
        reduce_outputs(scaled, len(frame.data.observed), m, states, m)
        for output in range(m):
            total += finalize(*get_state(numbers, (states, m, output)))
        return total

    evaluate, can_rescale = evaluate_outputs if spec.by_output else evaluate_all, degree is not None

    @inline
    def compute_total(frame: Frame, source: Source, states: Floats) -> float:
        e_factor, y_factor, is_final = 1.0, 1.0, not can_rescale
        while True:  # at most twice, and so with one copy of the loop
            value = evaluate(frame, (source, e_factor, y_factor), states)
            if is_final or UNDERFLOW_THRESHOLD < value < math.inf:
                break
            largest_e, largest_y = find_magnitudes(source, len(source.observed))
            e_factor = _choose_factor(largest_e)
            y_factor = _choose_factor(largest_y)
            is_final = True
            if e_factor == 1 and (degree == 1 or y_factor == 1):
                break
        if e_factor != 1 and degree == 1:
            value /= e_factor
        return value if value == value else math.inf

    return compute_total


def _make_value(spec: KernelSpec) -> Operation:
    stages, compute_total = make_stages(spec), _make_total(spec)
    first, standardize = stages.buffer_count, stages.standardize
    count = len(_add_failure_check(spec.formula).accumulators) * spec.by_output

    @inline
    def body(frame: Frame) -> float:
        return compute_total(frame, standardize(frame), get_buffers(frame, first, count))

    return Operation(body, spec.parameters, first + count)


@functools.cache
def _make_rescaled_reducer(reduction: Reduction, load_chunk: Any, by_output: bool) -> Any:
    """``reduce_groups(frame, source, buffers)``, where a group is an output, or else all of them.

    It fills a buffer with each group's factor of e, one with that of y, and one for each
    accumulator. By output, the factors are repeated for each row.
    """
    accumulators, accumulate, can_rescale = *reduction[:2], reduction.degree is not None
    find_magnitudes = make_group_reducer(_MAXIMA, load_chunk, _add_magnitudes, by_output)
    read_state = load_state if by_output else get_state

    @inline
    def add(state: Any, chunk: Chunk, scaled: Any) -> Any:
        e_factor, y_factor = read_state((0, 1), (*scaled[1:], chunk.start * by_output))
        return accumulate(state, chunk.e * e_factor, chunk.y * y_factor)

    load_scaled = inline(lambda scaled, *position: load_chunk(scaled[0], *position))
    reduce = make_group_reducer(accumulators, load_scaled, add, by_output)

    @inline
    def reduce_groups(frame: Frame, source: Any, buffers: Floats) -> None:
        size, length = len(frame.data.observed), get_buffer_length(frame.data)
        m, start = frame.data.n_outputs if by_output else 1, _FACTOR_COUNT * length
        if can_rescale:
            find_magnitudes(source, size, m, buffers, length)
        for first in 0, length:
            for index in range(first, first + m):
                buffers[index] = _choose_factor(item(buffers, index)) if can_rescale else 1.0
            repeat_values(window(buffers, first, length), m, size * by_output)
        states = window(buffers, start, len(buffers) - start)
        reduce((source, buffers, length), size, m, states, length)

    return reduce_groups


def _make_per_output(spec: KernelSpec) -> Operation:
    stages, reduction = make_stages(spec), _add_failure_check(spec.formula)
    first, standardize = stages.buffer_count, stages.standardize
    reduce_groups = _make_rescaled_reducer(reduction, stages.load_whitened, True)
    finalize, degree = reduction.finalize, reduction.degree
    numbers = tuple(range(count := _FACTOR_COUNT + len(reduction.accumulators)))

    @inline
    def body(frame: Frame) -> float:
        buffers = get_buffers(frame, first, count)
        reduce_groups(frame, standardize(frame), buffers)
        for output in range(frame.data.n_outputs):
            state = get_state(numbers, (buffers, get_buffer_length(frame.data), output))
            value = finalize(*state[_FACTOR_COUNT:]) / (state[0] if degree == 1 else 1.0)
            frame.outputs[0].values[output] = value if value == value else math.inf
        return 0.0

    return Operation(body, spec.parameters, first + count, False, 1)


@inline
def _load_finite(arrays: tuple[Floats, Floats], index: int, count: int, like: Vector) -> Chunk:
    y, e = load(arrays[0], index, count, like), load(arrays[1], index, count, like)
    return Chunk(index, count, mask_first(count, like) & is_number(y) & is_number(e), e, y)


def _make_gradient(name: str, spec: KernelSpec) -> Operation:
    reduction = _add_failure_check(spec.formula)
    by_output = spec.by_output
    first = count_buffers(spec)
    differentiate, degree = reduction.differentiate, reduction.degree
    compute_total, fill_residuals = _make_total(spec), residuals.make_residual_filler(spec)
    reduce_groups = _make_rescaled_reducer(reduction, _load_finite, by_output)
    numbers = tuple(range(count := _FACTOR_COUNT + len(reduction.accumulators)))
    read_state = load_state if by_output else get_state

    @inline
    def differentiate_terms(frame: Frame, source: Source) -> Any:
        data, buffers = frame.data, get_buffers(frame, first, count)
        size = len(data.observed)
        length = get_buffer_length(data)
        out = get_buffers(frame, WHITENED, 1)
        value = compute_total(frame, source, buffers)
        fill_residuals(data, source, 0.0, out)
        reduce_groups(frame, (data.observed, out), buffers)
        for number in range(_FACTOR_COUNT, count * by_output):
            repeat_values(window(buffers, number * length, length), data.n_outputs, size)
        for index in range(0, size, WIDTH):
            y, e = load(data.observed, index, size - index, WIDTH), load(out, index, WIDTH, WIDTH)
            state = read_state(numbers, (buffers, length, index * by_output))
            gradient = differentiate(e * state[0], y * state[1], *state[_FACTOR_COUNT:])
            gradient = fma(e, 0.0, gradient * state[0] if degree == 0 else gradient)
            store(out, index, WIDTH, where(is_number(y), gradient, 0.0))
        return value, ()

    return make_gradient(name, spec, differentiate_terms, math.inf, count)


@functools.cache
def make_distance_operation(name: str, spec: KernelSpec) -> Operation:
    match name:
        case "value":
            return _make_value(spec)
        case "per_output":
            return _make_per_output(spec)
        case "scaled":
            return residuals.make_residuals(spec)
        case "residuals":
            generic = spec._replace(formula=None, transform=DIFFERENCE, by_output=False)
            return residuals.make_residuals(generic)
    return _make_gradient(name, spec)
