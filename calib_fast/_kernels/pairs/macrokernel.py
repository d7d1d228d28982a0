"""The macrokernel: a task reduces one square of pairs, then writes it and its mirror."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calib_fast._compiler.cpu import LANES, MR, SQUARE
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, load, mask_first, store, transpose
from calib_fast._compiler.tasks import Tasks
from calib_fast._compiler.tuples import make_state_operations
from calib_fast._compiler.vector import minimum, reduce_max, splat, where
from calib_fast._kernels.formulas import Reduction, Transform
from calib_fast._kernels.pairs.microkernel import BLOCK, make_microkernel
from calib_fast._kernels.pairs.pack import NR, Micropanels
from calib_fast._kernels.pairs.target import Target
from calib_fast._runtime.progress import ProgressCallback
from calib_fast._types import Floats

_TILE = 96
"""The largest edge of a tile: it and both sides' micropanels fit a core's L2 cache."""
_TILE_AREA = _TILE * _TILE
_MIN_TILE_COUNT = 128
"""Tiles shrink until there are this many, two for each of 64 threads."""
_SCAN_WIDTH = 2 * MR
_NS_PER_TERM, _NS_PER_PAIR = 0.35 / LANES, 1.5


class _Bounds(NamedTuple):
    """Of one tile."""

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int
    is_diagonal: bool


class Epilogue(NamedTuple):
    """How accumulators become results."""

    group_count: int = 1
    """The features are this many equal runs, each of which is finalized, and the results added."""
    resumes: bool = False
    """Of a single group: merge with the accumulators that the target already holds."""
    finalizes: bool = True
    """Of a single group: otherwise leave the accumulators, to be resumed."""
    finds_minimum: bool = False
    """Report the smallest result off the diagonal, while the results are in the cache."""


@functools.cache
def _make_epilogue(reduction: Reduction) -> tuple[Callable[..., None], Callable[..., None]]:
    finalize, merge = reduction.finalize, make_state_operations(reduction.accumulators).merge

    @inline
    def add_group(block: Floats, epilogue: Epilogue, group: int, tile: Floats, corner: int) -> None:
        for at in range(0, BLOCK, MR):
            values, offset = load(block, at, MR, MR), corner + at // NR * _TILE + at % NR
            if epilogue.group_count > 1:
                values = finalize(values)
            store(tile, offset, MR, values + load(tile, offset, MR, MR) if group else values)

    @inline
    def write_tile(tile: Floats, bounds: _Bounds, epilogue: Epilogue, target: Target) -> None:
        finalizes = epilogue.finalizes and epilogue.group_count == 1
        for i in range(bounds.row_start, bounds.row_stop):
            start = bounds.column_start
            if bounds.is_diagonal:
                start = i - i % MR if len(target.mirror) else i + 1
            row, line = target.rows[i], (i - bounds.row_start) * _TILE - bounds.column_start
            for j in range(start, bounds.column_stop, MR):
                count = bounds.column_stop - j
                values = load(tile, line + j, count, MR)
                if epilogue.resumes:
                    (values,) = merge((values,), (load(target.values, row + j, count, MR),))
                if finalizes:
                    values = finalize(values)
                store(tile, line + j, count, values)
                store(target.values, row + j, count, values)

    return add_group, write_tile


@inline
def _write_mirror(tile: Floats, bounds: _Bounds, target: Target) -> None:
    square = allocate_local(SQUARE)
    for j in range(bounds.column_start, bounds.column_stop, MR):
        row_stop = j if bounds.is_diagonal else bounds.row_stop
        for i in range(bounds.row_start, row_stop, MR):
            corner = (i - bounds.row_start) * _TILE + j - bounds.column_start
            for r in range(MR):
                store(square, r * MR, MR, load(tile, corner + r * _TILE, MR, MR))
            transpose(square, MR)
            for r in range(MR):
                if j + r < bounds.column_stop:
                    values = load(square, r * MR, MR, MR)
                    store(target.values, target.mirror[j + r] + i, row_stop - i, values)


@inline
def _find_minimum(tile: Floats, bounds: _Bounds) -> float:
    lowest, stop = splat(math.inf, _SCAN_WIDTH), bounds.column_stop
    for i in range(bounds.row_start, bounds.row_stop):
        line = (i - bounds.row_start) * _TILE - bounds.column_start
        for j in range(i + 1 if bounds.is_diagonal else bounds.column_start, stop, _SCAN_WIDTH):
            values = load(tile, line + j, stop - j, _SCAN_WIDTH)
            lowest = minimum(where(mask_first(stop - j, values), values, math.inf), lowest)
    return -reduce_max(-lowest)


@inline
def _locate_tile(task: int, edge: int, target: Target) -> _Bounds:
    row, column = divmod(task, -(-target.n_columns // edge))
    if target.triangular:
        column = int((math.sqrt(8 * task + 1) - 1) / 2)
        row = task - column * (column + 1) // 2
    row_stop = min((row + 1) * edge, len(target.rows))
    column_stop = min((column + 1) * edge, target.n_columns)
    is_diagonal = target.triangular and row == column
    return _Bounds(row * edge, row_stop, column * edge, column_stop, is_diagonal)


@functools.cache
def _make_macrokernel(reduction: Reduction, transform: Transform, is_triangle: bool) -> Tasks:
    run_microkernel = make_microkernel(reduction, transform)
    add_group, write_tile = _make_epilogue(reduction)

    @Tasks
    @inline
    def run_macrokernel(
        task: int,
        a: Floats,
        b: Floats,
        run: int,
        stride: int,
        edge: int,
        epilogue: Epilogue,
        target: Target,
        minima: Floats,
    ) -> None:
        bounds = _locate_tile(task, edge, target)
        tile, block = allocate_local(_TILE_AREA), allocate_local(BLOCK)
        for j in range(bounds.column_start, bounds.column_stop, NR):
            count = min(run, j + NR) if is_triangle else run
            row_stop = min(bounds.row_stop, j + NR) if target.triangular else bounds.row_stop
            for i in range(bounds.row_start, row_stop, MR):
                rows = (i - i % NR) * stride + i % NR
                corner = (i - bounds.row_start) * _TILE + j - bounds.column_start
                for group in range(epilogue.group_count):
                    skipped = group * run * NR
                    run_microkernel(a, rows + skipped, b, j * stride + skipped, count, block)
                    add_group(block, epilogue, group, tile, corner)
        write_tile(tile, bounds, epilogue, target)
        minima[task] = _find_minimum(tile, bounds) if epilogue.finds_minimum else 0
        if len(target.mirror):
            _write_mirror(tile, bounds, target)

    return run_macrokernel


def _count_tiles(target: Target, edge: int) -> int:
    down, across = math.ceil(len(target.rows) / edge), math.ceil(target.n_columns / edge)
    return down * (down + 1) // 2 if target.triangular else down * across


def reduce_pairs(
    reduction: Reduction,
    transform: Transform,
    first: Micropanels,
    second: Micropanels,
    epilogue: Epilogue,
    target: Target,
    progress_callback: ProgressCallback = None,
    is_triangle: bool = False,
) -> float:
    """Reduce the features of every pair of a row of `first` and a row of `second`.

    With `is_triangle`, row j of `second` is 0 beyond feature j. It returns a lower bound of the
    results off the diagonal, which is 0 unless `epilogue.finds_minimum` is set.
    """
    edge = _TILE
    while edge > _TILE // 4 and _count_tiles(target, edge) < _MIN_TILE_COUNT:
        edge //= 2
    n_tiles = _count_tiles(target, edge)
    n_pairs = len(target.rows) * target.n_columns / (2 if target.triangular else 1)
    nanoseconds = n_pairs * (first.depth * _NS_PER_TERM + epilogue.group_count * _NS_PER_PAIR)
    run, minima = first.depth // epilogue.group_count, np.empty(n_tiles)
    arguments = first.values, second.values, run, first.stride, edge, epilogue, target, minima
    kernel = _make_macrokernel(reduction, transform, is_triangle)
    kernel(n_tiles, nanoseconds, *arguments, progress_callback=progress_callback)
    return float(minima.min()) if epilogue.finds_minimum else 0.0
