"""Keeping each pair exact, whatever the other models are.

Scaling rounds, so the tiled kernel works on z = scale (model - center), and a pair's error is then
about 2⁻⁵² (‖z_i‖ + ‖z_k‖). A pair that is too close for that error, or whose sum of squares left
the range of a double, is computed again from the models' own difference. So the choice of center
affects only speed.
"""

import math

import numpy as np

from calib_fast._compiler.record import pack
from calib_fast._dispatch.metric import AnyMetric, BoundMetric
from calib_fast._kernels.pairs.direct import PairKernel
from calib_fast._kernels.pairs.recompute import (
    CheckedBlock,
    Rows,
    find_untrusted_models,
    recompute_pairs,
)
from calib_fast._kernels.scoring.data import NO_FLOATS
from calib_fast._kernels.scoring.distance import UNDERFLOW_THRESHOLD
from calib_fast._types import Bools, Floats, Ints, Reals
from calib_fast._validation.models import Models, to_kernel_rows

_MIN_RELATIVE_DISTANCE = 2.0**-52 / 5e-13
"""Of ‖z_i‖ + ‖z_k‖. At this distance the scaling takes up half of the promised error of 1e-12."""
_PROBED_MODELS, _PROBED_FEATURES = 9, 64
_BATCH_VALUES = 2**22


@np.errstate(all="ignore")
def choose_center(block: Reals, columns: slice, scale: Floats) -> Floats:
    """The `columns` of a model near the median of `block`, and so near most others."""
    candidates = block[:: math.ceil(len(block) / _PROBED_MODELS), columns]
    step = math.ceil(candidates.shape[1] / _PROBED_FEATURES)
    probe = candidates[:, ::step] * scale[::step]
    deviations = np.abs(probe - np.sort(probe, axis=0)[len(probe) // 2])
    return candidates[np.fmax(deviations, 0).sum(axis=1).argmin()].astype(np.float64)


@np.errstate(all="ignore")
def compute_floors(metric: BoundMetric, squared_norms: Floats, is_extreme: bool) -> Floats:
    """Each model's part of the smallest result that is trusted, from its ‖z‖²."""
    floors = np.full(len(squared_norms), UNDERFLOW_THRESHOLD * is_extreme)
    if metric.is_scaled and metric.row.bound_error:
        # A sum of m norms is at most √m times the norm of all.
        group_count = metric.observations.n_outputs if metric.by_output else 1
        norms = np.sqrt(squared_norms * group_count) * _MIN_RELATIVE_DISTANCE
        floors += metric.row.bound_error(norms, metric.observations.count)
    return np.fmin(floors, np.inf)  # NaN becomes inf


def make_pair_kernel(metric: AnyMetric, skips_missing: bool) -> PairKernel:
    distance = metric.make_pair_function(skips_missing)
    return PairKernel(distance, pack(metric.build_data(NO_FLOATS)), metric.row_ns)


def mark_missing(rows: Reals, is_observed: Bools | None) -> Reals:
    """`rows` with NaN in the missing cells, which a pair kernel skips in its first operand."""
    if is_observed is None:
        return rows
    return to_kernel_rows(np.where(is_observed.ravel(), rows, np.nan))


def _read_rows(models: Models, indices: Ints, is_observed: Bools | None = None) -> Rows:
    if is_observed is None and models.in_place is not None and not models.is_in_file:
        return Rows(models.in_place, indices, indices)
    return Rows(mark_missing(models.take(indices), is_observed), np.arange(len(indices)), indices)


def recompute_untrusted(
    metric: BoundMetric, first: Models, second: Models, block: CheckedBlock
) -> None:
    """`first` and `second` are the models of the block's rows and columns."""
    rows, columns = find_untrusted_models(block)
    if not len(rows):
        return
    kernel = make_pair_kernel(metric, skips_missing=True)
    batch_size = max(_BATCH_VALUES // first.size, 1)
    for row_start in range(0, len(rows), batch_size):
        a = _read_rows(first, rows[row_start:][:batch_size], metric.observations.is_observed)
        partners = columns[columns > a.indices[0]] if block.target.triangular else columns
        for column_start in range(0, len(partners), batch_size):
            b = _read_rows(second, partners[column_start:][:batch_size])
            recompute_pairs(kernel, block, a, b)
