"""Work that takes each member of a stack by itself: block by block, or lazily with Dask."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_fast._compiler.threads import run_serially
from calib_fast._runtime.memory import allocate
from calib_fast._types import Floats, Reals, Shape
from calib_fast._validation.arrays import validate_floats
from calib_fast._validation.libraries import is_dask
from calib_fast._validation.models import Models

BlockScorer = Callable[[Reals, Floats, slice], None]
"""``score(block, out, rows)`` fills `out` for a block of flat members, `rows` of the stack."""


def copy_if_lazy(parameters: Any, stack: Any) -> Any:
    """A lazy result is computed later, when the caller may have reused its parameters' arrays."""
    return copy.deepcopy(parameters) if is_dask(stack) else parameters


def map_members(score: BlockScorer, stack: Any, tail: Shape = (), first_row: int = 0) -> Any:
    """The scores, of shape (L, *tail); a Dask array if the stack is one."""
    if is_dask(stack):
        return _map_lazily(score, stack, tail)
    models = Models(stack, "predicted")
    scores = allocate((models.count, *tail), "the result", "pass fewer members, or a Dask array")
    for rows, block in models.iterate_blocks():
        score(block, scores[rows], slice(first_row + rows.start, first_row + rows.stop))
    return scores


def map_predictions(score: BlockScorer, predicted: Any, is_stack: bool, tail: Shape = ()) -> Any:
    """`map_members`, also for one prediction."""
    if is_stack:
        return map_members(score, predicted, tail)
    return map_members(score, validate_floats(predicted, "predicted")[None], tail)[0]


def _run_on_worker(chunk: Any, score: BlockScorer, tail: Shape, block_info: Any) -> Floats:
    with run_serially():  # the worker's threads already fill its cores
        return map_members(score, chunk, tail, block_info[0]["array-location"][0][0])


def _map_lazily(score: BlockScorer, stack: Any, tail: Shape) -> Any:
    import dask

    axes = range(1, stack.ndim)
    if stack.npartitions > stack.numblocks[0]:
        stack = stack.rechunk({0: "auto", **dict.fromkeys(axes, -1)})
    return stack.map_blocks(
        _run_on_worker,
        dask.delayed(score, pure=False, traverse=False),  # sent once to each worker
        tail,
        chunks=(stack.chunks[0], *tail),
        drop_axis=list(axes),
        new_axis=list(range(1, len(tail) + 1)),
        meta=np.empty((0,) * (len(tail) + 1)),
    )
