"""From a gradient in e, back through the covariance, the scale and the transform."""

import functools
import math
from typing import Any

from calib_fast._compiler.cpu import LANES
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, load, store
from calib_fast._compiler.tuples import make_map, make_state_operations, select_items
from calib_fast._compiler.vector import where
from calib_fast._kernels.formulas import KernelSpec
from calib_fast._kernels.scoring import residuals
from calib_fast._kernels.scoring.data import Chunk, Frame, copy_values, get_buffers, load_field
from calib_fast._kernels.scoring.operation import Operation, Output
from calib_fast._kernels.scoring.residuals import ADJOINT, SCALED, SCRATCH, WHITENED, Source


@inline
def _get_sink(number: int, frame: Frame, first: int) -> Output:
    """A buffer for a parameter's derivative at each observation, if its gradient is an array."""
    count = 1 if len(frame.outputs[number + 1].values) > 1 else 0
    return Output(get_buffers(frame, first + number, count), 0)


@inline
def _store_partial(number: int, sinks: Any, partials: Any, chunk: Chunk) -> None:
    if len(sinks[number].values):
        store(sinks[number].values, chunk.start, LANES, where(chunk.is_used, partials[number], 0.0))


@inline
def _write_gradient(number: int, frame: Frame, totals: Any, sinks: Any) -> None:
    """Sum a parameter's derivatives to the shape of its output."""
    out, column_count = frame.outputs[number + 1]
    sink, size, m = sinks[number].values, len(frame.data.observed), frame.data.n_outputs
    if len(out) == 1:
        out[0] = totals[number]
    elif len(out) == size:
        copy_values(sink, out, size)
    else:  # the parameter is shared along rows, or along outputs
        step, count = (m, size // m) if column_count > 1 else (1, m)
        for position in range(len(out)):
            total, start = 0.0, position if column_count > 1 else position * m
            for index in range(start, start + step * count, step):
                total += item(sink, index)
            out[position] = total


@inline
def _fill_nan(output: Output) -> None:
    for index in range(len(output.values)):
        output.values[index] = math.nan


_fill_nans, _store_partials = make_map(_fill_nan), make_map(_store_partial)
_get_sinks, _write_gradients = make_map(_get_sink), make_map(_write_gradient)
get_empty_sinks = make_map(inline(lambda number, frame, first: Output(get_buffers(frame, 0, 0), 0)))


def count_buffers(spec: KernelSpec) -> int:
    """Those at the start of a gradient's workspace."""
    return max(residuals.make_stages(spec).buffer_count, SCRATCH)


@functools.cache
def make_gradient(
    name: str, spec: KernelSpec, differentiate: Any, failure: float, buffer_count: int = 0
) -> Operation:
    """The operation "gradient", "sigma_gradient", "partials" or "value_and_gradient".

    The last two also fill an output for each parameter. With a value, which is `failure` for a
    failed member, that member is NaN throughout; otherwise only its failed outputs are.

    ``differentiate(frame, source)`` writes the gradient in e to the buffer `WHITENED`, and returns
    the value and the derivatives in the family's parameters. It has `buffer_count` of its own.
    """
    stages = residuals.make_stages(spec)
    standardize, get_covariance_frame = stages.standardize, stages.get_covariance_frame
    scale_count, covariance = len(spec.scale.parameters), spec.covariance
    differentiate_transform, load_predicted = spec.transform.differentiate, stages.load_predicted
    differentiate_scale, is_in_scale = spec.scale.differentiate, name == "sigma_gradient"
    initialize, merge, narrow = make_state_operations(("sum",) * scale_count)
    numbers, scale_numbers = tuple(range(len(spec.parameters))), tuple(range(scale_count))
    has_value, has_partials = name == "value_and_gradient", name != "gradient" and not is_in_scale
    get_sinks, written = (_get_sinks, numbers) if has_partials else (get_empty_sinks, ())
    apply_adjoint = covariance.apply_adjoint if covariance else inline(lambda *arguments: ())
    first_sink, adjoint_at = count_buffers(spec) + buffer_count, ADJOINT if covariance else WHITENED

    @inline
    def compute(chunk: Chunk, source: Source, context: Any) -> Any:
        gradients, sinks, totals = context
        gradient = load(gradients, chunk.start, LANES, LANES)
        factor = load_field(source.factors, chunk)
        partials = differentiate_scale(gradient, chunk.e, factor)
        _store_partials(scale_numbers, (sinks, partials, chunk))
        totals = select_items(chunk.is_used, merge(totals, partials), totals)
        f = load_predicted(source, chunk.start, chunk.size, gradient)
        in_predicted = gradient * factor * differentiate_transform(chunk.y, f)
        # A scale without parameters has no partials, but both branches must compile.
        result = (*partials, in_predicted)[0] if is_in_scale else in_predicted
        return result, (gradients, sinks, totals)

    fill = residuals.make_filler(stages.load_scaled, compute)

    @inline
    def body(frame: Frame) -> float:
        source, sinks = standardize(frame), get_sinks(numbers, (frame, first_sink))
        value, family_totals = differentiate(frame, source)
        adjoint = get_buffers(frame, adjoint_at, 1)
        buffers = get_buffers(frame, SCALED, 1), get_buffers(frame, WHITENED, 1), adjoint
        covariance_totals = apply_adjoint(
            get_covariance_frame(frame), *buffers, sinks[scale_count:]
        )
        context = adjoint, sinks, initialize(LANES)
        _, _, scale_totals = fill(frame.data, source, context, frame.outputs[0].values)
        totals = narrow(scale_totals, 1) + covariance_totals + family_totals
        _write_gradients(written, (frame, totals, sinks))
        if has_value and value == failure:
            _fill_nans(frame.outputs, ())
        return value if has_value else 0.0

    return Operation(body, spec.parameters, first_sink + len(written), has_value, 1 + len(written))
