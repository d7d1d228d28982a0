"""exp and log on vectors, to a few units in the last place. Numba's own are scalar."""

import math

from calib_fast._compiler.jit import inline
from calib_fast._compiler.vector import (
    Vector,
    fma,
    get_exponent_field,
    maximum,
    shift_into_exponent,
    where,
)

# log 2 in two parts, of which the first times any exponent is exact
_LOG2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LOG2_LOW = -4.2009150726810846e-11
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a rounded, biased exponent in the low bits
_EXP_UNDERFLOW = -708.0
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, 0, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
_LOG2_E, _SQRT2 = 1 / math.log(2), math.sqrt(2)


@inline
def _evaluate_polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    value = fma(x, coefficients[0], coefficients[1])
    for k in range(2, len(coefficients)):
        value = fma(value, x, coefficients[k])
    return value


@inline
def exp_minus(x: Vector, offset: float) -> Vector:
    """exp(x) - offset for x ≤ 0. With an offset of 1 it keeps the digits of a small x."""
    rounded = fma(x, _LOG2_E, _ROUNDER)
    exponent = rounded - _ROUNDER
    rest = fma(exponent, -_LOG2_LOW, fma(exponent, -_LOG2_HIGH, x))
    power = shift_into_exponent(rounded)
    value = fma(power, rest * _evaluate_polynomial(rest, _EXP_SERIES), power - offset)
    return where(x < _EXP_UNDERFLOW, 0.0 - offset, value)


@inline
def exp(x: Vector) -> Vector:
    decay = exp_minus(-abs(x), 0.0)
    return where(x < 0.0, decay, 1.0 / decay)


@inline
def log(x: Vector) -> Vector:
    """log x where 0 < x < ∞, and NaN elsewhere."""
    # Bring subnormal and huge numbers to where 2^-exponent is a normal number.
    is_small = x < 1.0
    y = x * where(is_small, 2.0**64, 2.0**-64)
    exponent = get_exponent_field(y * _SQRT2) - 1023.0
    mantissa = y * shift_into_exponent(_ROUNDER - exponent)  # between 1/√2 and √2
    exponent = exponent + where(is_small, -64.0, 64.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    value = fma(ratio, _evaluate_polynomial(ratio * ratio, _ATANH_SERIES), exponent * _LOG2_LOW)
    return where(x > 0.0, fma(exponent, _LOG2_HIGH, value), math.nan)


@inline
def log1p(x: Vector) -> Vector:
    """log(1 + x) for 0 ≤ x < ∞."""
    rounded = x + 1.0
    # What the sum lost, times 1 / rounded to first order
    return fma(x - (rounded - 1.0), maximum(2.0 - rounded, 0.0), log(rounded))
