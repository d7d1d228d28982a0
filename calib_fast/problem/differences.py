"""Finite differences of second order, whose points stay inside the bounds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calib_fast._types import Floats, Ints

_RELATIVE_STEP = 6e-6
"""About the cube root of a double's rounding unit, which balances truncation against rounding."""
_MIN_RELATIVE_CHANGE, _STEP_FACTOR = 1e-9, 100
_MAX_NONLINEARITY = 1e-2


def _choose_points(theta: Floats, steps: Floats, bounds: Floats) -> Floats:
    """Two for each parameter: on both sides of θ, or else on the side of the farther bound."""
    below, above = theta - bounds[0], bounds[1] - theta
    distances, points = np.minimum(below, above), np.array([theta - steps, theta + steps])
    for k in np.flatnonzero((distances < steps) & (distances >= 0)):
        step = min(steps[k], max(below[k], above[k]) / 2) * (1 if above[k] >= below[k] else -1)
        points[:, k] = np.clip(theta[k] + np.array([step, 2 * step]), *bounds[:, k])
    return points


def _compute_norms(rows: Floats) -> Floats:
    return np.sqrt(np.vecdot(rows, rows))


class Differences(NamedTuple):
    """Of a function around one θ."""

    function: Callable[[Floats], Floats]
    """From a batch of θ to a new array, with a flat row of values for each."""
    center: Floats
    """Its value at θ."""
    theta: Floats
    bounds: Floats

    def differentiate(self, steps: Floats, indices: Ints) -> tuple[Floats, Floats]:
        """For each parameter at `indices`, a row of derivatives, which is 0 if it is fixed.

        Also its nonlinearity: the relative change of the slope over the step. The error of the
        derivatives is about its square, or about itself if it is noise.
        """
        theta, count = self.theta, len(indices)
        thetas = np.full((2, count, len(theta)), theta)
        points = _choose_points(theta, steps, self.bounds)[:, indices]
        thetas[:, np.arange(count), indices] = points
        changes = self.function(thetas.reshape(2 * count, -1)).reshape(2, count, -1)
        with np.errstate(all="ignore"):
            changes -= self.center
            a, b = points - theta[indices]
            # The slope at θ of the parabola through the three points, and that of its chords
            weights = np.array([[b / a / (b - a), a / b / (a - b)], [0.5 / a, -0.5 / b]])
            weights[..., (a == 0) | (a == b)] = 0
            slopes, bends = (weights.transpose(2, 0, 1) @ changes.swapaxes(0, 1)).swapaxes(0, 1)
            return slopes, _compute_norms(bends) / _compute_norms(slopes)

    def differentiate_model(self, count: int, rounding_unit: float) -> tuple[Floats, Floats]:
        """The derivatives in the first `count` parameters, and a step for every parameter.

        A step that is relative to θ suits a parameter of any scale. It is too small for one that
        happens to be near 0, and too large for one with a distant origin, such as a date.
        """
        theta, magnitudes = self.theta, np.abs(self.theta)
        coarseness = (rounding_unit / 2.0**-52) ** (1 / 3)
        relative_step = _RELATIVE_STEP * coarseness
        max_steps = relative_step * np.maximum(magnitudes, 1)
        steps = np.where(magnitudes > 1e-300, relative_step * magnitudes, max_steps)
        # The scale of a noise parameter near 0, such as ρ, is that of its distance to the bounds.
        distances = np.minimum(np.minimum(theta - self.bounds[0], self.bounds[1] - theta), 1)
        steps[count:] = np.maximum(steps, relative_step * distances)[count:]
        derivatives, nonlinearities = np.empty((count, len(self.center))), np.empty(count)
        min_change = _MIN_RELATIVE_CHANGE * coarseness**2 * _compute_norms(self.center)
        indices = np.arange(count)
        while len(indices):
            rows, nonlinearities[indices] = self.differentiate(steps, indices)
            derivatives[indices] = rows
            is_small = _compute_norms(rows) * steps[indices] <= min_change
            indices = indices[is_small & (steps < max_steps)[indices]]
            steps[indices] = np.minimum(_STEP_FACTOR * steps, max_steps)[indices]
        self._shrink_steps(steps, derivatives, nonlinearities)
        return derivatives, steps

    def _shrink_steps(self, steps: Floats, derivatives: Floats, nonlinearities: Floats) -> None:
        """In place, where a smaller step is more linear. With a noisy model it is less so."""
        trial_steps = steps
        for _ in range(2):
            if not len(indices := np.flatnonzero(nonlinearities > _MAX_NONLINEARITY)):
                return
            trial_steps, previous = trial_steps / _STEP_FACTOR, nonlinearities[indices]
            rows, trial = self.differentiate(trial_steps, indices)
            is_better = trial < previous * np.minimum(3 * previous, 0.5)
            better = indices[is_better]
            derivatives[better], nonlinearities[better] = rows[is_better], trial[is_better]
            steps[better] = trial_steps[better]
