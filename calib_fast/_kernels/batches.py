"""A user's compiled model over a batch of θ, with each prediction consumed while it is in cache.

A *consumer* is ``consume(target, predicted, theta, row)``: a data set's term of the total. A
kernel's `state` is the bounds as a (2, d) array, each consumer's target, and the model's `args`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from calib_fast._compiler.cpu import LINE
from calib_fast._compiler.jit import allocating, inline, inline_allocating, isolate_function
from calib_fast._compiler.memory import item, window
from calib_fast._compiler.objects import Call
from calib_fast._compiler.operands import detach, operand, to_doubles
from calib_fast._compiler.tasks import Tasks
from calib_fast._compiler.tuples import make_map
from calib_fast._kernels.scoring.data import copy_values, unpack
from calib_fast._kernels.scoring.jitted import check_shape
from calib_fast._kernels.transposition import to_rows
from calib_fast._types import Floats

UNBOUNDED, BOUNDED, WITH_PRIOR = range(3)
"""What a call checks and adds before it runs the model."""


class ModelSpec(NamedTuple):
    """The choices that are compiled into a batch's kernel."""

    model: Callable[..., Any]
    parameter_count: int
    """The model's own, with which θ starts."""
    is_vectorized: bool
    returns_tuple: bool
    log_prior: Callable[[Floats], float] | None
    consumers: tuple[Callable[..., float], ...] = ()


_read_numbers = make_map(inline(lambda span, theta: item(theta, span[0])))
_read_vectors = make_map(allocating(lambda span, theta: window(theta, span[0], span[1] - span[0])))


@functools.cache
def make_scorer(score: Callable[..., Any], spans: Any, sign: int, ideal: float) -> Any:
    """A consumer from a score's compiled call, which takes these `spans` of θ as its noise."""
    read = _read_numbers if all(stop == start + 1 for start, stop in spans) else _read_vectors

    @inline_allocating
    def compute_term(packed: Floats, predicted: Any, theta: Floats, row: int) -> float:
        return sign * (score(packed, (predicted, *read(spans, (theta,)))) - ideal)

    return compute_term


@allocating
def store_prediction(
    target: tuple[Floats, Floats], predicted: Any, theta: Floats, row: int
) -> float:
    """The consumer whose target is packed data and an ensemble."""
    data, values = unpack(target[0]), to_doubles(predicted)
    check_shape(data, operand(values))
    copy_values(values, window(target[1], row * values.size, values.size), values.size)
    return 0.0


@allocating
def _check_prediction(packed: Floats, predicted: Any, theta: Floats, row: int) -> float:
    check_shape(unpack(packed), operand(predicted))
    return 0.0


@allocating
def _copy_prefix(theta: Floats, count: int) -> Floats:
    """A user's function gets a copy, since it is free to write to it."""
    copy = np.empty(count)
    for index in range(count):
        copy[index] = item(theta, index)
    return copy


@functools.cache
def _make_prior(log_prior: Callable[[Floats], float] | None) -> Callable[..., float]:
    call: Any = isolate_function(log_prior) if log_prior else inline(lambda theta: 0.0)
    has_prior = log_prior is not None

    @inline_allocating
    def compute_prior(bounds: Floats, theta: Floats, mode: int) -> float:
        for k in range(0 if mode == UNBOUNDED else len(theta)):
            if not item(bounds, k) <= item(theta, k) <= item(bounds, len(theta) + k):
                return -math.inf
        value = call(_copy_prefix(theta, len(theta))) if has_prior and mode == WITH_PRIOR else 0.0
        return value if value == value else -math.inf

    return compute_prior


@functools.cache
def _make_sum(consumers: tuple[Callable[..., float], ...]) -> Callable[..., float]:
    """The consumer of a tuple of predictions, whose target is a tuple too."""
    if not consumers:
        return inline(lambda targets, predictions, theta, row: 0.0)
    consume, add_others = consumers[-1], _make_sum(consumers[:-1])

    @inline_allocating
    def add_terms(targets: Any, predictions: Any, theta: Floats, row: int) -> float:
        others = add_others(targets[:-1], predictions[:-1], theta, row)
        return others + consume(targets[-1], predictions[-1], theta, row)

    return add_terms


@functools.cache
def _make_model_call(model: Callable[..., Any], returns_tuple: bool) -> Callable[..., Any]:
    if returns_tuple:
        return inline_allocating(lambda parameters, args: model(parameters, *args))
    return inline_allocating(lambda parameters, args: (model(parameters, *args),))


@allocating
def _check_member_count(stack: Any, count: int) -> None:
    if len(stack) != count:
        raise ValueError("a vectorized model must return a stack with one member for each θ")


_check_member_counts = make_map(_check_member_count)
_select_rows = make_map(allocating(lambda stack, start, stop: to_rows(stack[start:stop])))
_select_member = make_map(allocating(lambda stack, index: stack[index]))


@functools.cache
def _make_evaluator(spec: ModelSpec) -> Callable[..., None]:
    """``evaluate(state, thetas, start, stop, mode, out)``: each θ's total, never NaN."""
    call_model, count = _make_model_call(spec.model, spec.returns_tuple), spec.parameter_count
    compute_prior, add_terms = _make_prior(spec.log_prior), _make_sum(spec.consumers)

    @inline_allocating
    def run_members(state: Any, thetas: Floats, start: int, stop: int, mode: int, out: Any) -> None:
        (bounds, targets, args), d = state, thetas.shape[1]
        for row in range(start, stop):
            theta = window(thetas, row * d, d)
            total = compute_prior(bounds, theta, mode)
            if total > -math.inf:
                predictions = call_model(_copy_prefix(theta, count), args)
                total += add_terms(targets, predictions, theta, row)
            out[row] = total if total == total else -math.inf

    @inline_allocating
    def run_block(state: Any, thetas: Floats, start: int, stop: int, mode: int, out: Any) -> None:
        (bounds, targets, args), d, size = state, thetas.shape[1], 0
        rows, priors = np.empty(stop - start, np.int64), np.empty(stop - start)
        for row in range(start, stop):
            rows[size], priors[size] = row, compute_prior(bounds, window(thetas, row * d, d), mode)
            if priors[size] > -math.inf:
                size += 1
            else:
                out[row] = -math.inf
        if not size:
            return
        parameters = np.empty((size, count))
        for member in range(size):
            for k in range(count):
                parameters[member, k] = thetas[rows[member], k]
        stacks = call_model(parameters, args)
        _check_member_counts(stacks, (size,))
        for first in range(0, size, LINE):
            batch = _select_rows(stacks, (first, first + LINE))
            for member in range(first, min(first + LINE, size)):
                row, predictions = rows[member], _select_member(batch, (member - first,))
                theta = window(thetas, row * d, d)
                total = priors[member] + add_terms(targets, predictions, theta, row)
                out[row] = total if total == total else -math.inf

    return run_block if spec.is_vectorized else run_members


@functools.cache
def make_batch_tasks(spec: ModelSpec) -> Tasks:
    """Each task evaluates `size` rows of `thetas`, from row `first` on."""
    evaluate = _make_evaluator(spec)

    @Tasks
    @inline_allocating
    def evaluate_rows(
        task: int, first: int, size: int, state: Any, thetas: Floats, mode: int, out: Floats
    ) -> None:
        start = first + task * size
        evaluate(detach(state), thetas, start, min(start + size, len(thetas)), mode, out)

    return evaluate_rows


@allocating
def _validate_theta(state: Any, value: Any) -> Floats:
    theta = to_doubles(value)
    if theta.ndim != 1 or theta.size != state[0].shape[1]:
        raise ValueError("in compiled code, theta must be one θ: a value for each of the bounds")
    return theta.reshape(1, theta.size)


@functools.cache
def make_problem_call(choices: tuple[ModelSpec], call: Call) -> Callable[..., Any]:
    """The function behind a `Problem`'s method in a user's compiled code: see `PreparedType`."""
    if call.keys not in ((0,), ("theta",)) or call.options:
        raise TypeError(f"{call.method} takes one argument, theta")
    (spec,), sign = choices, -1 if call.method == "compute_cost" else 1
    model, count, evaluate = spec.model, spec.parameter_count, _make_evaluator(spec)
    mode = BOUNDED if call.method == "compute_log_likelihood" else WITH_PRIOR

    @allocating
    def compute_total(state: Any, arguments: Any) -> float:
        out = np.empty(1)
        evaluate(state, _validate_theta(state, arguments[0]), 0, 1, mode, out)
        return sign * out[0]

    call_model = _make_model_call(model, spec.returns_tuple)
    check_predictions = _make_sum((_check_prediction,) * len(spec.consumers))
    unwrap: Any = inline_allocating((lambda x: x) if spec.returns_tuple else lambda x: x[0])

    @inline_allocating
    def run_block_of_one(parameters: Floats, args: Any) -> Any:
        stacks = call_model(parameters.reshape(1, count), args)
        _check_member_counts(stacks, (1,))
        return _select_member(stacks, (0,))

    run_one = run_block_of_one if spec.is_vectorized else call_model

    @allocating
    def run_model(state: Any, arguments: Any) -> Any:
        theta = _validate_theta(state, arguments[0])
        predictions = run_one(_copy_prefix(theta, count), state[2])
        check_predictions(state[1], predictions, theta, 0)
        return unwrap(predictions)

    return run_model if call.method == "run_model" else compute_total
