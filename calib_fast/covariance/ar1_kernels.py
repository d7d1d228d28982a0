"""AR(1) in O(n): e_i = (z_i - a z_(i-k)) / √(1 - a²), with a = ρ^k and k rows since the last value.

Vectors run over all outputs together, as if every lag k were 1. A scalar loop then corrects the
irregular observations: the first of each output, where k is taken as 0, and those after a gap.
`KernelData.indices` has each output's count of regular ones, then (index, predecessor, k) for the
others, sorted so that neighbors share their coefficients.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from calib_fast._compiler.cpu import LANES, WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, load, mask_first, store
from calib_fast._compiler.vector import Vector, fma, is_number, reduce_sum, splat, sqrt, where
from calib_fast._kernels.formulas import Covariance, Parameter
from calib_fast._kernels.scoring.data import Field, Frame, KernelData
from calib_fast._types import Floats

_MAX_RHO = math.nextafter(1, 0)
RHO = Parameter("rho", -_MAX_RHO, _MAX_RHO, "strictly between -1 and 1", varies_by_output=True)


@inline
def _compute_gain(a: Vector) -> Vector:
    """The inverse of the innovation's standard deviation."""
    return 1.0 / sqrt((1.0 - a) * (1.0 + a))


@inline
def _differentiate_step(a: Any, gain: Any, previous: Any, z: Any, gradient: Any) -> Vector:
    """One observation's part of ∂ log L / ∂a, through e and through the log-Jacobian."""
    return gain * (gradient * ((z - a * previous) * gain * gain * a - previous) + a * gain)


@inline
def _load_step(rho: Field, index: int, count: int, like: Vector) -> Any:
    if len(rho.values):
        a = load(rho.values, index, count, like)
        return a, _compute_gain(a)
    return splat(rho.scalar, like), splat(_compute_gain(rho.scalar), like)


@inline
def _load_observed_mask(data: KernelData, index: int) -> Vector:
    count = len(data.observed) - index
    return mask_first(count, LANES) & is_number(load(data.observed, index, count, LANES))


class _Step(NamedTuple):
    """To an irregular observation, from its predecessor."""

    target: int
    source: int
    lag: int
    rho: float
    a: float
    gain: float
    log_gain: float


_NO_STEP = _Step(0, 0, -1, 0.0, 0.0, 0.0, 0.0)


@inline
def _read_step(data: KernelData, rho: Field, position: int, last: _Step) -> _Step:
    indices = data.indices
    target, source, lag = indices[position], indices[position + 1], indices[position + 2]
    value = item(rho.values, target) if len(rho.values) else rho.scalar
    if lag == last.lag and value == last.rho:
        return _Step(target, source, lag, value, last.a, last.gain, last.log_gain)
    if lag == 0:  # an invalid ρ stays NaN
        return _Step(target, source, lag, value, 0 * value, 1 + 0 * value, 0 * value)
    variance = -np.expm1(2 * lag * np.log(abs(value)))
    gain, log_gain = 1 / sqrt(variance), -0.5 * np.log(variance)
    return _Step(target, source, lag, value, value**lag, gain, log_gain)


@inline
def _unpack(frame: Frame) -> tuple[KernelData, Field, int, int]:
    return frame.data, frame.arguments[0].field, frame.data.n_outputs, len(frame.data.observed)


@inline
def _whiten(frame: Frame, z: Floats, e: Floats) -> float:
    (data, rho, m, size), step = _unpack(frame), _NO_STEP
    for index in range(m, size, WIDTH):
        a, gain = _load_step(rho, index, size - index, splat(0.0, WIDTH))
        innovation = fma(load(z, index - m, WIDTH, WIDTH), -a, load(z, index, WIDTH, WIDTH))
        store(e, index, WIDTH, innovation * gain)
    log_jacobian, log_gain = 0.0, np.log(_compute_gain(rho.scalar))
    for output in range(m):
        if data.indices[output]:
            own = np.log(_compute_gain(item(rho.values, output))) if len(rho.values) else log_gain
            log_jacobian += data.indices[output] * own
    for position in range(m, len(data.indices), 3):
        step = _read_step(data, rho, position, step)
        e[step.target] = (item(z, step.target) - step.a * item(z, step.source)) * step.gain
        log_jacobian += step.log_gain
    return log_jacobian


@inline
def _apply_adjoint(frame: Frame, z: Floats, gradient: Floats, out: Floats, sinks: Any) -> Any:
    (data, rho, m, size), step = _unpack(frame), _NO_STEP
    sink, totals = sinks[0].values, splat(0.0, LANES)
    for index in range(0, size, LANES):
        (a, gain), count = _load_step(rho, index, size - index, totals), size - index - m
        next_z, next_gradient = load(z, index + m, count, a), load(gradient, index + m, count, a)
        store(out, index, LANES, fma(next_gradient, -a, load(gradient, index, LANES, LANES)) * gain)
        partial = _differentiate_step(a, gain, load(z, index, LANES, LANES), next_z, next_gradient)
        is_pair = mask_first(count, LANES)
        if data.n_observations < size:
            is_pair = _load_observed_mask(data, index) & _load_observed_mask(data, index + m)
        partial = where(is_pair, partial, 0.0)
        totals = totals + partial
        if len(sink):
            store(sink, index, LANES, partial)
    total = reduce_sum(totals)
    for position in range(m, len(data.indices), 3):
        step = _read_step(data, rho, position, step)
        incoming, previous = item(gradient, step.target), item(z, step.source)
        out[step.target] += (step.gain - _compute_gain(step.rho)) * incoming
        out[step.source] -= step.a * step.gain * incoming
        own = _differentiate_step(step.a, step.gain, previous, item(z, step.target), incoming)
        own *= step.lag * step.rho ** max(step.lag - 1, 0)
        total += own
        if len(sink):
            sink[step.source] += own
    return (total,)


@inline
def _colorize(frame: Frame, e: Floats, z: Floats) -> None:
    (data, rho, m, size), step, coefficients = _unpack(frame), _NO_STEP, frame.workspace
    for index in range(0, size, LANES):  # a missing observation passes its predecessor on
        a, gain = _load_step(rho, index, size - index, splat(0.0, LANES))
        is_observed = _load_observed_mask(data, index)
        store(coefficients, index, LANES, where(is_observed, a, 1.0))
        store(z, index, LANES, where(is_observed, load(e, index, size - index, LANES) / gain, 0.0))
    for position in range(m, len(data.indices), 3):
        step = _read_step(data, rho, position, step)
        coefficients[step.target], z[step.target] = step.a, item(e, step.target) / step.gain
    for index in range(m, size):
        z[index] = fma(item(coefficients, index), item(z, index - m), item(z, index))


@inline
def _fill_precisions(frame: Frame, is_leave_one_out: bool, out: Floats) -> None:
    (data, rho, m, size), step = _unpack(frame), _NO_STEP
    for index in range(0, size, LANES):
        a, gain = _load_step(rho, index, size - index, splat(0.0, LANES))
        from_successor = (a * gain) ** 2 * (1.0 if is_leave_one_out else 0.0)
        store(out, index, LANES, where(_load_observed_mask(data, index + m), from_successor, 0.0))
    for index in range(m, size, LANES):
        _, gain = _load_step(rho, index, size - index, splat(0.0, LANES))
        own = where(_load_observed_mask(data, index - m), gain**2, 0.0)
        store(out, index, LANES, load(out, index, LANES, LANES) + own)
    for position in range(m, len(data.indices), 3):
        step = _read_step(data, rho, position, step)
        out[step.target] += step.gain**2
        out[step.source] += (step.a * step.gain) ** 2 * is_leave_one_out


AR1_KERNELS = Covariance((RHO,), _whiten, _apply_adjoint, _colorize, _fill_precisions, 1)
