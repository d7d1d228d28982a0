"""Choosing how to compute the distances between models."""

import itertools
import math
from typing import Any

import numpy as np

from calib_fast._dispatch.metric import AnyMetric, BoundMetric, UserMetric
from calib_fast._dispatch.pairs.accuracy import make_pair_kernel, mark_missing
from calib_fast._dispatch.pairs.failures import reject_failed_runs, reject_zero_models
from calib_fast._dispatch.pairs.partitions import BUFFER_VALUES
from calib_fast._dispatch.pairs.result import Result
from calib_fast._dispatch.pairs.small import is_small
from calib_fast._dispatch.pairs.tiled import TiledPairs
from calib_fast._kernels.pairs.direct import compute_direct_pairs
from calib_fast._runtime.progress import ProgressCallback
from calib_fast._types import Floats
from calib_fast._validation.models import Models

_MAX_THIN_COUNT = 8
"""With no more models than this on one side, packing the other costs more than it saves."""
_MAX_USER_BLOCK_SIZE = 2048
_PROBED_MODELS, _SYMMETRY_TOLERANCE = 5, 1e-5


def compute_pairs(
    metric: AnyMetric,
    first: Models,
    second: Models | None = None,
    condensed: bool = False,
    out: Any = None,
    progress_callback: ProgressCallback = None,
) -> Floats:
    result = Result([first, second] if second else [first], condensed, out, progress_callback)
    if result.values.size == 0 or (second is None and first.count == 1):
        reject_failed_runs(metric.observations.is_observed, *result.ensembles)
        result.values[:] = 0
    elif isinstance(metric, UserMetric):
        _compute_by_user_metric(metric, result)
    elif not _can_tile(metric) or _is_thin(metric, result):
        _compute_directly(metric, result)
    else:
        TiledPairs(metric, result).run()
    return result.array


def _can_tile(metric: BoundMetric) -> bool:
    return metric.row.is_tiled and (not metric.is_scaled or metric.row.bound_error is not None)


def _is_thin(metric: BoundMetric, result: Result) -> bool:
    """By shapes and never by layout, so that equal values give bitwise identical results."""
    if metric.observations.is_observed is not None or metric.correlation:
        return False
    first, second = result.first, result.second
    n_pairs = math.comb(first.count, 2) if result.is_symmetric else first.count * second.count
    min_count = min(first.count, second.count)
    # A file is read again for every block, so then the smaller side must fit in one.
    buffered = first.size * (min_count if first.is_in_file or second.is_in_file else 1)
    is_thin = min_count <= _MAX_THIN_COUNT and buffered <= BUFFER_VALUES
    return is_thin or is_small(n_pairs, first.size)


def _compute_directly(metric: BoundMetric, result: Result) -> None:
    is_observed, ensembles = metric.observations.is_observed, result.ensembles
    block_size = max(BUFFER_VALUES // result.first.size, 1)
    if is_observed is not None:  # the kernel will skip any NaN in its first operand
        reject_failed_runs(is_observed, *ensembles)
    elif all(models.in_place is not None and not models.is_in_file for models in ensembles):
        block_size = max(result.first.count, result.second.count)
    kernel = make_pair_kernel(metric, skips_missing=is_observed is not None)
    for block in result.iterate_blocks(block_size):
        a, b = mark_missing(block.first.read_rows(), is_observed), block.second.read_rows()
        compute_direct_pairs(kernel, a, b, block.target, block.progress)
    if result.values.max() == np.inf:
        reject_failed_runs(is_observed, *ensembles)
        for models in ensembles if metric.row.reduction.degree == 0 else ():
            reject_zero_models(metric.name, is_observed, models)


def _check_symmetry(metric: UserMetric, models: Models) -> None:
    """Only one triangle is computed, so probe a few pairs in both directions."""
    rows = np.unique(np.linspace(0, models.count - 1, _PROBED_MODELS).astype(int))
    probes = {}
    for i, k in itertools.pairwise(rows.tolist()):
        a, b = metric.copy_observed(models.take(np.array([i, k])))
        probes[i, k] = metric(a, b), metric(b, a)
    # Near-duplicates have a distance that is all rounding.
    rounding = 1e-9 * max((abs(d) for d, _ in probes.values() if math.isfinite(d)), default=0)
    for (i, k), (forward, backward) in probes.items():
        if not math.isclose(forward, backward, rel_tol=_SYMMETRY_TOLERANCE, abs_tol=rounding):
            raise ValueError(
                f"metric must be symmetric within one ensemble, but it gives {forward} from row "
                f"{i + models.first_row} to row {k + models.first_row} and {backward} back; "
                f"symmetrize it, or pass the ensemble as other too, to get both directions"
            )


def _compute_by_user_metric(metric: UserMetric, result: Result) -> None:
    reject_failed_runs(metric.observations.is_observed, *result.ensembles)
    if result.is_symmetric:
        _check_symmetry(metric, result.first)
    block_size = min(max(BUFFER_VALUES // result.first.size, 1), _MAX_USER_BLOCK_SIZE)
    for block in result.iterate_blocks(block_size):
        a, b, target = block.first.read_rows(), block.second.read_rows(), block.target
        if metric.is_compiled:
            kernel = make_pair_kernel(metric, skips_missing=True)
            compute_direct_pairs(kernel, a, b, target, block.progress)
            continue
        a, b = metric.copy_observed(a), metric.copy_observed(b)
        distances = np.zeros((len(a), len(b)))
        for i, model in enumerate(a):
            start = i + 1 if target.triangular else 0
            distances[i, start:] = [metric(model, other) for other in b[start:]]
            if block.progress is not None:
                block.progress(1 / len(a))
        result.write(block, distances + distances.T if target.triangular else distances)
