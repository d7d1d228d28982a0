"""Astropy's and Pint's physical units, in a form that compares across both and pickles plainly."""

import math
from typing import Any, NamedTuple

from calib_fast._validation.libraries import is_instance


class Unit(NamedTuple):
    name: str
    scale: float
    """The size of a difference of 1, in base units."""
    exponents: dict[str, float]
    """Of each base unit, by its symbol."""
    origin: Any = 0.0
    """What 0 stands for, which tells °C from K; None if only the unit of a difference is known."""


_DIMENSIONLESS = Unit("", 1.0, {})


def _convert_pint_unit(quantity: Any) -> Unit:
    zero, one = (type(quantity)(value, quantity.units) for value in (0.0, 1.0))
    step = (one - zero).to_base_units()
    exponents = {f"{type(quantity)(1, name).units:~C}": power for name, power in step.unit_items()}
    return Unit(str(quantity.units), step.magnitude, exponents, zero.to_base_units().magnitude)


def _convert_astropy_unit(unit: Any) -> Unit:
    is_logarithmic = hasattr(unit, "function_unit")
    step = (unit.function_unit if is_logarithmic else unit).decompose()
    exponents = dict(zip(map(str, step.bases), map(float, step.powers), strict=True))
    origin = str(unit.physical_unit) if is_logarithmic else 0.0
    return Unit(str(unit) or "dimensionless", float(step.scale), exponents, origin)


def get_unit(value: Any) -> Unit | None:
    if is_instance(value, "pint", "Quantity"):
        return _convert_pint_unit(value)
    unit = getattr(value, "unit", None)
    is_astropy = is_instance(unit, "astropy.units", "UnitBase", "FunctionUnitBase")
    if is_astropy and not is_instance(unit, "astropy.units", "UnrecognizedUnit"):
        return _convert_astropy_unit(unit)
    return None


def merge_units(
    expected: Unit | None, actual: Unit | None, name: str, power: int | None
) -> Unit | None:
    """Check the unit of argument `name`, and return what is then known of the observations' unit.

    `power` is None for values like the observations. Otherwise the argument is a difference of them
    to that power: 1 for σ, 2 for a covariance, 0 for a ratio. Weights (-2) may also be of another
    dimension altogether, such as cell volumes.
    """
    reference = _DIMENSIONLESS if power == 0 else expected
    if actual is None:
        return expected
    if reference is None:
        if power is None or power < 0:
            return None if power else actual
        exponents = {base: exponent / power for base, exponent in actual.exponents.items()}
        name = actual.name if power == 1 else f"({actual.name})^(1/{power})"
        return Unit(name, actual.scale ** (1 / power), exponents, origin=None)
    exponent = 1 if power is None else power
    if actual.exponents == {base: p * exponent for base, p in reference.exponents.items()}:
        origins = reference.origin, actual.origin
        has_same_origin = power is not None or None in origins or origins[0] == origins[1]
        if has_same_origin and math.isclose(actual.scale, reference.scale**exponent):
            return expected
    elif exponent < 0:
        return expected
    names = {0: "no unit", 1: repr(reference.name)}
    expected_name = names.get(exponent, f"{reference.name!r} to the power {exponent}")
    raise ValueError(
        f"{name} has the unit {actual.name!r}, expected {expected_name}; convert it with to()"
    )
