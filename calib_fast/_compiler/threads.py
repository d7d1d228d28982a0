"""How many threads a call may use."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from calib_fast._compiler.jit import INTERPRETED

_is_serial = contextvars.ContextVar("is_serial", default=False)
_is_forked = False


def _record_fork() -> None:
    global _is_forked
    _is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
    # A child would wait for ever for a lock that another thread held when it was forked.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def count_available_threads(runs_user_code: bool = False) -> int:
    """Numba's count, without starting its threading layer, which would not survive a fork."""
    # A forked child has none of the pool's threads, and its siblings already fill the cores.
    if _is_forked or INTERPRETED or _is_serial.get():
        return 1
    try:
        layer = numba.threading_layer()
    except ValueError:  # so nothing has called set_num_threads, or compiled a prange
        return numba.config.NUMBA_NUM_THREADS
    # That layer aborts the process if two threads enter a user's prange together.
    return 1 if runs_user_code and layer == "workqueue" else numba.get_num_threads()


@contextlib.contextmanager
def run_serially() -> Iterator[None]:
    """Keep kernels on the calling thread, where something else already fills the cores."""
    token = _is_serial.set(True)
    try:
        yield
    finally:
        _is_serial.reset(token)


def read_ahead(read: Callable[[Any], Any], keys: Iterable[Any]) -> Iterator[Any]:
    """`map`, with each read under way while the kernels work on the one before."""
    with futures.ThreadPoolExecutor(1, "calib_fast reader") as reader:
        pending = None
        for key in keys:
            ready, pending = pending, reader.submit(read, key)
            if ready is not None:
                yield ready.result()
        if pending is not None:
            yield pending.result()
