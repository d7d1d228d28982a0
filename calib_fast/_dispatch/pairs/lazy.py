"""All pairs as a Dask array, whose tasks run the usual block loop on one core each."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from calib_fast._compiler.threads import run_serially
from calib_fast._dispatch.metric import AnyMetric, BoundMetric
from calib_fast._dispatch.pairs.compute import compute_pairs
from calib_fast._dispatch.pairs.failures import FailedRunsError, make_failed_runs_error
from calib_fast._types import Bools, Floats
from calib_fast._validation.libraries import is_dask
from calib_fast._validation.models import Models

_MIN_ROWS, _MAX_ROWS = 128, 2048
"""In a block of the result. With fewer, a task is mostly overhead; with more, it is over 32 MB."""
_MAX_ROW_BLOCKS = 24
"""The graph grows as the square of the row blocks, and these already make 300 tasks."""
_CHUNK_VALUES, _STREAMING_THRESHOLD = 2**24, 8


class _RowBlock(NamedTuple):
    """Some members, as delayed chunks: one for each part of their values."""

    chunks: Any
    rows: range
    name: str


@dataclasses.dataclass
class _ActivePart:
    """The metric of one part, without the cells that the ensemble's first member lacks."""

    metric: Any
    """None if no cell is left."""
    is_inactive: Bools | None


def _exclude_inactive_cells(metric: Any, chunk: Any) -> _ActivePart:
    """A task sees only its own chunks, so it assumes that these cells are inactive, and checks."""
    is_observed = metric.observations.observed_mask.ravel()
    is_nan = np.isnan(Models(chunk, "ensemble").read_rows(0, 1)[0]) & is_observed
    is_inactive = is_nan if is_nan.any() else None
    has_cells = (is_observed & ~is_nan).any()
    return _ActivePart(metric.exclude_cells(is_inactive) if has_cells else None, is_inactive)


def _require_active_cells(distances: Floats, has_cells: bool) -> Floats:
    if not has_cells:
        raise make_failed_runs_error("ensemble", np.zeros(1, int))
    return distances


def _run_on_worker(part: _ActivePart, *sides: tuple[Any, str, int]) -> Floats:
    """`sides` holds the arguments of one `Models`, for a block on the diagonal, or of two."""
    ensembles: list[Any] = [Models(*side) for side in sides]
    blocks = (block for models in ensembles for _, block in models.iterate_blocks())
    with run_serially():  # the worker's threads already fill its cores
        try:
            cells = part.is_inactive
            if cells is not None and not all(np.isnan(block[:, cells]).all() for block in blocks):
                raise make_failed_runs_error("ensemble", np.zeros(1, int))
            if part.metric is None:
                return np.zeros((ensembles[0].count, ensembles[-1].count))
            return compute_pairs(part.metric, *ensembles)
        except FailedRunsError as error:
            raise FailedRunsError(f"{error}, and look for more in the other chunks") from None


def _take_upper_triangle(rows: Floats, first_row: int) -> Floats:
    return rows[np.arange(rows.shape[1]) > np.arange(first_row, first_row + len(rows))[:, None]]


def _align_to_chunks(ensemble: Any, axis: int, target: int) -> int:
    """About `target`, in whole chunks of the user's where those are shorter."""
    chunk = max(*ensemble.chunks[axis], 1) if is_dask(ensemble) else 1
    return max(target - target % chunk if chunk <= target else target, 1)


def _iterate_row_ranges(array: Any) -> Iterator[range]:
    """The rows of each chunk of a Dask `array`."""
    edges = itertools.accumulate(array.chunks[0], initial=0)
    return itertools.starmap(range, itertools.pairwise(edges))


def _split_rows(ensemble: Any, name: str, max_rows: int, width: int) -> list[_RowBlock]:
    rows = max_rows
    # With many parts to schedule, tall row blocks let each part be dropped as soon as it is used.
    if is_dask(ensemble) and ensemble.shape[1] < _STREAMING_THRESHOLD * width:
        rows = min(max(*ensemble.chunks[0], _MIN_ROWS, len(ensemble) // _MAX_ROW_BLOCKS), max_rows)
    chunks = _align_to_chunks(ensemble, 0, rows), width, *ensemble.shape[2:]
    if is_dask(ensemble):
        array = ensemble.rechunk(chunks)
    else:
        needs_lock = not Models(ensemble, name).is_thread_safe
        array = da.from_array(ensemble, chunks, name=False, asarray=False, lock=needs_lock)
    row_blocks = zip(array.to_delayed(), _iterate_row_ranges(array), strict=True)
    return [_RowBlock(parts.ravel(), span, name) for parts, span in row_blocks]


def _join_parts(parts: list[Any], join: Any) -> Any:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return dask.delayed(join)(_join_parts(parts[:half], join), _join_parts(parts[half:], join))


def _condense(square: Any) -> Any:
    segments = []
    for span in _iterate_row_ranges(square):
        upper = square[span.start : span.stop, span.start :].rechunk({0: "auto", 1: -1})
        for chunk, rows in zip(upper.to_delayed().ravel(), _iterate_row_ranges(upper), strict=True):
            length = len(rows) * (upper.shape[1] - 1) - sum(rows)
            segment = dask.delayed(_take_upper_triangle)(chunk, rows.start)
            segments.append(da.from_delayed(segment, (length,), float))
    return da.concatenate(segments)


def compute_lazy_pairs(metric: AnyMetric, ensemble: Any, other: Any, condensed: bool) -> Any:
    """Each symmetric pair of blocks is one computation. Long models are compared in parts."""
    length, size = ensemble.shape[1], metric.observations.values.size
    shape = ensemble.shape[0], (ensemble if other is None else other).shape[0]
    if 0 in shape:
        return da.empty((0,) if condensed else shape)
    parts: list[AnyMetric]
    if isinstance(metric, BoundMetric) and metric.is_divisible:
        width = _CHUNK_VALUES * length // size // min(max(shape), _MAX_ROWS)
        width, join = _align_to_chunks(ensemble, 1, width), metric.row.join
        parts = [metric.select_rows(slice(k, k + width)) for k in range(0, length, width)]
    else:
        width, parts, join = length, [dataclasses.replace(metric)], np.add
    # A chunk is `width` of a model's first axis, for as many rows as keep it within its size.
    width = min(width, length)
    max_rows = min(_CHUNK_VALUES * length // (size * width), _MAX_ROWS)
    down = _split_rows(ensemble, "ensemble", max_rows, width)
    across = down if other is None else _split_rows(other, "other", max_rows, width)
    if other is None and ensemble.shape[0] == 1:  # one model with NaN is a failed run
        metrics = [dask.delayed(_ActivePart(part, None), traverse=False) for part in parts]
    else:
        metrics = [
            dask.delayed(_exclude_inactive_cells)(dask.delayed(part, traverse=False), chunk)
            for part, chunk in zip(parts, down[0].chunks, strict=True)
        ]
    has_cells = dask.delayed(any)([dask.delayed(bool)(part.metric) for part in metrics])

    @functools.cache
    def build_block(i: int, k: int) -> Any:
        if other is None and k < i:
            return build_block(k, i).T
        sides = [down[i]] if other is None and i == k else [down[i], across[k]]
        tasks = []
        for index, part in enumerate(metrics):
            arguments = [(side.chunks[index], side.name, side.rows.start) for side in sides]
            tasks.append(dask.delayed(_run_on_worker)(part, *arguments))
        distances = dask.delayed(_require_active_cells)(_join_parts(tasks, join), has_cells)
        return da.from_delayed(distances, (len(down[i].rows), len(across[k].rows)), float)

    square = da.block([[build_block(i, k) for k in range(len(across))] for i in range(len(down))])
    return _condense(square) if condensed else square
