"""A stack of models, read block by block from memory or from a file."""

import copy
import math
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from calib_fast._compiler.threads import read_ahead
from calib_fast._types import Ints, Reals
from calib_fast._validation.arrays import check_dtype, make_read_only, to_floats, validate_reals
from calib_fast._validation.containers import unwrap
from calib_fast._validation.files import FileArray
from calib_fast._validation.libraries import is_dask, is_masked
from calib_fast._validation.mapped import Mapping

_KERNEL_DTYPES = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.uint8))
"""Kernels convert these as they load them. Any other dtype is converted beforehand."""
_CONVERTED_VALUES = 2**18
"""Values converted at a time, so that the copy is still in the cache when it is read."""
_READ_VALUES, _MAX_READ_VALUES = 2**22, 2**24
"""Values read from a file at a time, and how far that may grow to take in whole chunks."""
_MAX_DECODINGS = 4
"""Decoding each chunk more often than this costs more than a temporary file does."""
_MAPPED_BYTES = 2**27
"""Of a large memory map at a time: enough rows for every thread."""


def get_kernel_dtype(dtype: Any) -> Any:
    """The dtype that kernels read for an array of `dtype`."""
    return np.dtype(np.uint8 if dtype == np.bool_ else dtype if dtype in _KERNEL_DTYPES else float)


def to_kernel_rows(block: Reals) -> Reals:
    """Flat, C-ordered rows that kernels can read; read-only, so that they compile once."""
    dtype = get_kernel_dtype(block.dtype)
    block = to_floats(block) if dtype == np.float64 else np.require(block, dtype, ["C", "A"])
    return make_read_only(block.reshape(len(block), math.prod(block.shape[1:])))


def validate_sliceable(value: Any, name: str) -> Any:
    """`value` itself if converting it whole could fill the memory, and otherwise an array."""
    if type(value := unwrap(value, name)) is np.ndarray:
        return validate_reals(value, name)
    if is_dask(value) and math.isnan(value.size):
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")
    is_lazy = isinstance(value, FileArray) or is_dask(value) or is_masked(value)
    if is_lazy and value.dtype.kind != "O" and len(value.shape) > 1:
        check_dtype(value.dtype, name)
        return value
    return validate_reals(value, name)


class FeatureBlock(NamedTuple):
    """A run of each model's values."""

    columns: slice
    """Its range in the flattened model."""
    key: tuple[Any, ...]
    """Its index in the model as it is stored."""


class Models:
    """An ``(L, ...)`` array-like, seen as L flat rows."""

    def __init__(self, source: Any, name: str, first_row: int = 0) -> None:
        self.source, self.name = source, name
        self.first_row = first_row
        """Where these models start in the user's ensemble."""
        self._offset = 0
        """Where they start in `source`."""
        self.count, self.shape = source.shape[0], tuple(source.shape[1:])
        self.size = math.prod(self.shape)
        self.is_decoded = not isinstance(source, np.ndarray)
        """Whether reading it means decoding a file."""
        self.mapping = Mapping.from_array(source)
        self._large_map = self.mapping if self.mapping and source.size > 8 * _READ_VALUES else None
        self.in_place: Reals | None = None
        """All the rows, if kernels can read them without a copy."""
        is_contiguous = type(source) is np.ndarray and source.flags.c_contiguous
        if is_contiguous and source.flags.aligned and source.dtype in _KERNEL_DTYPES:
            self.in_place = to_kernel_rows(source)

    @property
    def is_in_file(self) -> bool:
        """Whether reading it again may be slow."""
        return self.is_decoded or self._large_map is not None

    @property
    def is_thread_safe(self) -> bool:
        """Whether a thread other than the caller's may read it."""
        return not self.is_decoded or getattr(self.source, "is_thread_safe", False)

    @property
    def is_cheap_to_read(self) -> bool:
        """Whether a block takes at most a byte for each value."""
        is_bytes = self.source.dtype.char in "?B" and not is_masked(self.source)
        return self.in_place is not None or is_bytes

    def select_rows(self, start: int, stop: int) -> Self:
        """Some of these models, still unread."""
        if start == 0 and stop >= self.count:
            return self
        selected = copy.copy(self)
        selected._offset, selected.first_row = self._offset + start, self.first_row + start
        selected.count = min(stop, self.count) - start
        selected.in_place = None if self.in_place is None else self.in_place[start:stop]
        return selected

    def _get_chunk_length(self, axis: int) -> int:
        return self.source.chunk_shape[axis] if isinstance(self.source, FileArray) else 1

    def _align_step(self, axis: int, target: int, limit: int) -> int:
        """About `target` steps along an axis; whole chunks, or as near to one as `limit` allows."""
        chunk = self._get_chunk_length(axis)
        return max(target - target % chunk, chunk) if chunk <= limit else max(target, limit, 1)

    def read_features(self, feature_block: FeatureBlock | None) -> tuple[Reals, slice]:
        """C-ordered flat rows for kernels, and the columns of those that hold `feature_block`."""
        if self._large_map:
            self._large_map.release()
        if self.in_place is not None and not (feature_block and self._large_map):
            return self.in_place, feature_block.columns if feature_block else slice(0, self.size)
        rows = slice(self._offset, self._offset + self.count)
        key = rows, *(feature_block.key if feature_block else ())
        block = validate_reals(self.source[key], self.name)
        if feature_block and self._large_map:
            block = self._large_map.copy_rows(block)
        block = to_kernel_rows(block)
        return block, slice(0, block.shape[1])

    def read_rows(self, start: int = 0, stop: int = sys.maxsize) -> Reals:
        """C-ordered flat rows for kernels."""
        return self.select_rows(start, stop).read_features(None)[0]

    def take(self, indices: Ints) -> Reals:
        """Flat rows at ascending `indices`."""
        if not self.is_decoded or is_dask(self.source):
            return to_kernel_rows(validate_reals(self.source[self._offset + indices], self.name))
        step = self._align_step(0, 1, _MAX_READ_VALUES // self.size)  # so that a chunk is read once
        taken = np.empty((len(indices), self.size), get_kernel_dtype(self.source.dtype))
        for row_start in np.unique(indices - indices % step).tolist():
            span = slice(*np.searchsorted(indices, [row_start, row_start + step]))
            taken[span] = self.read_rows(row_start, row_start + step)[indices[span] - row_start]
        return make_read_only(taken)

    def overlaps(self, out: Reals) -> bool:
        written = Mapping.from_array(out)
        if self.mapping and written and self.mapping.overlaps(written):
            return True
        values = self.source.source if isinstance(self.source, FileArray) else self.source
        return isinstance(values, np.ndarray) and np.shares_memory(values, out)

    def iterate_blocks(self, max_values: int | None = None) -> Iterator[tuple[slice, Reals]]:
        """Whole rows, a block at a time."""
        if self._get_chunk_length(0) > _MAX_DECODINGS * max(_MAX_READ_VALUES // self.size, 1):
            return self._iterate_staged_blocks(max_values)
        if max_values is None and self.in_place is not None and not self._large_map:
            step = max(self.count, 1)
        elif max_values is None and self.in_place is not None:
            step = max(_MAPPED_BYTES // self.in_place[0].nbytes, 1)
        else:
            values = max_values or (_READ_VALUES if self.is_in_file else _CONVERTED_VALUES)
            limit = _MAX_READ_VALUES // self.size if self._get_chunk_length(0) > 1 else 1
            step = self._align_step(0, values // self.size, limit)

        def read(start: int) -> tuple[slice, Reals]:
            return slice(start, min(start + step, self.count)), self.read_rows(start, start + step)

        can_overlap = self.is_decoded and self.is_thread_safe
        return (read_ahead if can_overlap else map)(read, range(0, self.count, step))

    def _iterate_staged_blocks(self, max_values: int | None) -> Iterator[tuple[slice, Reals]]:
        """For chunks that span more rows than fit in memory: through a file that is in rows."""
        for row_start in range(0, self.count, height := self._get_chunk_length(0)):
            selected = self.select_rows(row_start, row_start + height)
            count = selected.count
            with tempfile.TemporaryFile() as file:
                for feature_block in self.iterate_feature_blocks(_READ_VALUES // count + 1, count):
                    block = selected.read_features(feature_block)[0]
                    for row, values in enumerate(block):
                        file.seek((row * self.size + feature_block.columns.start) * block.itemsize)
                        file.write(values.data)
                file.flush()
                staged = np.memmap(file, block.dtype, "r", shape=(count, self.size))
                for rows, block in Models(np.asarray(staged), self.name).iterate_blocks(max_values):
                    yield slice(row_start + rows.start, row_start + rows.stop), block

    def iterate_feature_blocks(self, width: int, n_rows: int) -> Iterator[FeatureBlock]:
        """Cut the models into runs of about `width` values, to be read `n_rows` at a time."""
        axis = next(a for a in range(len(self.shape)) if math.prod(self.shape[a + 1 :]) <= width)
        length, inner = self.shape[axis], math.prod(self.shape[axis + 1 :])
        limit = _MAX_READ_VALUES // (n_rows * inner) if self._get_chunk_length(axis + 1) > 1 else 1
        step = self._align_step(axis + 1, width // inner, limit)
        for position, outer in enumerate(np.ndindex(self.shape[:axis])):
            for start in range(0, length, step):
                stop = min(start + step, length)
                columns = slice(*((position * length + end) * inner for end in (start, stop)))
                yield FeatureBlock(columns, (*outer, slice(start, stop)))
