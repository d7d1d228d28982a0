"""The house decorators.

Nothing here uses ``fastmath``: kernels spell out their vectors and the order of their sums, so
they are bitwise identical wherever they are inlined. Every option is explicit, because a function
would otherwise inherit it from a user's calling function.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import event

from calib_fast._compiler.cache import attach_cache, compute_digest
from calib_fast._compiler.pipeline import LinkOnlyCompiler

INTERPRETED = bool(numba.config.DISABLE_JIT)
OPTIONS = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_USER_CODE = "_with_user_code"


def is_compiled(function: Any) -> bool:
    """Whether a user's function can be called from a kernel, which one in object mode cannot."""
    return extending.is_jitted(function) and not function.targetoptions.get("forceobj")


def describe(value: Any) -> str:
    """A text that tells functions, and tuples of them, apart, and is the same in every process.

    A function from outside the package is marked as a user's, since the cache cannot see its edits.
    """
    if isinstance(value, tuple):
        return f"{type(value).__name__}({', '.join(map(describe, value))})"
    function = getattr(value, "__wrapped__", value)  # of an intrinsic, or of a cached function
    if is_compiled(value) or inspect.isfunction(function):
        if is_compiled(value) or function.__module__.partition(".")[0] != "calib_fast":
            return f"{id(value)}{_USER_CODE}"
        position = list(function.__code__.co_positions())[-1]  # lambdas have no name of their own
        return f"{function.__module__}.{function.__qualname__}{position}"
    return repr(value)


def has_user_code(value: Any) -> bool:
    return _USER_CODE in describe(value)


def assign_unique_name[Function: Callable[..., Any]](function: Function) -> Function:
    """Name a lambda or a nested function after its position and its closure.

    Machine code is linked and cached by name, so namesakes would stand in for each other.
    """
    if "<" not in function.__qualname__:  # it has its own name, by which Dask sends it
        return function
    text = describe((function, *(cell.cell_contents for cell in function.__closure__ or ())))
    mark = _USER_CODE if _USER_CODE in text else ""
    function.__qualname__ = f"{function.__name__.strip('<>')}_{compute_digest(text)}{mark}"
    return function


def _helper[Function: Callable[..., Any]](
    function: Function, *, inlined: bool, allocates: bool, **overrides: Any
) -> Function:
    options = {**OPTIONS, "no_cpython_wrapper": True, "forceinline": inlined, "_nrt": allocates}
    options |= overrides
    return extending.register_jitable(**options)(assign_unique_name(function))


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel helper, merged into its caller. It neither allocates nor counts references."""
    return _helper(function, inlined=True, allocates=False, pipeline_class=LinkOnlyCompiler)


def allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel helper that allocates or returns arrays, or calls code that may."""
    return _helper(function, inlined=False, allocates=True)


def inline_allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """`allocating`, but merged into its caller."""
    return _helper(function, inlined=True, allocates=True)


def kernel(function: Callable[..., Any], *, has_c_wrapper: bool = False, nogil: bool = True) -> Any:
    """A function that Python calls: compiled on first use, and cached on disk."""
    if INTERPRETED:
        return np.errstate(all="ignore")(function)
    function = assign_unique_name(function)
    function.__qualname__ += "" if nogil else "_with_gil"  # the cache ignores options
    options = {**OPTIONS, "nogil": nogil, "no_cfunc_wrapper": not has_c_wrapper}
    dispatcher = numba.njit(**options)(function)
    if not has_user_code(function):
        attach_cache(dispatcher)
    return dispatcher


@contextlib.contextmanager
def on_first_compilation(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` if, and when, a kernel starts to compile instead of loading from the cache."""
    pending = [notify]

    class Listener(event.Listener):
        def on_start(self, started: Any) -> None:
            if pending and not started.data["dispatcher"].py_func.__module__.startswith("numba"):
                pending.pop()()

        def on_end(self, ended: Any) -> None:
            """Nothing to add."""

    with event.install_listener("numba:compile", Listener()):
        yield


def primitive(python: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """An operation in LLVM IR. `python` says what it means, and runs when the JIT is off."""

    def decorate(definition: Callable[..., Any]) -> Any:
        if INTERPRETED:
            return python
        return extending.intrinsic(prefer_literal=True)(assign_unique_name(definition))

    return decorate


def resolve_call(typing: Any, function: Any, *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    """The return type of `function`, and ``emit(context, builder, values)``, which calls it."""
    function_type = typing.resolve_value_type(function)
    signature = typing.resolve_function_type(function_type, tuple(map(types.unliteral, kinds)), {})

    def emit(context: Any, builder: Any, values: Any) -> Any:
        call = context.get_function(function_type, signature)
        result = call(builder, values)
        context.add_linking_libs(getattr(call, "libs", ()))
        return context.get_dummy_value() if result is None else result

    return signature.return_type, emit


@primitive(float)
def _freeze(typing: Any, value: Any) -> Any:
    """`value` as a double, of which LLVM assumes nothing from the flags that computed it."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        frozen = ir.Instruction(builder.block, values[0].type, "freeze", values)
        builder._insert(frozen)
        return frozen

    return types.float64(types.float64), codegen


@functools.cache
def isolate_function(function: Callable[..., float]) -> Callable[..., float]:
    """A kernel helper that calls a user's compiled `function`, and shares no option with it.

    Without this, the function would inherit our error model if a kernel compiled it first, and its
    ``fastmath=True`` would let LLVM delete our test for NaN.
    """

    def call(*arguments: Any) -> float:
        return _freeze(function(*arguments))

    return _helper(call, inlined=True, allocates=True, error_model="python")
