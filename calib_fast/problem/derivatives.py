"""A problem's gradient, residuals and Jacobian, from the differences of its model."""

import math
from typing import Any, NamedTuple

import numpy as np

from calib_fast._types import Floats, Reals
from calib_fast.problem.datasets import Dataset
from calib_fast.problem.differences import Differences
from calib_fast.problem.model import Model

_MAX_RESIDUAL_STEP = 1e-4
"""In standard deviations. Over more, a heavy-tailed family's residuals are not linear."""


class Linearization(NamedTuple):
    predictions: list[Floats]
    """A stack of one for each data set."""
    derivatives: Floats
    """A flat row for each of the model's parameters."""
    steps: Floats


def flatten_all(model: Model, stacks: list[Reals]) -> Floats:
    """The non-missing observations of all data sets, end to end."""
    parts = [d.flatten(stack) for d, stack in zip(model.datasets, stacks, strict=True)]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _linearize_model(model: Model, theta: Floats) -> Linearization:
    stacks = model.run_one(theta)
    is_single = any(stack.dtype == np.float32 for stack in stacks)
    predictions = [np.array(stack, float) for stack in stacks]
    center, count = flatten_all(model, predictions)[0], model.parameter_count

    def run_flat(thetas: Floats) -> Floats:
        return flatten_all(model, model.run_batch(thetas))

    differences = Differences(run_flat, center, theta, model.bounds)
    rounding_unit = 2.0**-23 if is_single else 2.0**-52
    return Linearization(predictions, *differences.differentiate_model(count, rounding_unit))


def compute_total_and_gradient(model: Model, theta: Floats) -> tuple[float, Floats, Floats]:
    """With the finite differences' steps; -inf and NaN outside the bounds or for a failed run."""
    failure = -math.inf, np.full(len(theta), math.nan), np.full(len(theta), math.nan)
    if not model.is_inside_bounds(theta) or (prior := model.compute_prior(theta)) == -math.inf:
        return failure
    predictions, derivatives, steps = _linearize_model(model, theta)
    gradient, indices = np.zeros(len(theta)), np.arange(len(theta))

    def differentiate_scalar(function: Any, value: float) -> Floats:
        differences = Differences(function, np.array([value]), theta, model.bounds)
        return differences.differentiate(steps, indices)[0][:, 0]

    if not all(dataset.has_gradient for dataset in model.datasets):
        total = model.compute_total(theta, True)
        gradient = differentiate_scalar(lambda thetas: model.compute_totals(thetas, True), total)
        return failure if total == -math.inf else (total, gradient, steps)
    terms, in_predictions = 0.0, []
    for dataset, stack in zip(model.datasets, predictions, strict=True):
        value, gradients = dataset.call_with_noise(
            dataset.score.compute_value_and_gradient, stack[0], theta
        )
        terms += dataset.sign * (value - dataset.ideal)
        in_predictions.append(dataset.sign * gradients.predicted[None])
        for name, span in dataset.spans.items():
            gradient[span] = dataset.sign * getattr(gradients, name)
    if terms == -math.inf:
        return failure
    with np.errstate(all="ignore"):
        gradient[: model.parameter_count] = derivatives @ flatten_all(model, in_predictions)[0]
    if model.log_prior:
        gradient += differentiate_scalar(
            lambda xs: np.array([*map(model.compute_prior, xs)]), prior
        )
    return prior + terms, gradient, steps


def check_least_squares(model: Model, method: str) -> None:
    reasons = [dataset.score._explain_no_least_squares() for dataset in model.datasets]
    if any(dataset.spans for dataset in model.datasets):
        reasons.append("there are noise_bounds")
    if model.log_prior is not None:
        reasons.append("there is a log_prior")
    if reason := next(filter(None, reasons), ""):
        raise ValueError(
            f"{method} needs a cost that is a smooth sum of squares, but {reason}; minimize "
            f"compute_cost instead"
        )


def compute_residuals(model: Model, stacks: list[Reals]) -> Floats:
    """A flat row for each member."""
    pairs = zip(model.datasets, stacks, strict=True)
    return flatten_all(model, [d.score._compute_least_squares_residuals(s) for d, s in pairs])


def compute_jacobian(model: Model, theta: Floats) -> Floats:
    predictions, derivatives, steps = _linearize_model(model, theta)
    blocks, start = [], 0
    for dataset, center in zip(model.datasets, predictions, strict=True):
        directions = derivatives[:, start : start + dataset.observations.count]
        start += dataset.observations.count
        blocks.append(_differentiate_residuals(dataset, center, directions, steps[:, None]))
    return np.concatenate(blocks, axis=1).T


@np.errstate(all="ignore")
def _differentiate_residuals(
    dataset: Dataset, center: Floats, directions: Floats, steps: Floats
) -> Floats:
    """Along each row of `directions`, from the prediction `center`."""
    compute = dataset.score._compute_least_squares_residuals

    def compute_changes(steps: Floats) -> Floats:
        offsets = dataset.unflatten(steps * directions)
        changes = compute(center + offsets)
        changes -= compute(center - offsets)
        return dataset.flatten(changes)

    changes = compute_changes(steps)
    if dataset.is_likelihood and not dataset.score._family.is_gaussian:
        steps = steps / np.maximum(abs(changes).max(axis=1, keepdims=True) / _MAX_RESIDUAL_STEP, 1)
        changes = compute_changes(steps)
    return changes * (0.5 / steps)
