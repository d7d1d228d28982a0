"""The square, rectangular or condensed array that distances between models go into."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from calib_fast._kernels.pairs.target import Target, compute_row_offsets
from calib_fast._kernels.scoring.data import NO_INTS
from calib_fast._runtime.memory import allocate
from calib_fast._runtime.progress import ProgressCallback, scale_progress
from calib_fast._types import Floats, Shape
from calib_fast._validation.models import Models

_REMEDIES = "out= with a memory map, a Dask array, or landmark_mds"


class InvalidOutError(ValueError, TypeError):
    """An `out` that cannot take the result."""


def _check_out(out: Any, shape: Shape, inputs: list[Models]) -> None:
    if not isinstance(out, np.ndarray) or hasattr(out, "mask"):
        actual = type(out).__name__
        raise InvalidOutError(f"out must be a NumPy array or a memory map, got {actual}")
    if out.shape != shape:
        raise InvalidOutError(f"out has shape {out.shape}, expected {shape}")
    if out.dtype != np.float64:
        raise InvalidOutError(f"out has dtype {out.dtype}, expected float64")
    if not (out.flags.c_contiguous and out.flags.writeable and out.flags.aligned):
        raise InvalidOutError("out must be writeable, aligned and C-contiguous")
    for models in inputs:
        if models.overlaps(out):
            raise InvalidOutError(f"out overlaps {models.name}, which it would overwrite")


class Block(NamedTuple):
    """One block of a `Result`, and the unread models of its rows and of its columns."""

    first: Models
    second: Models
    rows: slice
    columns: slice
    target: Target
    progress: ProgressCallback


class Result:
    """The distances within one ensemble, or between two."""

    def __init__(
        self, ensembles: list[Models], condensed: bool, out: Any, progress: ProgressCallback
    ) -> None:
        self.ensembles, self.first, self.second = ensembles, ensembles[0], ensembles[-1]
        self.is_symmetric, self.is_condensed = len(ensembles) == 1, condensed
        self.is_mirrored, self._progress = self.is_symmetric and not condensed, progress
        n_rows, n_columns = self.first.count, self.second.count
        shape = (math.comb(n_rows, 2),) if condensed else (n_rows, n_columns)
        if out is None:
            halved = "condensed=True (half the size), " * self.is_mirrored
            out = allocate(shape, "the distances", f"use {halved}{_REMEDIES}")
        else:
            _check_out(out, shape, ensembles)
        self.array: Floats = out
        self.values: Floats = np.asarray(out).reshape(-1)
        self.offsets = compute_row_offsets(n_rows, n_columns, condensed)

    def iterate_blocks(self, size: int) -> Iterator[Block]:
        """Of at most `size` rows and columns; of a symmetric result, only the upper blocks."""
        for row in range(0, self.first.count, size):
            for column in range(row if self.is_symmetric else 0, self.second.count, size):
                yield self.make_block(row, column, size)

    def make_block(self, row: int, column: int, size: int) -> Block:
        a = self.first.select_rows(row, row + size)
        b = self.second.select_rows(column, column + size)
        rows, columns = slice(row, row + a.count), slice(column, column + b.count)
        mirror = self.offsets[columns] + row if self.is_mirrored else NO_INTS
        is_diagonal = self.is_symmetric and row == column
        target = Target(self.values, self.offsets[rows] + column, mirror, b.count, is_diagonal)
        area = a.count * b.count * (2 if self.is_symmetric and not is_diagonal else 1)
        progress = scale_progress(self._progress, area / (self.first.count * self.second.count))
        return Block(a, b, rows, columns, target, progress)

    def write(self, block: Block, distances: Floats) -> None:
        """Copy `distances` into `block`. On the diagonal they must be symmetric."""
        rows, columns = block.rows, block.columns
        if self.is_condensed:
            for i, line in enumerate(distances, rows.start):
                start, offset = max(columns.start, i + 1), self.offsets[i]
                self.values[offset + start : offset + columns.stop] = line[start - columns.start :]
            return
        self.array[rows, columns] = distances
        if self.is_symmetric and rows != columns:
            self.array[columns, rows] = distances.T
