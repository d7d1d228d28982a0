"""Limiting BLAS to one thread while Numba's run: both pools would spin and compete for cores."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_BRIEFLY_THREADED_SIZES = range(16, 1000)
"""Here LAPACK would wake BLAS's threads, and they would spin for longer than they work."""


@functools.cache
def _get_blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def use_one_blas_thread() -> Iterator[None]:
    # The limit is the whole process's, so two threads would restore each other's values.
    is_main = threading.current_thread() is threading.main_thread()
    with _get_blas_libraries().limit(limits=1) if is_main else contextlib.nullcontext():
        yield


def limit_blas_for_size(size: int) -> contextlib.AbstractContextManager[None]:
    """One BLAS thread, if more would only slow the factorization of a `size` x `size` matrix."""
    return use_one_blas_thread() if size in _BRIEFLY_THREADED_SIZES else contextlib.nullcontext()
