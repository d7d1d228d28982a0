"""Taking the values, with their mask, out of any library's container."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calib_fast._types import Reals
from calib_fast._validation.files import Encoding, FileArray, is_file_array
from calib_fast._validation.libraries import is_dask, is_instance, is_pandas, to_narwhals

REAL_KINDS = "biuf"
_MAX_OBJECT_COUNT = 5000
"""Up to this size, converting a DataFrame's objects takes less time than inspecting its dtypes."""
_PLAIN_TYPES = {float, int, bool, np.ndarray, np.float64, np.float32, np.int64}


def is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | range | memoryview)


def has_only_plain_elements(sequence: Sequence[Any]) -> bool:
    """Whether nested lists hold only numbers and arrays that can have no mask and no labels."""
    element_types = set(map(type, sequence)) - _PLAIN_TYPES
    if not element_types or not element_types <= {list, tuple}:
        return not element_types
    return all(has_only_plain_elements(row) for row in sequence if type(row) in (list, tuple))


def _unwrap_pandas(table: Any) -> Reals:
    if table.ndim == 2 and table.size > _MAX_OBJECT_COUNT:  # nullable columns would become objects
        dtypes = set(table.dtypes)
        is_uniform = len(dtypes) == 1 and all(isinstance(dtype, np.dtype) for dtype in dtypes)
        if not is_uniform and all(dtype.kind in REAL_KINDS for dtype in dtypes):
            return table.to_numpy(np.float64, na_value=np.nan)
    return table.to_numpy()


def _unwrap_frame(frame: Any, name: str) -> Reals:
    import narwhals

    for column, dtype in frame.schema.items():  # `to_numpy` would cast dates to numbers
        if not (dtype.is_numeric() or dtype == narwhals.Boolean or frame[column].is_null().all()):
            raise TypeError(f"{name} must hold real numbers, got column {column!r} of type {dtype}")
    if not all(dtype.is_float() for dtype in frame.schema.values()):
        frame = frame.select(narwhals.all().cast(narwhals.Float64))  # so that null becomes NaN
    return frame.to_numpy()


def get_xarray_data(value: Any) -> Any:
    """The array inside a DataArray or a Variable; None if that would read a file."""
    variable = getattr(value, "variable", value)
    # xarray has no public way to tell without reading.
    is_lazy = type(variable._data).__module__.startswith("xarray.") and not variable._in_memory
    return None if is_lazy else variable.data


def _unwrap_xarray(value: Any, name: str) -> Any:
    encoding, data = Encoding.from_attributes(value), get_xarray_data(value)
    if data is None:
        return FileArray(getattr(value, "variable", value), encoding)
    data = unwrap(data, name)
    if encoding is None:
        return data
    return encoding.decode(data) if is_dask(data) else FileArray(np.asanyarray(data), encoding)


def unwrap(value: Any, name: str) -> Any:
    """A NumPy, masked, Dask or file array with the values of `value`, unread; or else `value`."""
    if type(value) in _PLAIN_TYPES or isinstance(value, FileArray) or is_dask(value):
        return value
    if is_pandas(value):
        return _unwrap_pandas(value)
    if is_instance(value, "xarray", "DataArray", "Variable"):
        return _unwrap_xarray(value, name)
    if is_instance(value, "pint", "Quantity"):
        return unwrap(value.magnitude, name)
    if is_instance(value, "astropy.utils.masked", "Masked"):
        return np.ma.array(np.asarray(value.unmasked), mask=value.mask)
    if is_instance(value, "astropy.nddata", "NDData"):
        return value.data if value.mask is None else np.ma.array(value.data, mask=value.mask)
    if is_instance(value, "skbio", "DistanceMatrix"):
        return value.data
    if (table := to_narwhals(value)) is not None:
        if len(table.shape) == 2:
            return _unwrap_frame(table, name)
        return _unwrap_frame(table.to_frame(), name)[:, 0]
    return FileArray(value, Encoding.from_attributes(value)) if is_file_array(value) else value
