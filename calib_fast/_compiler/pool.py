"""Threads that help a caller through its tasks, and never delay it.

A ``prange`` waits for every thread of its team, even for one that another process keeps off its
core. Here the caller claims tasks too, and waits only for helpers that have joined. Helpers stay
in compiled code without the GIL, and sleep on CPython's locks, which every platform has.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import callconv, cgutils

from calib_fast._compiler.jit import assign_unique_name, inline, kernel
from calib_fast._compiler.vector import INT32, INT64, call_llvm

_HELPER_POLL_NS = 500_000
"""Before a helper sleeps: longer than a sampler's own work between two batches."""
_CALLER_POLL_NS = 30_000
"""Before the caller sleeps, and so frees its core for a helper that was descheduled."""
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"

# Byte offsets in the shared memory. What one thread writes often has cache lines to itself.
_STRIDE = 128
_IS_OWNED, _TASK, _FRAME, _STOP, _FAILURE, _FAILURE_LOCK = range(0, 48, 8)
_NEXT, _FIRST_HELPER = _STRIDE, 2 * _STRIDE
_WAKE_LOCK, _DONE_LOCK = 8, 16
"""From a helper's address, at which it has one of these states. Whoever replaces SLEEPING or
AWAITED releases that lock."""
_IDLE, _SLEEPING, _ASSIGNED, _WORKING, _AWAITED = range(5)

_start_lock = threading.Lock()
_TASK_ARGUMENTS = types.int64, types.int64
"""The address of the worker's arguments, and the task's number."""


def get_task_type(context: Any) -> Any:
    return context.call_conv.get_function_type(types.none, _TASK_ARGUMENTS)


@extending.intrinsic(prefer_literal=True)
def run_task(typing: Any, task: Any, frame: Any, index: Any, raises: Any) -> Any:
    """0, unless the task fails. Then it raises, or returns its exception's address, or else 1."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = builder.inttoptr(values[0], get_task_type(context).as_pointer())
        call = functools.partial(context.call_conv.call_function, builder, callee, types.none)
        status, _ = call(_TASK_ARGUMENTS, values[1:3])
        if raises.literal_value:
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
        address = builder.ptrtoint(status.excinfoptr, INT64)
        return builder.select(status.is_user_exc, address, builder.zext(status.is_error, INT64))

    return types.int64(types.int64, *_TASK_ARGUMENTS, raises), codegen


@extending.intrinsic
def _raise_at(typing: Any, address: Any) -> Any:
    """Raise the exception at `address`, if that is positive."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.if_then(builder.icmp_signed(">", values[0], INT64(0))):
            exception = builder.inttoptr(values[0], callconv.excinfo_ptr_t)
            status = SimpleNamespace(code=callconv.RETCODE_USEREXC, excinfoptr=exception)
            context.call_conv.return_status_propagate(builder, status)

    return types.none(types.int64), codegen


def _define_on_integers(emit: Callable[..., Any]) -> Any:
    """An intrinsic from ``emit(builder, *integers)``, which gives an integer."""

    @functools.wraps(assign_unique_name(emit))
    def definition(typing: Any, *kinds: Any) -> Any:
        signature = types.int64(*[types.int64] * len(kinds))
        return signature, lambda context, builder, _, values: emit(builder, *values)

    return extending.intrinsic(definition)


def _to_pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, INT64.as_pointer())


def _define_atomic(operation: str) -> Any:
    """``update(address, value)`` returns what was there before."""
    return _define_on_integers(
        lambda builder, address, value: builder.atomic_rmw(
            operation, _to_pointer(builder, address), value, "seq_cst"
        )
    )


_exchange, _fetch_add = _define_atomic("xchg"), _define_atomic("add")


@_define_on_integers
def _load(builder: Any, address: Any) -> Any:
    return builder.load_atomic(_to_pointer(builder, address), "seq_cst", 8)


@_define_on_integers
def _compare_exchange(builder: Any, address: Any, expected: Any, value: Any) -> Any:
    """1 if `expected` was there, and is now replaced; otherwise 0."""
    outcome = builder.cmpxchg(_to_pointer(builder, address), expected, value, "seq_cst")
    return builder.zext(builder.extract_value(outcome, 1), INT64)


@_define_on_integers
def _acquire(builder: Any, lock: Any) -> Any:
    call_llvm(builder, "PyThread_acquire_lock", INT32, _to_pointer(builder, lock), INT32(1))
    return INT64(0)


@_define_on_integers
def _release(builder: Any, lock: Any) -> Any:
    call_llvm(builder, "PyThread_release_lock", ir.VoidType(), _to_pointer(builder, lock))
    return INT64(0)


@_define_on_integers
def _read_clock_ns(builder: Any) -> Any:
    time = cgutils.alloca_once(builder, INT64)
    call_llvm(builder, "PyTime_PerfCounterRaw", INT32, time)
    return builder.load(time)


@_define_on_integers
def _yield_core(builder: Any) -> Any:
    return builder.sext(call_llvm(builder, _YIELD, INT32), INT64)


@inline
def _wait_for_assignment(helper: int) -> None:
    deadline = _read_clock_ns() + _HELPER_POLL_NS
    while _load(helper) == _IDLE:
        _yield_core()  # the helper may be on the caller's core
        if _read_clock_ns() > deadline and _compare_exchange(helper, _IDLE, _SLEEPING):
            _acquire(_load(helper + _WAKE_LOCK))
            deadline = _read_clock_ns() + _HELPER_POLL_NS


@inline
def _wait_for_helper(helper: int) -> None:
    deadline = _read_clock_ns() + _CALLER_POLL_NS
    while _load(helper) == _WORKING:
        if _read_clock_ns() > deadline and _compare_exchange(helper, _WORKING, _AWAITED):
            _acquire(_load(helper + _DONE_LOCK))


@inline
def _record_failure(shared: int, index: int, failure: int) -> None:
    """Keep that of the first task, as a serial run would."""
    while not _compare_exchange(shared + _FAILURE_LOCK, 0, 1):
        _yield_core()
    if index < _load(shared + _STOP):
        _exchange(shared + _STOP, index)
        _exchange(shared + _FAILURE, failure)
    _exchange(shared + _FAILURE_LOCK, 0)


@inline
def _claim_tasks(shared: int) -> None:
    task, frame = _load(shared + _TASK), _load(shared + _FRAME)
    index = _fetch_add(shared + _NEXT, 1)
    while index < _load(shared + _STOP):
        failure = run_task(task, frame, index, False)
        if failure:
            _record_failure(shared, index, failure)
        index = _fetch_add(shared + _NEXT, 1)


def _serve_tasks(shared: int, helper: int) -> None:
    while True:
        _wait_for_assignment(helper)
        if _compare_exchange(helper, _ASSIGNED, _WORKING):
            _claim_tasks(shared)
            if _exchange(helper, _IDLE) == _AWAITED:
                _release(_load(helper + _DONE_LOCK))


def _share_tasks(shared: int, task: int, frame: int, start: int, stop: int, n_threads: int) -> int:
    """Return the first task that is left, or else the negated address of an exception."""
    if not _compare_exchange(shared + _IS_OWNED, 0, 1):
        return start
    _exchange(shared + _TASK, task)
    _exchange(shared + _FRAME, frame)
    _exchange(shared + _NEXT, start)
    _exchange(shared + _STOP, stop)
    first = shared + _FIRST_HELPER
    helpers = range(first, first + (n_threads - 1) * _STRIDE, _STRIDE)
    for helper in helpers:
        if _exchange(helper, _ASSIGNED) == _SLEEPING:
            _release(_load(helper + _WAKE_LOCK))
    _claim_tasks(shared)
    for helper in helpers:
        if not _compare_exchange(helper, _ASSIGNED, _IDLE):
            _wait_for_helper(helper)
    stop, failure = _load(shared + _STOP), _exchange(shared + _FAILURE, 0)
    _exchange(shared + _IS_OWNED, 0)
    return -failure if failure > 1 else stop


@_define_on_integers
def _call_share_tasks(
    builder: Any, shared: Any, task: Any, frame: Any, start: Any, stop: Any, n_threads: Any
) -> Any:
    """`_share_tasks`, by the address that precedes the shared memory, so that it compiles once."""
    address = builder.load(_to_pointer(builder, builder.sub(shared, INT64(8))))
    callee = builder.inttoptr(address, ir.FunctionType(INT64, [INT64] * 6).as_pointer())
    return builder.call(callee, [shared, task, frame, start, stop, n_threads])


@inline
def share_tasks(shared: int, task: int, frame: int, start: int, stop: int, n_threads: int) -> int:
    """Run tasks on the pool, raise the first one's exception, and return the first that is left.

    All are left if another caller has the pool. One that failed in object mode is left too, since
    its exception stays with the thread that ran it.
    """
    start = _call_share_tasks(shared, task, frame, start, stop, n_threads)
    _raise_at(-start)
    return start


def _allocate_held_lock() -> int:
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    return lock


class _Pool:
    def __init__(self) -> None:
        size = 8 + _FIRST_HELPER + numba.config.NUMBA_NUM_THREADS * _STRIDE
        self._words, self._helper_count = np.zeros(size // 8, np.int64), 0
        self._serve_tasks, share = kernel(_serve_tasks), kernel(_share_tasks, has_c_wrapper=True)
        self._serve_tasks.compile((types.int64,) * 2)
        share.compile(signature := (types.int64,) * 6)
        self._compiled = compiled = share.overloads[signature]
        wrapper_name = compiled.fndesc.llvm_cfunc_wrapper_name
        self._words[0] = compiled.library.get_pointer_to_function(wrapper_name)
        self._address = self._words.ctypes.data + 8

    def start_threads(self, n_threads: int) -> int:
        while self._helper_count < n_threads - 1:
            offset = _FIRST_HELPER + self._helper_count * _STRIDE
            for lock_offset in _WAKE_LOCK, _DONE_LOCK:
                self._words[1 + (offset + lock_offset) // 8] = _allocate_held_lock()
            self._helper_count += 1
            run = functools.partial(self._run_helper, offset)
            threading.Thread(target=run, name="calib_fast helper", daemon=True).start()
        return self._address

    def _run_helper(self, offset: int) -> None:
        """This frame keeps the shared memory alive, also while the interpreter exits."""
        self._serve_tasks(self._address, self._address + offset)


_get_pool = functools.cache(_Pool)


def start_pool(n_threads: int) -> int:
    """Start any helpers that `n_threads` lack, and return the address of the shared memory."""
    with _start_lock:
        return _get_pool().start_threads(n_threads)
