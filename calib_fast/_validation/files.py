"""Arrays in HDF5, netCDF and Zarr files, behind one interface."""

import base64
import contextlib
import math
from typing import Any, NamedTuple, Self

import numpy as np

from calib_fast._types import Reals, Shape
from calib_fast._validation.libraries import is_instance


def _parse_fill_values(value: Any) -> Reals:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return np.array([float(value)])
        with contextlib.suppress(ValueError):  # xarray's encoding of a float in Zarr 3
            return np.frombuffer(base64.b64decode(value, validate=True), "<f8")
    array = np.ravel(value)
    return array if array.dtype.kind in "iuf" else np.empty(0)


class Encoding(NamedTuple):
    """How an array's attributes say that it is masked and packed, by the CF conventions."""

    fill_values: list[Any]
    scale: float
    offset: float

    @classmethod
    def from_attributes(cls, source: Any) -> Self | None:
        """None if the values are to be read as they are."""
        attributes = getattr(source, "attrs", {})
        declared = [attributes.get(key) for key in ("_FillValue", "missing_value")]
        if "_ARRAY_DIMENSIONS" in attributes:  # where xarray keeps `_FillValue` in Zarr 2
            declared.append(getattr(source, "fill_value", None))
        fill_values = [v for item in declared for v in _parse_fill_values(item) if v == v]
        scale = np.asarray(attributes.get("scale_factor", 1), float).item()
        offset = np.asarray(attributes.get("add_offset", 0), float).item()
        return cls(fill_values, scale, offset) if fill_values or (scale, offset) != (1, 0) else None

    @property
    def is_packed(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def decode(self, array: Any) -> Any:
        """A NumPy or Dask `array`, unpacked, with NaN in place of the fill values."""
        # An attribute may be a double, and the value in the data its float32 rounding.
        fill_values = np.array(self.fill_values, array.dtype if array.dtype.kind == "f" else None)
        values = array.astype(float) * self.scale + self.offset if self.is_packed else array
        return np.where(np.isin(array, fill_values), np.nan, values)


def is_file_array(value: Any) -> bool:
    has_chunks = hasattr(type(value), "read_chunk_sizes") or hasattr(value, "chunks")
    is_numpy_like = isinstance(getattr(value, "dtype", None), np.dtype)
    return is_numpy_like and (has_chunks or is_instance(value, "netCDF4", "Variable"))


def _get_chunk_shape(source: Any) -> Shape:
    if isinstance(source, np.ndarray):
        chunks = None
    elif is_instance(source, "xarray", "Variable"):
        chunks = [source.encoding.get("preferred_chunks", {}).get(name, 1) for name in source.dims]
    elif is_instance(source, "netCDF4", "Variable"):
        chunks = source.chunking()
    else:  # Zarr's `chunks` raises if their lengths are unequal
        chunks = getattr(source, "read_chunk_sizes", None) or source.chunks
    if not isinstance(chunks, list | tuple):  # contiguous
        return (1,) * len(source.shape)
    return tuple(int(np.max(lengths, initial=1)) for lengths in chunks)


class FileArray:
    """An array that is read by slicing. A slice is a NumPy array with NaN where it is masked."""

    def __init__(self, source: Any, encoding: Encoding | None) -> None:
        self.source, self._encoding = source, encoding
        self.shape: Shape = tuple(source.shape)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.chunk_shape = _get_chunk_shape(source)
        self.is_thread_safe = is_instance(source, "zarr", "Array")
        """Whether another thread may read it. h5py deadlocks if the caller holds its lock."""
        is_netcdf = is_instance(source, "netCDF4", "Variable")  # which decodes by itself
        is_packed = encoding is not None and encoding.is_packed
        is_packed |= is_netcdf and not {"scale_factor", "add_offset"}.isdisjoint(source.ncattrs())
        is_widened = is_packed or ((encoding or is_netcdf) and source.dtype.kind in "biu")
        self.dtype = np.dtype(float) if is_widened else source.dtype

    def __getitem__(self, key: Any) -> Reals:
        block = self.source[key]
        if np.ma.is_masked(block):
            block = block.astype(self.dtype).filled(np.nan)
        block = np.asarray(block)
        return np.asarray(self._encoding.decode(block) if self._encoding else block, self.dtype)
