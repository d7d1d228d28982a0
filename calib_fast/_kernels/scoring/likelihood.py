"""The operations of a likelihood, for any `Family`, `Scale` and `Covariance`."""

import functools
import math
from collections.abc import Callable
from typing import Any

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import load, store
from calib_fast._compiler.tuples import add_items, make_map, make_state_operations
from calib_fast._compiler.vector import add_term, fma, is_any, splat, sqrt, where
from calib_fast._kernels.elementary import log
from calib_fast._kernels.formulas import Family, KernelSpec
from calib_fast._kernels.scoring import residuals
from calib_fast._kernels.scoring.data import Chunk, Field, Frame, get_buffers, load_field, to_field
from calib_fast._kernels.scoring.gradients import get_empty_sinks, make_gradient
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._kernels.scoring.reduce import make_reducer
from calib_fast._kernels.scoring.residuals import ADJOINT, SCALED, WHITENED, Source, make_stages

_find_given = make_map(inline(lambda argument: argument.is_given))
_multiply_items = make_map(inline(lambda value, count: count * value))


@functools.cache
def _make_normalizer(spec: KernelSpec) -> Callable[[Frame, Source], float]:
    log_normalizer = spec.formula.log_normalizer
    first = len(spec.parameters) - len(spec.formula.parameters)

    @inline
    def compute_normalizer(frame: Frame, source: Source) -> float:
        is_given = add_items(_find_given(frame.arguments[first:], ())) > 0
        return log_normalizer(*source.parameters) if is_given else frame.data.log_normalizer

    return compute_normalizer


@functools.cache
def _make_total(spec: KernelSpec, differentiates: bool) -> Callable[[Frame, Source], Any]:
    """It gives log L, which is -inf for a failed run, and is `make_gradient`'s `differentiate`."""
    family: Family = spec.formula
    log_density, differentiate = family.log_density, family.differentiate
    coefficient, propagates_nan = family.coefficient, family.propagates_nan
    partial_sums: Any = ("sum",) * len(family.parameters) * differentiates
    merge, compute_normalizer = make_state_operations(partial_sums).merge, _make_normalizer(spec)
    differentiate_normalizer = family.differentiate_normalizer

    @inline
    def add_density(state: Any, chunk: Chunk, source: Source) -> Any:
        term = log_density(chunk.e, chunk.y, *source.parameters)
        return (add_term(state[0], term if propagates_nan else fma(chunk.e, 0.0, term)),)

    @inline
    def add_partials(state: Any, chunk: Chunk, source: Source) -> Any:
        partials = differentiate(chunk.e, chunk.y, *source.parameters)
        gradient = where(chunk.is_used, fma(chunk.e, 0.0, partials[0]), 0.0)
        store(source.whitened, chunk.start, WIDTH, gradient)
        return add_density(state, chunk, source) + merge(state[1:], partials[1:])

    accumulate = add_partials if differentiates else add_density
    reduce = make_reducer(("sum", *partial_sums), make_stages(spec).load_whitened, accumulate)

    @inline
    def compute_total(frame: Frame, source: Source) -> Any:
        data, totals = frame.data, reduce(source, len(source.observed))
        constant = data.constant_sum + data.n_observations * compute_normalizer(frame, source)
        value = constant + source.log_jacobian + coefficient * totals[0]
        return value if value == value else -math.inf, totals[1:]

    @inline
    def compute_partials(frame: Frame, source: Source) -> Any:
        buffered = Source(*source[:4], get_buffers(frame, WHITENED, 1), *source[5:])
        value, totals = compute_total(frame, buffered)
        partials = differentiate_normalizer(*source.parameters)
        return value, merge(totals, _multiply_items(partials, (frame.data.n_observations,)))

    return compute_partials if differentiates else compute_total


def _make_value(spec: KernelSpec) -> Operation:
    standardize, compute_total = make_stages(spec).standardize, _make_total(spec, False)
    body = inline(lambda frame: compute_total(frame, standardize(frame))[0])
    return Operation(body, spec.parameters, make_stages(spec).buffer_count)


def _make_conditioning(spec: KernelSpec, is_leave_one_out: bool) -> Callable[..., Field]:
    """``condition(frame, source)`` standardizes each z given the others, in `source.whitened`.

    It returns the logs of the inverse standard deviations.
    """
    if spec.covariance is None:
        return inline(lambda frame, source: to_field(get_buffers(frame, 0, 0)))
    apply_adjoint, fill_precisions = spec.covariance.apply_adjoint, spec.covariance.fill_precisions
    stages = make_stages(spec)
    load_whitened, get_covariance_frame = stages.load_whitened, stages.get_covariance_frame
    numbers = tuple(range(len(spec.covariance.parameters)))

    @inline
    def condition(frame: Frame, source: Source) -> Field:
        covariance_frame = get_covariance_frame(frame)
        size = len(source.observed)
        e = source.whitened
        logs, adjoint = get_buffers(frame, SCALED, 1), get_buffers(frame, ADJOINT, 1)
        previous = log_root = inverse_root = splat(math.nan, WIDTH)
        if is_leave_one_out:
            for index in range(0, size, WIDTH):
                chunk = load_whitened(source, index, size - index, previous)
                store(e, index, WIDTH, where(chunk.is_used, chunk.e, 0.0))
            apply_adjoint(covariance_frame, logs, e, adjoint, get_empty_sinks(numbers, (frame, 0)))
        fill_precisions(covariance_frame, is_leave_one_out, logs)
        for index in range(0, size, WIDTH):
            precision = load(logs, index, WIDTH, WIDTH)
            if is_any(precision != previous):  # most repeat the last vector
                previous = precision
                log_root, inverse_root = 0.5 * log(precision), 1.0 / sqrt(precision)
            store(logs, index, WIDTH, log_root)
            if is_leave_one_out:
                store(e, index, WIDTH, load(adjoint, index, WIDTH, WIDTH) * inverse_root)
        return to_field(logs)

    return condition


def _make_pointwise(spec: KernelSpec, is_leave_one_out: bool) -> Operation:
    stages = make_stages(spec)
    standardize = stages.standardize
    log_density, coefficient = spec.formula.log_density, spec.formula.coefficient
    condition = _make_conditioning(spec, is_leave_one_out)
    compute_normalizer = _make_normalizer(spec)

    @inline
    def compute(chunk: Chunk, source: Source, context: Any) -> Any:
        normalizer, constants, log_roots = context
        log_jacobian = load_field(source.log_factors, chunk) + load_field(log_roots, chunk)
        offset = load_field(constants, chunk) + normalizer + log_jacobian
        return coefficient * log_density(chunk.e, chunk.y, *source.parameters) + offset, context

    fill = residuals.make_filler(stages.load_whitened, compute, failure=-math.inf)

    @inline
    def body(frame: Frame) -> float:
        source, constants = standardize(frame), to_field(frame.data.constants)
        context = compute_normalizer(frame, source), constants, condition(frame, source)
        fill(frame.data, source, context, frame.outputs[0].values)
        return 0.0

    return Operation(body, spec.parameters, stages.buffer_count, False, 1)


def _make_sample(spec: KernelSpec) -> Operation:
    """Its output starts as the family's draws."""
    stages = make_stages(spec)
    bind, get_covariance_frame = stages.bind, stages.get_covariance_frame
    perturb, is_correlated = spec.transform.perturb, spec.covariance is not None
    colorize = spec.covariance.colorize if spec.covariance else inline(lambda frame, e, z: None)

    @inline
    def compute(chunk: Chunk, source: Source, noise: Field) -> Any:
        errors = load_field(noise, chunk) / load_field(source.factors, chunk)
        return perturb(load(source.predicted, chunk.start, chunk.size, errors), errors), noise

    fill = residuals.make_filler(stages.load_scaled, compute, missing=math.nan)

    @inline
    def body(frame: Frame) -> float:
        source, out = bind(frame), frame.outputs[0].values
        colorize(get_covariance_frame(frame), out, source.whitened)
        fill(frame.data, source, Field(source.whitened if is_correlated else out, 0.0), out)
        return 0.0

    return Operation(body, spec.parameters, stages.buffer_count, False, 1)


def check_conditioning(conditioning: Any) -> None:
    if conditioning not in ("leave_one_out", "sequential"):
        raise ValueError(
            f"conditioning must be 'leave_one_out' or 'sequential', got {conditioning!r}"
        )


def name_operation(
    name: str, spec: KernelSpec, conditioning: str = "leave_one_out", wrt: str = "predicted"
) -> str:
    """The operation behind a method with these options, from Python and from compiled code."""
    if name == "pointwise":
        check_conditioning(conditioning)
        if conditioning == "leave_one_out" and spec.covariance and not spec.formula.is_gaussian:
            raise ValueError(
                "leave-one-out terms have no closed form for correlated errors that are not "
                "Gaussian; pass conditioning='sequential' for those given the earlier observations"
            )
        return conditioning if spec.covariance else "sequential"
    if wrt not in ("predicted", "sigma"):
        raise ValueError(f"wrt must be 'predicted' or 'sigma', got {wrt!r}")
    if wrt == "sigma" and not spec.scale.parameters:
        raise ValueError("wrt='sigma' needs a sigma or an AR1, not a covariance matrix or counts")
    return "sigma_gradient" if wrt == "sigma" else name


@functools.cache
def make_likelihood_operation(name: str, spec: KernelSpec, **options: str) -> Operation:
    match name := name_operation(name, spec, **options):
        case "value":
            return _make_value(spec)
        case "scaled":
            return residuals.make_residuals(spec)
        case "residuals":
            return residuals.make_residuals(spec, spec.formula.to_residual)
        case "deviances":
            return residuals.make_residuals(spec, spec.formula.to_deviance)
        case "leave_one_out" | "sequential":
            return _make_pointwise(spec, name == "leave_one_out")
        case "sample":
            return _make_sample(spec)
    return make_gradient(name, spec, _make_total(spec, True), -math.inf)
