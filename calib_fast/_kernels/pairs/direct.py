"""Pairs one at a time, where packing would cost more than it saves, or the metric is a user's."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import window
from calib_fast._compiler.tasks import TASK_NS, Tasks
from calib_fast._kernels.pairs.target import Target, store_pair
from calib_fast._kernels.scoring.data import unpack
from calib_fast._runtime.progress import ProgressCallback
from calib_fast._types import Floats, Reals


class PairKernel(NamedTuple):
    """A compiled ``distance(data, a, b)``, its packed data, and the estimated time of a call."""

    distance: Callable[..., float]
    packed: Floats
    pair_ns: float


@functools.cache
def _make_direct_tasks(distance: Callable[..., float]) -> Tasks:
    @Tasks
    @inline
    def compute_tile(
        task: int, packed: Floats, a: Reals, b: Reals, height: int, width: int, target: Target
    ) -> None:
        data, size = unpack(packed), a.shape[1]
        row, column = divmod(task, -(-len(b) // width))
        for i in range(row * height, min((row + 1) * height, len(a))):
            for j in range(column * width, min((column + 1) * width, len(b))):
                if j > i or not target.triangular:
                    value = distance(data, window(a, i * size, size), window(b, j * size, size))
                    store_pair(target, i, j, value)
                elif j == i and len(target.mirror):
                    store_pair(target, i, j, 0.0)

    return compute_tile


def compute_direct_pairs(
    kernel: PairKernel, first: Reals, second: Reals, target: Target, progress: ProgressCallback
) -> None:
    """Fill `target` with the distance between each row of `first` and each row of `second`."""
    distance, packed, pair_ns = kernel
    pairs_per_task = int(TASK_NS / pair_ns) + 1
    width = min(len(second), max(math.isqrt(pairs_per_task), pairs_per_task // len(first)))
    height = math.ceil(pairs_per_task / width)
    n_tasks = math.ceil(len(first) / height) * math.ceil(len(second) / width)
    nanoseconds = len(first) * len(second) * pair_ns / (2 if target.triangular else 1)
    arguments = packed, first, second, height, width, target
    _make_direct_tasks(distance)(n_tasks, nanoseconds, *arguments, progress_callback=progress)
