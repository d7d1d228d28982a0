"""All pairs by the tiled kernel, a block of the result at a time."""

import contextlib

import numpy as np

from calib_fast._dispatch.metric import BoundMetric
from calib_fast._dispatch.pairs.accuracy import compute_floors, recompute_untrusted
from calib_fast._dispatch.pairs.failures import reject_failed_runs
from calib_fast._dispatch.pairs.partitions import Partitioner, Plan, has_factors, make_plan
from calib_fast._dispatch.pairs.result import Block, Result
from calib_fast._kernels.formulas import PREDICTION
from calib_fast._kernels.pairs.bits import NotBinaryError, accumulate_bits
from calib_fast._kernels.pairs.macrokernel import Epilogue, reduce_pairs
from calib_fast._kernels.pairs.recompute import CheckedBlock
from calib_fast._kernels.pairs.target import Target
from calib_fast._runtime.progress import scale_progress

_MIN_BINARY_MODELS, _MIN_BINARY_CELLS = 48, 256
"""With fewer, packing the bits costs more than it saves."""
_PROBED_CELLS = 4096


def _probe_binary(result: Result) -> bool:
    """Whether to try packing bits. This is a heuristic: `pack_bits` checks every cell."""
    first, second = result.first, result.second
    if min(first.count, second.count) < _MIN_BINARY_MODELS or first.size < _MIN_BINARY_CELLS:
        return False
    if first.is_decoded:  # a probe would cost a read
        return first.source.dtype.kind != "f"
    corner = first.source[0].flat[:_PROBED_CELLS]
    return corner[0] in (0, 1) and bool(np.all((corner == 0) | (corner == 1)))


class TiledPairs:
    """One computation of all pairs."""

    def __init__(self, metric: BoundMetric, result: Result) -> None:
        self.metric, self.result, self.has_extreme_values = metric, result, False

    def run(self) -> None:
        metric, result = self.metric, self.result
        plan = make_plan(metric, result)
        can_count_bits = metric.row.counts_bits and plan.group_count == 1
        if can_count_bits and not has_factors(metric) and _probe_binary(result):
            is_cheap = all(models.is_cheap_to_read for models in result.ensembles)
            read_size = plan.read_size * (8 if is_cheap else 1)  # no float64 copy is made
            with contextlib.suppress(NotBinaryError):
                return self._run_plan(plan._replace(read_size=read_size, packs_bits=True))
        # From the start, so that the order of the sums depends on the shapes alone.
        return self._run_plan(plan)

    def _run_plan(self, plan: Plan) -> None:
        partitioner = Partitioner(self.metric, plan)
        for block in self.result.iterate_blocks(plan.row_block_size):
            self._compute_block(plan, partitioner, block)

    def _compute_block(self, plan: Plan, partitioner: Partitioner, block: Block) -> None:
        metric, a, b, target = self.metric, block.first, block.second, block.target
        formula = metric.row.reduction, metric.row.transform
        if plan.packs_bits:
            formula = formula[0]._replace(accumulate=accumulate_bits), PREDICTION
        planes = np.empty((plan.group_count * plan.has_planes, a.count, b.count))
        squared_norms, lowest = [np.zeros(a.count), np.zeros(b.count)], 0.0
        for first, second, features in partitioner.iterate([a] if target.triangular else [a, b]):
            is_extreme = (first.extreme or second.extreme) and not plan.packs_bits
            if is_extreme and not self.has_extreme_values:
                reject_failed_runs(metric.observations.is_observed, *self.result.ensembles)
                self.has_extreme_values = True
            if metric.is_scaled:
                with np.errstate(all="ignore"):
                    squared_norms[0] += first.squared_norms.sum(axis=0)
                    squared_norms[1] += second.squared_norms.sum(axis=0)
            resumes, is_last = features.start > 0, features.stop == a.size
            fraction = (features.stop - features.start) / a.size / max(len(planes), 1)
            progress = scale_progress(block.progress, fraction)
            if not plan.has_planes:
                finds_minimum = is_last and metric.is_scaled
                epilogue = Epilogue(plan.group_count, resumes, is_last, finds_minimum)
                lowest = reduce_pairs(*formula, first, second, epilogue, target, progress)
            for group, plane in enumerate(planes):
                left, right = (side.select_output(group, len(planes)) for side in (first, second))
                epilogue = Epilogue(1, resumes, is_last)
                plane_target = Target.from_matrix(plane, target.triangular)
                reduce_pairs(*formula, left, right, epilogue, plane_target, progress)
        if plan.has_planes:
            with np.errstate(all="ignore"):
                self.result.write(block, planes.sum(axis=0))
        if metric.is_scaled or self.has_extreme_values:
            floors = [compute_floors(metric, n, self.has_extreme_values) for n in squared_norms]
            max_floor = float(floors[0].max()) + float(floors[1].max())
            if self.has_extreme_values or not lowest > max_floor:
                recompute_untrusted(metric, a, b, CheckedBlock(target, *floors))
