"""A user's compiled metric or density, in place of a formula."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import allocating, inline, inline_allocating, isolate_function, kernel
from calib_fast._compiler.memory import allocate_local, item, load, reshaped, window
from calib_fast._compiler.vector import reduce_sum, splat
from calib_fast._kernels.scoring.data import Frame, KernelData, unpack
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._kernels.scoring.residuals import mark_failed_outputs
from calib_fast._kernels.scoring.stacks import StackKernel, make_row_loop
from calib_fast._types import Floats, Ints, Reals

_TERM_BATCH_SIZE = 512
USER_NS_PER_VALUE = 20
"""A cautious guess at the cost of a user's function."""


@allocating
def _copy_observed(values: Reals, order: Ints) -> Floats:
    copy = np.empty(len(order) or len(values))
    for k in range(len(order)):
        copy[k] = item(values, order[k])
    for k in range(0 if len(order) else len(values)):
        copy[k] = item(values, k)
    return copy


@functools.cache
def make_user_distance(metric: Callable[..., float], ndim: int) -> Operation:
    """`metric` of the values at `data.indices`, or of all; +inf for a failed run or NaN."""
    metric = isolate_function(metric)

    @allocating
    def body(frame: Frame) -> float:
        # The metric gets copies, since it is free to write to them.
        data = frame.data
        first = _copy_observed(data.observed, data.indices)
        second = _copy_observed(frame.predicted, data.indices)
        failure_count = 0
        for value in second:
            failure_count += not math.isfinite(value)
        if failure_count:
            return math.inf
        value = metric(reshaped(first, data.shape, ndim), reshaped(second, data.shape, ndim))
        return math.inf if math.isnan(value) else value

    return Operation(body)


@functools.cache
def _make_terms_kernel(log_density: Callable[..., float]) -> Callable[..., None]:
    log_density = isolate_function(log_density)

    @inline_allocating
    def fill_terms(
        data: KernelData, predicted: Reals, params: Any, start: int, terms: Floats
    ) -> None:
        """A loop simple enough to vectorize, if the density allows. A failed run gives NaN."""
        for k in range(len(terms)):
            observed, model = item(data.observed, start + k), item(predicted, start + k)
            if abs(model) < math.inf and observed == observed:
                terms[k] = log_density(observed, model, *params)
            else:
                terms[k] = math.nan if observed == observed else 0.0

    return fill_terms


@functools.cache
def make_user_density(log_density: Callable[..., float]) -> Callable[..., float]:
    """The sum of `log_density` over non-missing observations; -inf for a failed run or NaN."""
    fill_terms = _make_terms_kernel(log_density)

    @allocating
    def log_likelihood(data: KernelData, predicted: Reals, parameters: Any) -> float:
        terms, sums = allocate_local(_TERM_BATCH_SIZE), splat(0.0, WIDTH)
        for start in range(0, len(data.observed), _TERM_BATCH_SIZE):
            count = min(_TERM_BATCH_SIZE, len(data.observed) - start)
            fill_terms(data, predicted, parameters, start, window(terms, 0, count))
            for k in range(0, count, WIDTH):
                sums = sums + load(terms, k, count - k, WIDTH)
        value = reduce_sum(sums)
        return value if value == value else -math.inf

    return log_likelihood


@functools.cache
def make_user_pointwise(log_density: Callable[..., float]) -> Callable[..., None]:
    """Each observation's term; -inf where it is NaN, and throughout a failed output."""
    fill_terms = _make_terms_kernel(log_density)

    @allocating
    def fill_pointwise(data: KernelData, predicted: Reals, parameters: Any, terms: Floats) -> None:
        fill_terms(data, predicted, parameters, 0, terms)
        has_failed = False
        for index in range(len(terms)):
            if math.isnan(terms[index]):
                is_failed = not math.isfinite(item(predicted, index))
                terms[index] = math.nan if is_failed else -math.inf
                has_failed = has_failed or is_failed
        if has_failed:
            mark_failed_outputs(data, terms, -math.inf)

    return fill_pointwise


@functools.cache
def make_user_kernel(log_density: Callable[..., float]) -> Callable[..., float]:
    log_likelihood = make_user_density(log_density)
    return kernel(lambda packed, f, *parameters: log_likelihood(unpack(packed), f, parameters))


@functools.cache
def _make_member_selector(varies: tuple[bool, ...]) -> Callable[..., Any]:
    """A function that gives a member's parameters, where those that vary are arrays of them."""
    if not varies:
        return inline(lambda parameters, row: ())
    select_others = _make_member_selector(varies[1:])
    if varies[0]:
        return inline_allocating(lambda items, row: (items[0][row], *select_others(items[1:], row)))
    return inline_allocating(lambda items, row: (items[0], *select_others(items[1:], row)))


@functools.cache
def make_user_density_stack(
    log_density: Callable[..., float], varies: tuple[bool, ...], pointwise: bool
) -> StackKernel:
    """Its extra arguments are a sum, or a row of terms, for each member; then the density's own."""
    compute_total, fill_pointwise = make_user_density(log_density), make_user_pointwise(log_density)
    select = _make_member_selector(varies)

    @inline_allocating
    def fill_totals(data: KernelData, stack: Reals, rows: Any, extra: Any) -> None:
        for row in rows:
            predicted = window(stack, row * stack.shape[1], stack.shape[1])
            extra[0][row] = compute_total(data, predicted, select(extra[1:], row))

    @inline_allocating
    def fill_terms(data: KernelData, stack: Reals, rows: Any, extra: Any) -> None:
        for row in rows:
            predicted = window(stack, row * stack.shape[1], stack.shape[1])
            fill_pointwise(data, predicted, select(extra[1:], row), extra[0][row])

    return make_row_loop(fill_terms if pointwise else fill_totals)
