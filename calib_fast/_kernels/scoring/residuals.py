"""From a prediction to e = whiten(scale transform(y, f))."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from calib_fast._compiler.cpu import LANES, LINE, WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, load, mask_first, prefetch, store, window
from calib_fast._compiler.tuples import add_items, make_map
from calib_fast._compiler.vector import Vector, fma, is_number, reduce_max, splat, where
from calib_fast._kernels.formulas import KernelSpec, Scale, keep_residual
from calib_fast._kernels.scoring.data import (
    Chunk,
    Field,
    Frame,
    KernelData,
    get_buffers,
    load_field_at,
    to_field,
)
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._types import Floats, Reals

_PREFETCH_DISTANCE = 1024
"""Values between a prefetch and its use: about the latency of main memory."""
SCALED, WHITENED, ADJOINT, SCRATCH = range(4)
"""The first buffers of a workspace. A covariance's scratch comes last."""


@inline
def bind_fixed_factors(frame: Frame) -> Any:
    data = frame.data
    return to_field(data.factors), to_field(data.log_factors), data.log_factor_sum


@inline
def _bind_unit_factors(frame: Frame) -> Any:
    empty = window(frame.workspace, 0, 0)
    return Field(empty, 1.0), Field(empty, 0.0), 0.0


FIXED_SCALE = Scale((), bind_fixed_factors, inline(lambda gradient, z, factor: ()))
UNIT_SCALE = FIXED_SCALE._replace(bind=_bind_unit_factors)
"""Factors of 1, which the compiler drops."""


class Source(NamedTuple):
    """What a loader reads."""

    observed: Reals
    predicted: Reals
    factors: Field
    log_factors: Field
    whitened: Floats
    parameters: Any
    """The family's, as numbers."""
    shifts: Any
    """A `Field` if the transform is shifted."""
    zero_or_nan: float
    """0, or NaN if one of the family's parameters is invalid."""
    log_jacobian: float


class Stages(NamedTuple):
    """The compiled steps that the operations of one spec share."""

    buffer_count: int
    """That they take at the start of a workspace."""
    bind: Callable[[Frame], Source]
    standardize: Callable[[Frame], Source]
    """The same, after whitening, and with the covariance's log-Jacobian added."""
    load_predicted: Callable[..., Vector]
    """``load_predicted(source, index, count, like)``: f, as the transform takes it."""
    load_scaled: Callable[..., Chunk]
    """The same for the chunk of z."""
    load_whitened: Callable[..., Chunk]
    """The same for e, once `standardize` has run."""
    get_covariance_frame: Callable[[Frame], Frame]


_get_scalars = make_map(inline(lambda argument: argument.field.scalar))
_get_shifts = inline(lambda frame: to_field(frame.data.shifts))
_find_nans = make_map(inline(lambda value: value != value))


@inline
def _load_unshifted(source: Source, index: int, count: int, like: Vector) -> Vector:
    return load(source.predicted, index, count, like)


@inline
def _load_shifted(source: Source, index: int, count: int, like: Vector) -> Vector:
    shifts = load_field_at(source.shifts, index, count, like)
    return load(source.predicted, index, count, like) + shifts


@functools.cache
def make_stages(spec: KernelSpec) -> Stages:
    transform, bind_scale, covariance = spec.transform.apply, spec.scale.bind, spec.covariance
    skips_missing, prefetched_count = spec.skips_missing, WIDTH if spec.prefetches else 0
    scale_stop = len(spec.scale.parameters)
    covariance_stop = scale_stop + (len(covariance.parameters) if covariance else 0)
    scratch_count, whitened_count = (covariance.scratch_count, 1) if covariance else (0, 0)
    load_predicted = _load_shifted if spec.transform.is_shifted else _load_unshifted
    get_shifts: Any = _get_shifts if spec.transform.is_shifted else inline(lambda frame: ())

    @inline
    def load_scaled(source: Source, index: int, count: int, like: Vector) -> Chunk:
        for line in range(0, prefetched_count, LINE):
            prefetch(source.predicted, index + line + _PREFETCH_DISTANCE)
        y, f = load(source.observed, index, count, like), load_predicted(source, index, count, like)
        is_used = mask_first(count, like)
        z = transform(y, f) * load_field_at(source.factors, index, count, like)
        return Chunk(index, count, is_used & is_number(y) if skips_missing else is_used, z, y)

    @inline
    def bind(frame: Frame) -> Source:
        factors, log_factors, log_jacobian = bind_scale(frame)
        parameters = _get_scalars(frame.arguments[covariance_stop:], ())
        zero_or_nan = math.nan if add_items(_find_nans(parameters, ())) else 0.0
        arrays = frame.data.observed, frame.predicted, factors, log_factors
        whitened = get_buffers(frame, WHITENED, whitened_count)
        scalars = zero_or_nan, log_jacobian + zero_or_nan
        return Source(*arrays, whitened, parameters, get_shifts(frame), *scalars)

    @inline
    def get_covariance_frame(frame: Frame) -> Frame:
        arguments = frame.arguments[scale_stop:covariance_stop]
        scratch = get_buffers(frame, SCRATCH, scratch_count)
        return Frame(frame.data, frame.predicted, arguments, (), scratch)

    if covariance is None:
        return Stages(0, bind, bind, load_predicted, load_scaled, load_scaled, get_covariance_frame)
    whiten = covariance.whiten

    @inline
    def standardize(frame: Frame) -> Source:
        source, scaled, size = bind(frame), get_buffers(frame, SCALED, 1), len(frame.data.observed)
        for index in range(0, size, WIDTH):
            chunk = load_scaled(source, index, size - index, splat(0.0, WIDTH))
            store(scaled, index, WIDTH, where(chunk.is_used, chunk.e, 0.0))
        log_jacobian = whiten(get_covariance_frame(frame), scaled, source.whitened)
        return Source(*source[:-1], source.log_jacobian + log_jacobian)

    @inline
    def load_whitened(source: Source, index: int, count: int, like: Vector) -> Chunk:
        y, e = load(source.observed, index, count, like), load(source.whitened, index, count, like)
        is_used = mask_first(count, like)
        return Chunk(index, count, is_used & is_number(y) if skips_missing else is_used, e, y)

    loaders = load_predicted, load_scaled, load_whitened
    return Stages(SCRATCH + scratch_count, bind, standardize, *loaders, get_covariance_frame)


@inline
def mark_failed_outputs(data: KernelData, out: Floats, failure: float) -> None:
    """Spread each NaN at an observation over its output, as `failure`."""
    size, m = len(data.observed), data.n_outputs
    for output in range(m):
        has_failed = False
        for index in range(output, size, m):
            has_failed |= math.isnan(item(out, index)) and is_number(item(data.observed, index))
        for index in range(output, size if has_failed else 0, m):
            if is_number(item(data.observed, index)):
                out[index] = failure


@functools.cache
def make_filler(
    load_chunk: Any, compute: Any, failure: float = math.nan, missing: float = 0.0
) -> Callable[..., Any]:
    """``fill(data, source, context, out)``: a value for each observation, or `failure` in an
    output that has a NaN or a non-finite e.

    ``compute(chunk, source, context)`` gives the values and the next context.
    """

    @inline
    def fill_vector(state: Any, source: Source, out: Floats, index: int, count: int) -> Any:
        failures, context = state
        chunk = load_chunk(source, index, count, failures)
        value, context = compute(chunk, source, context)
        value = where(chunk.is_used, fma(chunk.e, source.zero_or_nan, value), 0.0)
        store(out, index, count, value if missing == 0 else where(chunk.is_used, value, missing))
        return where(is_number(value), failures, 1.0), context

    @inline
    def fill(data: KernelData, source: Source, context: Any, out: Floats) -> Any:
        state, size = (splat(0.0, LANES), context), len(data.observed)
        stop = size - size % LANES
        for index in range(0, stop, LANES):  # a constant count needs no masks
            state = fill_vector(state, source, out, index, LANES)
        failures, context = fill_vector(state, source, out, stop, size - stop)
        if reduce_max(failures):
            mark_failed_outputs(data, out, failure)
        return context

    return fill


@functools.cache
def make_residual_filler(spec: KernelSpec, to_residual: Any = keep_residual) -> Callable[..., Any]:
    compute = inline(
        lambda chunk, source, _: (to_residual(chunk.e, chunk.y, *source.parameters), 0.0)
    )
    return make_filler(make_stages(spec).load_whitened, compute)


@functools.cache
def make_residuals(spec: KernelSpec, to_residual: Any = keep_residual) -> Operation:
    standardize, fill = make_stages(spec).standardize, make_residual_filler(spec, to_residual)
    body = inline(lambda frame: fill(frame.data, standardize(frame), 0.0, frame.outputs[0].values))
    return Operation(body, spec.parameters, make_stages(spec).buffer_count, False, 1)
