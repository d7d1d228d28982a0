"""Bounds in any form, as a name and an interval for each parameter."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from calib_fast._types import Floats
from calib_fast._validation.arrays import validate_floats
from calib_fast._validation.libraries import is_instance


class Interval(NamedTuple):
    name: str
    low: float
    high: float


def validate_pairs(value: Any, name: str) -> Floats:
    """Of shape (..., 2). As in SciPy, None is no bound."""
    objects = np.array(value, object)
    if objects.shape[-1:] != (2,) or any(np.ndim(item) for item in objects.flat):
        raise ValueError(f"{name} must hold pairs (low, high), got {value!r:.60}")
    is_none = np.vectorize(lambda item: item is None, [bool])(objects)
    pairs = validate_floats(np.where(is_none, [-math.inf, math.inf], objects), name)
    low, high = pairs.T
    if not np.all((low <= high) & (low < math.inf) & (high > -math.inf)):
        raise ValueError(
            f"{name} must have low ≤ high and a finite value between, got {value!r:.60}"
        )
    return pairs


def list_entries(bounds: Any, name: str) -> list[tuple[str | None, Any]]:
    """The key, or else None, and the value of each entry of a dict or a sequence."""
    if is_instance(bounds, "scipy.optimize", "Bounds"):
        bounds = np.column_stack([bounds.lb, bounds.ub])
    if isinstance(bounds, Mapping) or is_instance(bounds, "pandas", "Series"):
        return [(str(key), value) for key, value in bounds.items()]
    if not isinstance(bounds, list | tuple | np.ndarray):
        raise TypeError(f"{name} must be a dict or a list of (low, high), got {bounds!r:.60}")
    return [(None, value) for value in bounds]


def validate_bounds(bounds: Any) -> list[Interval]:
    intervals = []
    for index, (key, value) in enumerate(list_entries(bounds, "bounds")):
        label = f"bounds[{index if key is None else key!r}]"
        if (pair := validate_pairs(value, label)).ndim > 1:
            raise ValueError(f"{label} must be one pair (low, high), got shape {pair.shape}")
        intervals.append(Interval(f"theta_{index}" if key is None else key, *pair.tolist()))
    return intervals
