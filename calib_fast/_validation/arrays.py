"""Turning array-likes into NumPy arrays, and checking the numbers in them."""

import decimal
import numbers
import operator
from typing import Any

import numpy as np

from calib_fast._runtime.memory import check_memory
from calib_fast._types import Bools, Floats, Reals
from calib_fast._validation.containers import (
    REAL_KINDS,
    has_only_plain_elements,
    is_sequence,
    unwrap,
)
from calib_fast._validation.files import FileArray
from calib_fast._validation.libraries import is_dask, is_instance, is_masked

_COPY_REMEDIES = "pass fewer members, or a C-contiguous float64 array"


def _fill_mask(array: Any, name: str) -> Reals:
    data = np.asarray(np.ma.getdata(array))
    if not np.ma.is_masked(array):
        return data
    check_memory(8 * data.size, f"a copy of {name} with NaN for its mask", _COPY_REMEDIES)
    values = data if data.dtype == object else validate_reals(data, name)
    return np.where(array.mask, np.nan, values)


def _load(value: Any, name: str) -> Any:
    """What `np.asarray` can convert without dropping a mask."""
    value = unwrap(value, name)
    if isinstance(value, FileArray) or is_dask(value):
        check_memory(value.size * value.dtype.itemsize, f"loading {name}", "pass fewer members")
        value = value.compute() if is_dask(value) else value[...]
    if is_masked(value):
        return _fill_mask(value, name)
    if is_sequence(value) and not has_only_plain_elements(value):
        return [_load(element, name) for element in value]
    return value


def _convert_object(element: Any, name: str) -> float:
    if isinstance(element, numbers.Real | decimal.Decimal | np.bool_):
        return float(element)
    if is_instance(element, "pandas.api.typing", "NAType"):
        return np.nan
    raise TypeError(f"{name} must hold real numbers, got {type(element).__name__} {element!r:.60}")


def check_dtype(dtype: Any, name: str) -> None:
    if dtype.kind not in REAL_KINDS:
        raise TypeError(f"{name} must hold real numbers, got dtype {dtype}")


def validate_reals(value: Any, name: str) -> Reals:
    """An array of any real dtype, without a copy if possible. What is masked becomes NaN."""
    if type(value) is not np.ndarray:
        value = _load(value, name)
        try:
            value = np.asarray(value)
        except ValueError as error:
            remedy = "; pad shorter outputs with NaN" if name == "observed" else ""
            raise ValueError(f"{name} has rows of different lengths{remedy}") from error
    if value.dtype.kind == "O":
        return np.array([_convert_object(item, name) for item in value.flat]).reshape(value.shape)
    check_dtype(value.dtype, name)
    return value


def to_floats(array: Reals, copy: bool | None = None) -> Floats:
    """C-ordered, aligned, native doubles."""
    if copy or array.dtype != np.float64 or not array.flags.c_contiguous:
        check_memory(8 * array.size, "a float64 copy of the input", _COPY_REMEDIES)
    if array.dtype.itemsize > 8:
        with np.errstate(over="ignore"):
            return array.astype(np.float64, order="C")
    return np.array(array, np.float64, order="C", copy=copy if array.flags.aligned else True)


def validate_floats(value: Any, name: str, copy: bool | None = None) -> Floats:
    return to_floats(validate_reals(value, name), copy)


def require(is_valid: Bools | np.bool_ | bool, values: Reals, name: str, rule: str) -> None:
    """Unless all `values` are valid, name the argument, its rule and the first invalid value."""
    if is_valid if isinstance(is_valid, bool) else is_valid.all():
        return
    index = tuple(np.argwhere(~np.atleast_1d(is_valid))[0].tolist())
    value = np.broadcast_to(values, np.atleast_1d(is_valid).shape)[index]
    location = f" at index {index[0] if len(index) == 1 else index}" if np.size(values) > 1 else ""
    raise ValueError(f"{name} must be {rule}, got {value}{location}")


def format_values(values: Reals, spec: str, most: int) -> str:
    """The first few values, for a message."""
    shown = [format(value, spec) for value in values[:most]] + ["..."] * (len(values) > most)
    return f"[{', '.join(shown)}]"


def validate_count(value: Any, name: str, lowest: int, highest: int | None = None) -> int:
    """An integer in a range."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r:.60}")
    count = operator.index(value)
    if count < lowest or (highest is not None and count > highest):
        rule = f"at least {lowest}" if highest is None else f"between {lowest} and {highest}"
        raise ValueError(f"{name} must be {rule}, got {count}")
    return count


def validate_number(value: Any, name: str) -> float:
    array = validate_floats(value, name)
    if array.ndim:
        raise ValueError(f"{name} must be one number, got shape {array.shape}")
    return float(array)


def make_read_only(array: Reals) -> Reals:
    array.flags.writeable = False
    return array
