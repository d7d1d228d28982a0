"""Feeding the tiled kernel: blocks of models, packed in partitions that fit the cache."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from calib_fast._compiler.threads import read_ahead
from calib_fast._dispatch.metric import BoundMetric
from calib_fast._dispatch.pairs.accuracy import choose_center
from calib_fast._dispatch.pairs.result import Result
from calib_fast._dispatch.pairs.whitening import AR1Stream, whiten_models
from calib_fast._kernels.pairs.bits import pack_bits
from calib_fast._kernels.pairs.pack import NR, Micropanels, Packer
from calib_fast._runtime.memory import check_memory
from calib_fast._types import Floats, Reals
from calib_fast._validation.models import FeatureBlock, Models, to_kernel_rows
from calib_fast.covariance.ar1 import AR1Correlation

_ROW_BLOCK_SIZE = 4096
"""Models on each side of a block of the result."""
_FILE_ROW_BLOCK_SIZE = 16384
"""The same for models in a file, each of which is read once for every block."""
_CACHED_VALUES = 2**20
"""Values packed at a time, so that the micropanels stay in the last-level cache."""
_MIN_PARTITION_SIZE = 256
"""Features packed at a time, at least: each partition is one more pass over the result."""
BUFFER_VALUES = 2**22
"""Values in each of the few buffers that together keep within 256 MB."""

type _Blocks = list[tuple[Reals, slice]]
"""For one side or both: some models, and the columns of those that hold the current features."""
type _Reads = Iterator[tuple[_Blocks, slice]]
"""Blocks, and the range of their features in the flattened model."""


class Plan(NamedTuple):
    row_block_size: int
    read_size: int
    """Features read at a time."""
    partition_size: int
    group_count: int
    has_planes: bool = False
    """Whether each group's accumulators stay in a plane of their own until the last partition."""
    packs_bits: bool = False


def has_factors(metric: BoundMetric) -> bool:
    """Whether packing must scale the features, or leave some out."""
    return metric.is_scaled or metric.observations.is_observed is not None


def make_plan(metric: BoundMetric, result: Result) -> Plan:
    size, m, correlation = result.first.size, metric.observations.n_outputs, metric.correlation
    group_count = m if metric.by_output else 1
    counts = [models.count for models in result.ensembles]
    is_in_file = result.first.is_in_file or result.second.is_in_file
    is_out_in_file = isinstance(result.array, np.memmap)
    row_count = _FILE_ROW_BLOCK_SIZE if is_in_file and not is_out_in_file else _ROW_BLOCK_SIZE
    buffer_size = BUFFER_VALUES // 2 if correlation else BUFFER_VALUES  # whitening makes copies
    whole_rows = max(buffer_size // size, 1)
    plane_edge = math.isqrt(2 * BUFFER_VALUES // group_count) or 1
    if correlation or group_count > 1:
        if whole_rows >= min(max(*counts, NR), plane_edge, _ROW_BLOCK_SIZE // 8):
            return Plan(min(row_count, whole_rows), size, size, group_count)
        row_count = min(row_count, plane_edge)
    needs_whole_rows = correlation is not None and not isinstance(correlation, AR1Correlation)
    if needs_whole_rows:
        row_count = min(row_count, whole_rows)
        check_memory(8 * 8 * size, "whitening one pair of models", "use AR1 or weights")
    packed_rows = sum(min(count, row_count) for count in counts) + NR
    partition = max(_CACHED_VALUES // packed_rows, _MIN_PARTITION_SIZE)
    partition = math.ceil(size / math.ceil(size / partition))  # equal ones
    partition += -partition % (m if correlation else group_count)
    read_size = size if needs_whole_rows else max(buffer_size // packed_rows, partition)
    return Plan(row_count, read_size, partition, group_count, has_planes=group_count > 1)


class Partition(NamedTuple):
    """The same features of both sides, ready for the kernel."""

    first: Micropanels
    second: Micropanels
    features: slice


def _split_features(reads: _Reads, step: int) -> _Reads:
    def narrow(span: slice, offset: int) -> slice:
        return slice(span.start + offset, min(span.start + offset + step, span.stop))

    for blocks, features in reads:
        for offset in range(0, features.stop - features.start, step):
            narrowed = [(rows, narrow(columns, offset)) for rows, columns in blocks]
            yield narrowed, narrow(features, offset)


class Partitioner:
    """Packs partition after partition into the same memory."""

    def __init__(self, metric: BoundMetric, plan: Plan) -> None:
        self._metric, self._plan, self._packers = metric, plan, (Packer(), Packer())

    def iterate(self, sides: list[Models]) -> Iterator[Partition]:
        """Of one side, for a block on the diagonal, or of two."""
        reads = self._read(sides)
        if self._plan.packs_bits:
            for blocks, features in reads:
                yield self._pack([(pack_bits(*block), slice(None)) for block in blocks], features)
            return
        if self._metric.correlation:
            reads = self._whiten(reads, sides)
        is_scaled_by_packer = has_factors(self._metric) and not self._metric.correlation
        for blocks, features in _split_features(reads, self._plan.partition_size):
            scaling = self._choose_scaling(blocks, features) if is_scaled_by_packer else ()
            yield self._pack(blocks, features, *scaling)

    def _pack(self, blocks: _Blocks, features: slice, *scaling: Floats) -> Partition:
        sides, group_count = zip(self._packers, blocks, strict=False), self._plan.group_count
        micropanels = [packer(*block, group_count, *scaling) for packer, block in sides]
        return Partition(micropanels[0], micropanels[-1], features)

    def _read(self, sides: list[Models]) -> _Reads:
        def read(feature_block: FeatureBlock | None) -> tuple[_Blocks, slice]:
            features = feature_block.columns if feature_block else slice(0, size)
            return [side.read_features(feature_block) for side in sides], features

        size, row_count = sides[0].size, sum(side.count for side in sides)
        feature_blocks: Iterable[FeatureBlock | None] = [None]
        if self._plan.read_size < size:
            feature_blocks = sides[0].iterate_feature_blocks(self._plan.read_size, row_count)
        is_in_file = any(side.is_in_file for side in sides)
        can_overlap = is_in_file and all(side.is_thread_safe for side in sides)
        return (read_ahead if can_overlap else map)(read, feature_blocks)

    def _whiten(self, reads: _Reads, sides: list[Models]) -> _Reads:
        correlation, step = self._metric.correlation, sides[0].size
        assert correlation is not None
        whiteners: list[Callable[[Floats], Floats]]
        if isinstance(correlation, AR1Correlation) and self._plan.partition_size < step:
            whiteners = [AR1Stream(correlation, side.count).whiten for side in sides]
            step = self._plan.partition_size
        else:
            whiteners = [functools.partial(whiten_models, correlation)] * len(sides)
        for blocks, features in _split_features(reads, step):
            center, factors = self._choose_scaling(blocks, features)
            whitened = []
            for (rows, columns), whiten in zip(blocks, whiteners, strict=True):
                with np.errstate(all="ignore"):  # the packer flags non-finite values
                    z = np.subtract(rows[:, columns], center, dtype=np.float64)
                    z *= factors
                e = whiten(z.reshape(len(rows), -1, self._metric.observations.n_outputs))
                whitened.append((to_kernel_rows(e), slice(0, len(factors))))
            yield whitened, features

    def _choose_scaling(self, blocks: _Blocks, features: slice) -> tuple[Floats, Floats]:
        """The center and the factors of `features`. The factor of a missing one is NaN."""
        observations, m = self._metric.observations, self._metric.observations.n_outputs
        row_start, skipped = divmod(features.start, m)
        rows, count = slice(row_start, -(-features.stop // m)), features.stop - features.start
        factors = np.broadcast_to(self._metric.factors, observations.matrix.shape)[rows]
        is_observed = True if observations.is_observed is None else observations.is_observed[rows]
        factors = np.where(is_observed, factors, np.nan).ravel()[skipped : skipped + count]
        center = choose_center(*blocks[0], factors) if self._metric.is_scaled else np.zeros(count)
        return center, factors
