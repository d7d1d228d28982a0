"""Batches of a compiled model, shared among threads by how long its runs have taken."""

import contextlib
import functools
import math
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import is_compiled
from calib_fast._compiler.signatures import find_result_ranks, make_shareable
from calib_fast._compiler.tasks import PARALLEL_THRESHOLD_NS, TASK_NS
from calib_fast._compiler.threads import count_available_threads, run_serially
from calib_fast._kernels.batches import UNBOUNDED, ModelSpec, make_batch_tasks, store_prediction
from calib_fast._types import Floats
from calib_fast.problem.datasets import Dataset
from calib_fast.problem.failures import add_theta_note

_L2_VALUES, _MAX_THREAD_VALUES = 2**16, 2**22
"""In a vectorized model's block: what a core's cache holds, and the most that a thread may."""
_MAX_BLOCK_SIZE, _MAX_PROBE_COUNT = 256, 4


def _compute_checksum(value: Any) -> Any:
    if isinstance(value, tuple):
        return [*map(_compute_checksum, value)]
    return type(value) is np.ndarray and zlib.crc32(value.ravel().view(np.uint8))


class BatchKernel:
    """``kernel(state, thetas, mode)``: each θ's total."""

    def __init__(self, spec: ModelSpec, prediction_size: int, is_thread_safe: bool) -> None:
        self._spec, self._tasks, self._is_thread_safe = spec, make_batch_tasks(spec), is_thread_safe
        cached_count = min(_L2_VALUES // prediction_size // WIDTH * WIDTH, _MAX_BLOCK_SIZE)
        self._block_size = cached_count or min(WIDTH, _MAX_THREAD_VALUES // prediction_size) or 1
        self._member_ns = math.nan
        """From the last call. It decides where members run, and so never changes a result."""

    def _probe_model(self, state: Any, thetas: Floats, mode: int, out: Floats) -> int:
        """Run members one by one, until two distinct θ have succeeded; return how many were done.

        That times the model, and shows a write to its arguments that Numba's types let through.
        """
        self._tasks.run_inline(0, 0, 1, state, thetas, mode, out)
        checksum, probed = _compute_checksum(state[2]), []
        for row, theta in enumerate(thetas):
            started = time.perf_counter_ns()
            self._tasks.run_inline(1, row, 1, state, thetas, mode, out)
            if out[row] > -math.inf:
                elapsed = time.perf_counter_ns() - started
                self._is_thread_safe &= _compute_checksum(state[2]) == checksum
                probed.append(theta[: self._spec.parameter_count].tobytes())
                if probed[-1] != probed[0] or len(probed) == _MAX_PROBE_COUNT:
                    self._member_ns = elapsed + 1
                    break
        return row + 1

    def _choose_task_size(self, count: int, nanoseconds: float) -> int:
        if not self._spec.is_vectorized:
            return int(TASK_NS / 2 / self._member_ns) + 1
        if nanoseconds < PARALLEL_THRESHOLD_NS or not self._is_thread_safe:
            return self._block_size
        # A block that does not fill the vectors takes as long as one that does.
        return min(self._block_size, -(-count // count_available_threads(True) // WIDTH) * WIDTH)

    def _run_tasks(
        self, start: int, size: int, state: Any, thetas: Floats, mode: int, out: Floats
    ) -> None:
        count, arguments = len(thetas) - start, (start, size, state, thetas, mode, out)
        task_count, nanoseconds = -(-count // size), count * self._member_ns
        if nanoseconds < PARALLEL_THRESHOLD_NS:
            started = time.perf_counter_ns()
            self._tasks.run_inline(task_count, *arguments)
            elapsed = time.perf_counter_ns() - started
        else:
            with contextlib.nullcontext() if self._is_thread_safe else run_serially():
                elapsed = self._tasks(task_count, nanoseconds, *arguments, is_measured=True)
        if elapsed < nanoseconds / 2:  # perhaps because most were outside the bounds
            count = int(np.count_nonzero(out[start:] > -math.inf))
        self._member_ns = elapsed / count + 1 if count else self._member_ns

    def __call__(self, state: Any, thetas: Floats, mode: int) -> Floats:
        if not thetas.flags.carray:  # another layout would compile the kernel again
            thetas = thetas.copy()
        start, size, out = 0, 1, np.empty(len(thetas))
        out.fill(math.nan)
        try:
            if self._member_ns != self._member_ns:
                start = self._probe_model(state, thetas, mode, out)
            if count := len(thetas) - start:
                size = self._choose_task_size(count, count * self._member_ns)
                self._run_tasks(start, size, state, thetas, mode, out)
        except Exception as error:
            row, spec = int(np.isnan(out).argmax()), self._spec  # every earlier one has its total
            stop = row - (row - start) % size + size if spec.is_vectorized else row + 1
            block = thetas[row:stop][np.isnan(out[row:stop])]
            add_theta_note(error, spec.model, state[2], spec.parameter_count, block)
            raise
        return out


@dataclass(eq=False)
class CompiledModel:
    """A model that kernels can call. Each kernel is built when it is first needed."""

    base_spec: ModelSpec
    """Without consumers."""
    args: tuple[Any, ...]
    is_thread_safe: bool
    datasets: Sequence[Dataset]
    bounds: Floats

    @classmethod
    def try_compile(
        cls, spec: ModelSpec, args: tuple[Any, ...], datasets: Sequence[Dataset], bounds: Floats
    ) -> Self | None:
        """None unless the model compiles for these `args`, and gives an array for each data set."""
        if not is_compiled(spec.model):
            return None
        theta, shared_args = np.empty((1,) * (1 + spec.is_vectorized)), make_shareable(args)
        ranks = None if shared_args is None else find_result_ranks(spec.model, theta, *shared_args)
        if is_thread_safe := ranks is not None:
            args = shared_args
        elif (ranks := find_result_ranks(spec.model, theta, *args)) is None:
            return None
        expected_shape = (len(datasets),) if spec.returns_tuple else ()
        if np.shape(ranks) != expected_shape or np.min(ranks or 0) < theta.ndim:
            return None
        if not is_compiled(spec.log_prior) or find_result_ranks(spec.log_prior, np.empty(1)) != 0:
            spec = spec._replace(log_prior=None)
        return cls(spec, args, is_thread_safe, datasets, bounds)

    @functools.cached_property
    def state(self) -> Any:
        return self.bounds, tuple(dataset.score._packed for dataset in self.datasets), self.args

    @functools.cached_property
    def scoring_spec(self) -> ModelSpec | None:
        """None unless compiled code can call every score."""
        consumers: Any = tuple(dataset.make_consumer() for dataset in self.datasets)
        return self.base_spec._replace(consumers=consumers) if all(consumers) else None

    def _make_kernel(self, spec: ModelSpec) -> BatchKernel:
        size = sum(dataset.observations.values.size for dataset in self.datasets)
        return BatchKernel(spec, size, self.is_thread_safe)

    @functools.cached_property
    def scoring_kernel(self) -> BatchKernel | None:
        if self.scoring_spec is None or any(dataset.prefers_stacks for dataset in self.datasets):
            return None
        return self._make_kernel(self.scoring_spec)

    @functools.cached_property
    def _storing_kernel(self) -> BatchKernel:
        consumers = (store_prediction,) * len(self.datasets)
        return self._make_kernel(self.base_spec._replace(consumers=consumers, log_prior=None))

    def fill_ensembles(self, thetas: Floats, ensembles: list[Floats]) -> None:
        targets = tuple(zip(self.state[1], map(np.ravel, ensembles), strict=True))
        self._storing_kernel((self.bounds, targets, self.args), thetas, UNBOUNDED)
