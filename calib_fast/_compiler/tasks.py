"""Running a worker over numbered tasks, on one thread or on all.

Threads claim tasks from a shared counter and call the worker through a pointer. So a worker
compiles once, unequal tasks balance themselves, and serial and parallel runs execute the same
machine code.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from calib_fast._compiler import jit
from calib_fast._compiler.pool import get_task_type, run_task, share_tasks, start_pool
from calib_fast._compiler.threads import count_available_threads
from calib_fast._compiler.vector import INT64

PARALLEL_THRESHOLD_NS = 60_000
"""Less work than this is over before a sleeping thread has woken."""
TASK_NS = 20_000
"""A task this long hides the cost of claiming it, and leaves plenty of tasks to share."""
_BATCH_NS = 100_000_000
"""Control returns to Python this often, so that Ctrl-C works and progress shows."""
_MARGIN, _UNKNOWN_MARGIN = 4, 1000
"""By how much an estimate of the time may be too low."""


def _make_binder(worker: Callable[..., None]) -> Any:
    """An intrinsic that turns `worker` and its arguments into two addresses."""

    def bind(typing: Any, arguments: Any) -> Any:
        _, emit_call = jit.resolve_call(typing, worker, types.int64, *arguments)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            frame = cgutils.alloca_once_value(builder, values[0])
            task = ir.Function(builder.module, get_task_type(context), "task")
            task.linkage = "internal"
            inner = ir.IRBuilder(task.append_basic_block())
            address, index = context.call_conv.get_arguments(task)
            unpacked = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, frame.type)))
            emit_call(context, inner, [index, *unpacked])
            context.call_conv.return_native_none(inner)
            addresses = [builder.ptrtoint(pointer, INT64) for pointer in (task, frame)]
            return context.make_tuple(builder, signature.return_type, addresses)

        return types.UniTuple(types.int64, 2)(arguments), codegen

    return extending.intrinsic(jit.assign_unique_name(bind))


class Tasks:
    """Decorates ``worker(task, *arguments)``; tasks must write to disjoint memory."""

    def __init__(self, worker: Callable[..., None]) -> None:
        self._worker, self._has_user_code = worker, jit.has_user_code(worker)

    @functools.cached_property
    def _launch(self) -> Any:
        worker, bind = self._worker, _make_binder(self._worker)

        def interpret(pool: int, n_threads: int, start: int, stop: int, *arguments: Any) -> None:
            for index in range(start, stop):
                worker(index, *arguments)

        def launch(pool: int, n_threads: int, start: int, stop: int, *arguments: Any) -> None:
            task, frame = bind(arguments)
            if n_threads > 1:
                start = share_tasks(pool, task, frame, start, stop, n_threads)
            for index in range(start, stop):
                run_task(task, frame, index, True)

        return jit.kernel(interpret if jit.INTERPRETED else launch)

    def run_inline(self, n_tasks: int, *arguments: Any) -> None:
        """On the calling thread, in one call; with no task, it only compiles."""
        self._launch(0, 1, 0, n_tasks, *arguments)

    def __call__(
        self,
        n_tasks: int,
        nanoseconds: float,
        *arguments: Any,
        progress_callback: Callable[[float], None] | None = None,
        is_measured: bool = False,
    ) -> int:
        """Run tasks that take one core about `nanoseconds` in all; return the threads' total time.

        With a user's function that estimate is a guess, unless it `is_measured` on a call that has
        compiled the worker. `progress_callback` is told what further fraction is done.
        """
        n_threads, is_unknown = 1, self._has_user_code and not is_measured
        if n_tasks > 1 and nanoseconds >= PARALLEL_THRESHOLD_NS:
            if is_unknown:  # compiling a user's prange starts the layer that limits the threads
                self.run_inline(0, *arguments)
            n_threads = min(n_tasks, count_available_threads(self._has_user_code))
        pool = start_pool(n_threads) if n_threads > 1 else 0
        margin = _UNKNOWN_MARGIN if is_unknown else _MARGIN
        batch = int(n_tasks * n_threads * _BATCH_NS / (margin * nanoseconds + 1))
        start = 0
        total = 0
        while start < n_tasks:
            stop = min(n_tasks, start + max(batch, n_threads))
            started = time.perf_counter_ns()
            self._launch(pool, n_threads, start, stop, *arguments)
            elapsed = time.perf_counter_ns() - started + 1
            if progress_callback is not None:
                progress_callback((stop - start) / n_tasks)
            batch = int((stop - start) * min(4, _BATCH_NS / elapsed))
            start, total = stop, total + elapsed
        return total * n_threads
