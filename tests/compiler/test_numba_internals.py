"""What `_compiler` assumes of Numba's, NumPy's and CPython's internals.

If one of these fails after an upgrade, its name says what has changed.
"""

import inspect
import re

import numba
import numpy as np
import pytest
from numba.core import caching, callconv, codegen
from numba.core.compiler_lock import global_compiler_lock

import calib_fast as cf
from calib_fast._compiler import pool, tasks
from calib_fast._compiler.borrow import ABSENT, UNREADABLE, borrow, compile_borrowing
from calib_fast._compiler.cache import KernelCache
from calib_fast._compiler.jit import inline, kernel


def _describe(ndarray, value):
    operand = borrow(value, ndarray)
    return operand.ndim, len(operand.values), operand.values.sum(), operand.shape.sum()


def test_layout_of_arrays_dtypes_floats_and_ints():
    describe, x = compile_borrowing(_describe), np.arange(6.0).reshape(2, 3)
    assert describe(np.ndarray, x) == (2, 6, 15, 5)
    assert describe(np.ndarray, None)[0] == ABSENT
    for number in 7, 7.0, np.float64(7), np.array(7.0):
        assert describe(np.ndarray, number) == (0, 1, 7, 0)
    unaligned = np.frombuffer(bytes(17), offset=1)
    for other in (
        x.T,
        x.astype("f4"),
        x.astype(">f8"),
        x.astype(int),
        np.ma.array(x),
        unaligned,
        2**70,
        "7",
    ):
        assert describe(np.ndarray, other)[0] == UNREADABLE


def test_cache_computes_key_before_opening_file():
    for method in caching.Cache._load_overload, caching.Cache._save_overload:
        assert re.search(r"_index_key\(.*self\._cache_file\.", inspect.getsource(method), re.DOTALL)
    assert isinstance(numba.njit(_describe)._cache, caching.NullCache)
    assert isinstance(kernel(_describe)._cache, caching.NullCache)  # not the package's own
    assert isinstance(kernel(pool._serve_tasks)._cache, KernelCache)


def test_lambdas_and_tuples_of_functions_have_distinct_names():
    def make_kernel(functions):
        (function,) = functions
        return kernel(lambda: function())

    first, second = inline(lambda: 1), inline(lambda: 2)
    assert [make_kernel((first,))(), make_kernel((second,))()] == [1, 2]


def test_host_cpu_features_format():
    assert re.fullmatch(r"([+-][^,]+,?)*", codegen.get_host_cpu_features())


def test_compiler_lock_is_reentrant_and_can_be_held_across_fork():
    with global_compiler_lock:
        global_compiler_lock.acquire()
        global_compiler_lock.release()
        assert global_compiler_lock.is_locked()


def test_calling_convention_has_try_state():
    for name in "set_try_status", "unset_try_status", "check_try_status", "return_status_propagate":
        assert hasattr(callconv.CPUCallConv, name)


def test_parallel_kernel_can_be_called_by_address_and_passes_on_exceptions():
    @tasks.Tasks
    @inline
    def worker(task, out):
        if task == len(out):
            raise IndexError("one too many")
        out[task] = task

    worker(50, 1e6, out := np.zeros(50))
    assert out.tolist() == list(range(50))
    with pytest.raises(IndexError, match="one too many"):
        worker(51, 1e6, out)


def test_inlined_kernel_does_not_inherit_fastmath():
    loop = numba.njit(fastmath=True)(lambda misfit, x: misfit(x))
    loop(cf.Misfit([0.0], "l1"), np.ones(1))
    (ir,) = loop.inspect_llvm().values()
    assert re.search(r"fadd <\d+ x double>", ir)
    assert not re.search(r"fadd fast <", ir)
