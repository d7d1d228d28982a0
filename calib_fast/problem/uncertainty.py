"""The covariance of a fitted θ."""

from typing import Any

import numpy as np

from calib_fast._types import Bools, Floats, Ints
from calib_fast.problem import derivatives
from calib_fast.problem.differences import Differences
from calib_fast.problem.model import Model

_FIRST_STEP_FACTOR = 20
"""Times the gradient's own steps, since a difference of differences has more rounding."""
_SCHEDULES = (3e-3, 1e-3, 3e-3, 3e-4, 1e-4, 3e-5), (1e-2, 3e-2, 1e-2, 3e-2)
"""Each pass's step, in standard deviations: small for a curved valley, or large for rounding."""
_MIN_BOUND_DISTANCE, _TOLERANCE = 1e-3, 0.02
_MIN_EIGENVALUE, _MIN_SINGULAR_VALUE = 1e-10, 1e-9
"""Of matrices with unit columns. Below these, the differences are mostly rounding."""
_REMEDY = "that must be the best fit, of a smooth cost, and the data must determine every parameter"


def _check_bound_distances(is_near: Bools, names: list[str]) -> None:
    if is_near.any():
        raise ValueError(
            f"{names[is_near.argmax()]} is on its bound, or within {_MIN_BOUND_DISTANCE} standard "
            f"deviations of it, so the Hessian gives no covariance; widen the bounds, fix it with "
            f"low = high, or sample the posterior"
        )


def _find_principal_axes(
    hessian: Floats, compute_gradients: Any, distances: Floats, schedule: tuple[float, ...]
) -> Floats | None:
    """Rows along which the Hessian is the identity; None if it is not definite.

    Differences along the parameters lose as many digits as the Hessian's condition number has. So
    each pass steps along the principal axes of the last, until it finds nearly the identity.
    """
    axes = np.diag(abs(hessian.diagonal()) ** -0.5)
    hessian, is_refined = axes @ hessian @ axes, False
    for step in *schedule, None:
        if not np.isfinite(hessian).all():
            return None
        eigenvalues, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        axes = (vectors / np.sqrt(np.maximum(abs(eigenvalues), _MIN_EIGENVALUE))).T @ axes
        if is_refined and abs(eigenvalues - 1).max() < _TOLERANCE:
            return axes
        if step is not None:
            reach = (2 * max(schedule) * abs(axes) / distances).max(axis=1, keepdims=True)
            sizes = step / np.maximum(reach, 1)  # inside the bounds, and unlike the last pass's
            # Of fourth order, since a straight step leaves a curved valley.
            gradients = [compute_gradients(k * sizes * axes) for k in (-1, -0.5, 0.5, 1)]
            changes = np.tensordot([1, -8, 8, -1], gradients, 1)
            hessian, is_refined = changes / (6 * sizes) @ axes.T, True
    return None


def invert_hessian(model: Model, theta: Floats, free: Ints, names: list[str]) -> Floats:
    """Of the cost, in the `free` parameters, which have these `names`."""
    distances = np.minimum(theta - model.bounds[0], model.bounds[1] - theta)[free]
    _check_bound_distances(distances <= 0, names)
    _, gradient, steps = derivatives.compute_total_and_gradient(model, theta)
    if not np.isfinite(gradient).all():
        raise ValueError(f"the cost has no finite gradient at theta = {theta.tolist()}")

    def compute_gradients(thetas: Floats) -> Floats:
        return -np.array(
            [derivatives.compute_total_and_gradient(model, x)[1][free] for x in thetas]
        )

    differences = Differences(compute_gradients, -gradient[free], theta, model.bounds)
    hessian, _ = differences.differentiate(steps := _FIRST_STEP_FACTOR * steps, free)
    directions = np.eye(len(theta))[free]
    with np.errstate(all="ignore"):
        deviations = abs(hessian.diagonal()) ** -0.5  # given the others
        _check_bound_distances(
            distances < np.fmin(steps[free], _MIN_BOUND_DISTANCE * deviations), names
        )
        for schedule in _SCHEDULES:
            axes = _find_principal_axes(
                hessian, lambda x: compute_gradients(theta + x @ directions), distances, schedule
            )
            if axes is not None:
                break
    if axes is None or (deviations**2 < _MIN_EIGENVALUE * np.vecdot(axes.T, axes.T)).any():
        raise ValueError(
            f"the Hessian of the cost is not positive definite at theta = {theta.tolist()}, or "
            f"finite differences cannot resolve it; {_REMEDY}"
        )
    _check_bound_distances(distances < _MIN_BOUND_DISTANCE * np.linalg.norm(axes, axis=0), names)
    return axes.T @ axes


def invert_normal_matrix(model: Model, theta: Floats, free: Ints) -> Floats:
    """(JᵀJ)⁻¹ RSS / (n - d), in the `free` parameters."""
    derivatives.check_least_squares(model, "estimate_covariance without a likelihood")
    jacobian = derivatives.compute_jacobian(model, theta)[:, free]
    (residuals,) = derivatives.compute_residuals(model, model.run_one(theta))
    if not (np.isfinite(jacobian).all() and np.isfinite(residuals).all()):
        raise ValueError(f"the model has a failed run at or beside theta = {theta.tolist()}")
    count = model.datasets[0].score._count_weighted_observations()
    if count <= len(free):
        raise ValueError(
            f"{count} observations leave no residual variance for {len(free)} parameters"
        )
    norms = np.linalg.norm(jacobian, axis=0)
    _, singular_values, axes = np.linalg.svd(jacobian / np.where(norms, norms, 1), False)
    if singular_values[-1] < _MIN_SINGULAR_VALUE:
        raise ValueError(f"the Jacobian is singular at theta = {theta.tolist()}; {_REMEDY}")
    axes = axes / singular_values[:, None] / norms
    return axes.T @ axes * (residuals @ residuals / (count - len(free)))
