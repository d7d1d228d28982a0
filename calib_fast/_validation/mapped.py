"""Arrays that are views of a file."""

import mmap
import os
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds

from calib_fast._types import Reals

_MAX_PAGE_SIZE, _MAPPED_BATCH_BYTES = 2**21, 2**26


class Mapping(NamedTuple):
    """A view, and the whole memory map that it is of."""

    view: Reals
    whole: Any

    @classmethod
    def from_array(cls, array: Any) -> Self | None:
        whole = array
        while isinstance(whole, np.ndarray) and not isinstance(whole.base, mmap.mmap):
            whole = whole.base
        return cls(array, whole) if isinstance(whole, np.memmap) else None

    def _get_file_range(self) -> range:
        origin = byte_bounds(self.whole)[0] - self.whole.offset
        return range(*(address - origin for address in byte_bounds(self.view)))

    def overlaps(self, other: Self) -> bool:
        """Whether two separate maps show some of the same bytes of one file."""
        files = self.whole.filename, other.whole.filename
        if self.whole is other.whole or not all(file and os.path.exists(file) for file in files):
            return False
        own, others = self._get_file_range(), other._get_file_range()
        return os.path.samefile(*files) and own.start < others.stop and others.start < own.stop

    def release(self) -> None:
        """Stop counting what was read as this process's memory. It stays in the page cache."""
        if self.whole.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):  # "c" would lose its edits
            self.whole.base.madvise(mmap.MADV_DONTNEED)

    def copy_rows(self, scattered: Reals) -> Reals:
        """A copy of rows that lie far apart, each of which may bring in a huge page."""
        copy = np.empty(scattered.shape, scattered.dtype)
        step = _MAPPED_BATCH_BYTES // min(max(abs(scattered.strides[0]), 1), _MAX_PAGE_SIZE)
        for row_start in range(0, len(copy), step):
            copy[row_start : row_start + step] = scattered[row_start : row_start + step]
            self.release()
        return copy
