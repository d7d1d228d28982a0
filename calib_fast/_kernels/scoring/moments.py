"""The operations of a score that is the mean over outputs of a `CenteredReduction`.

The means take a first pass, which brings the values into the cache. In one pass, the variance
of a prediction that is nearly constant would cancel.
"""

import functools
from collections.abc import Callable
from typing import Any

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, store, window
from calib_fast._compiler.vector import splat, where
from calib_fast._kernels.formulas import KernelSpec
from calib_fast._kernels.scoring.data import (
    Chunk,
    Frame,
    get_buffer_length,
    get_buffers,
    load_field,
    repeat_values,
    to_field,
)
from calib_fast._kernels.scoring.gradients import count_buffers, make_gradient
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._kernels.scoring.reduce import get_state, load_state, make_group_reducer
from calib_fast._kernels.scoring.residuals import WHITENED, Source, make_filler, make_stages

_SUMS: Any = ("sum",) * 3
_add_values = inline(lambda sums, chunk, _: (sums[0] + chunk.e, sums[1] + chunk.y, sums[2] + 1.0))


def _list_state_indices(spec: KernelSpec) -> tuple[int, ...]:
    """A state is the mean of e, that of y, their count, and the accumulators; each has a buffer."""
    return tuple(range(len(_SUMS) + len(spec.formula.accumulators)))


@functools.cache
def _make_total(spec: KernelSpec) -> Callable[[Frame, Source], float]:
    """It fills the state's buffers by output, and repeats several outputs' means for each row."""
    (accumulators, accumulate, finalize, _, failure), by_output = spec.formula, spec.by_output
    load_chunk, indices, first = (
        make_stages(spec).load_whitened,
        _list_state_indices(spec),
        count_buffers(spec),
    )
    read_state = load_state if by_output else get_state

    @inline
    def add_centered(state: Any, chunk: Chunk, centering: Any) -> Any:
        mean_e, mean_y = read_state((0, 1), (*centering[1:], chunk.start * by_output))
        return accumulate(state, chunk.e - mean_e, chunk.y - mean_y)

    load_from_source = inline(lambda centering, *position: load_chunk(centering[0], *position))
    add_values = make_group_reducer(_SUMS, load_chunk, _add_values, by_output)
    reduce = make_group_reducer(accumulators, load_from_source, add_centered, by_output)

    @inline
    def compute_total(frame: Frame, source: Source) -> float:
        size, m, length = len(source.observed), frame.data.n_outputs, get_buffer_length(frame.data)
        states = get_buffers(frame, first, len(indices))
        add_values(source, size, m, states, length)
        for start in 0, length:
            for output in range(m):
                states[start + output] /= item(states, 2 * length + output)
            repeat_values(window(states, start, length), m, size * by_output)
        reduce(
            (source, states, length),
            size,
            m,
            get_buffers(frame, first + 3, len(indices) - 3),
            length,
        )
        total = 0.0
        for output in range(m):
            total += finalize(*get_state(indices, (states, length, output)))
        return total / m if total == total else failure

    return compute_total


def _make_value(spec: KernelSpec) -> Operation:
    standardize, compute_total = make_stages(spec).standardize, _make_total(spec)
    body = inline(lambda frame: compute_total(frame, standardize(frame)))
    return Operation(body, (), count_buffers(spec) + len(_list_state_indices(spec)))


def _make_per_output(spec: KernelSpec) -> Operation:
    operation = _make_value(spec)
    compute_value = operation.body
    finalize, failure = spec.formula.finalize, spec.formula.failure
    indices, first = _list_state_indices(spec), count_buffers(spec)

    @inline
    def body(frame: Frame) -> float:
        compute_value(frame)
        states, length = get_buffers(frame, first, len(indices)), get_buffer_length(frame.data)
        for output in range(frame.data.n_outputs):
            value = finalize(*get_state(indices, (states, length, output)))
            frame.outputs[0].values[output] = value if value == value else failure
        return 0.0

    return operation._replace(body=body, has_value=False, output_count=1)


@functools.cache
def _make_residuals(spec: KernelSpec) -> Operation:
    """y - e, weighted by `KernelData.constants`."""
    stages = make_stages(spec)
    subtract = inline(lambda c, source, weights: ((c.y - c.e) * load_field(weights, c), weights))
    standardize, fill = stages.standardize, make_filler(stages.load_whitened, subtract)

    @inline
    def body(frame: Frame) -> float:
        fill(
            frame.data, standardize(frame), to_field(frame.data.constants), frame.outputs[0].values
        )
        return 0.0

    return Operation(body, has_value=False, output_count=1)


def _make_gradient(name: str, spec: KernelSpec) -> Operation:
    compute_total, load_chunk = _make_total(spec), make_stages(spec).load_whitened
    differentiate, by_output = spec.formula.differentiate, spec.by_output
    indices, first = _list_state_indices(spec), count_buffers(spec)
    read_state = load_state if by_output else get_state

    @inline
    def differentiate_terms(frame: Frame, source: Source) -> Any:
        size, m, length = len(source.observed), frame.data.n_outputs, get_buffer_length(frame.data)
        value, states = compute_total(frame, source), get_buffers(frame, first, len(indices))
        for number in range(2, len(indices)):
            repeat_values(window(states, number * length, length), m, size * by_output)
        out = get_buffers(frame, WHITENED, 1)
        for index in range(0, size, WIDTH):
            chunk = load_chunk(source, index, size - index, splat(0.0, WIDTH))
            state = read_state(indices, (states, length, index * by_output))
            gradient = differentiate(chunk.e - state[0], chunk.y - state[1], *state)
            store(out, index, WIDTH, where(chunk.is_used, gradient * (1 / m), 0.0))
        return value, ()

    return make_gradient(name, spec, differentiate_terms, spec.formula.failure, len(indices))


@functools.cache
def make_moment_operation(name: str, spec: KernelSpec) -> Operation:
    match name:
        case "value":
            return _make_value(spec)
        case "per_output":
            return _make_per_output(spec)
        case "residuals":
            return _make_residuals(spec._replace(formula=None, by_output=False))
    return _make_gradient(name, spec)
