"""Prepared objects inside a user's compiled code: as an argument, a global or a closure.

There, an object is its attribute `_packed`: packed data, or nested tuples that Numba can type.
Its attribute `_numba_type_`, a `PreparedType`, says which function is behind each method.
"""

import functools
import inspect
import math
import weakref
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
from numba import extending, types
from numba.core import callconv, cgutils, imputils
from numba.core.typing import templates

from calib_fast._compiler.cache import SOURCE_DIGEST, compute_digest
from calib_fast._compiler.jit import describe, has_user_code
from calib_fast._compiler.operands import is_readable_type, map_leaves
from calib_fast._compiler.vector import DOUBLE, INT32, INT64, call_llvm

_FAILED_IN_PRANGE = (
    "a calib_fast call inside prange failed and gave NaN; check the shapes and parameters, or make "
    "the same call outside the loop to see the error"
)
_frozen_arrays: dict[int, Any] = {}
"""Those whose addresses are in compiled code, which Numba never frees."""
_live_types: weakref.WeakValueDictionary[str, PreparedType] = weakref.WeakValueDictionary()


class Call(NamedTuple):
    """How compiled code calls an object."""

    method: str = "__call__"
    keys: tuple[int | str, ...] = ()
    """The position or the keyword of each argument that is neither None nor an option."""
    options: tuple[tuple[str, str], ...] = ()
    """The keywords whose values are constant strings."""
    is_readable: bool = True
    """Whether `operand` can read every argument without `to_doubles`."""


def _is_argument(kind: Any) -> bool:
    return not isinstance(kind, types.NoneType | types.Omitted | types.StringLiteral)


class PreparedType(types.Callable):
    """``obj.method(*arguments)`` is ``factory(choices, call)(packed, arguments)``.

    `rejections` has each method, with the reason that compiled code cannot call it, or "". Numba
    would swallow an error from `_numba_type_`, so the reason waits here until the call.
    """

    def __init__(
        self,
        factory: Callable[..., Any],
        choices: tuple[Hashable, ...],
        rejections: dict[str, str],
        packed_type: Any,
        call: Call = Call(),  # noqa: B008  (immutable)
    ) -> None:
        self.factory, self.choices, self.rejections, self.call = factory, choices, rejections, call
        self.packed_type = packed_type
        # The digest keeps a user's cached function from outliving the kernels inside it.
        text = describe((factory, choices, call)), rejections, str(packed_type), SOURCE_DIGEST
        super().__init__(f"calib_fast.{factory.__name__}.{compute_digest(text)}")
        _live_types.setdefault(self.name, self)

    def __reduce__(self) -> Any:
        # A user's cache pickles this type, and only ever compares it by name.
        return _restore_type, (self.name,)

    def specialize(self, call: Call) -> PreparedType:
        return PreparedType(self.factory, self.choices, self.rejections, self.packed_type, call)

    def resolve_function(self, typing: Any) -> Any:
        if reason := self.rejections[self.call.method]:
            raise TypeError(f"compiled code cannot call this object: {reason}")
        function = self.factory(self.choices, self.call)
        typing.refresh()  # it may be new
        return typing.resolve_value_type(function)

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        given = dict(enumerate(args)) | (kws := dict(kws))
        arguments = {
            key: types.unliteral(kind) for key, kind in given.items() if _is_argument(kind)
        }
        options = [
            (k, v.literal_value) for k, v in kws.items() if isinstance(v, types.StringLiteral)
        ]
        is_readable = all(map(is_readable_type, arguments.values()))
        callee = self.specialize(
            Call(self.call.method, tuple(arguments), tuple(options), is_readable)
        )
        items = types.BaseTuple.from_types(list(arguments.values()))
        function = callee.resolve_function(context)
        result = function.get_call_type(context, (self.packed_type, items), {})
        keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [key if isinstance(key, str) else f"_{key}" for key in given]
        signature = result.return_type(*(arguments.get(key, kind) for key, kind in given.items()))
        pysig = inspect.Signature([inspect.Parameter(name, keyword) for name in names])
        return signature.replace(recvr=callee, pysig=pysig)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Any) -> Any:
        return PreparedType


def make_prepared_type(
    owner: Any,
    factory: Callable[..., Any],
    choices: tuple[Hashable, ...],
    rejections: dict[str, str],
) -> PreparedType:
    """Compiled code also rejects a method that a user's subclass overrides."""
    cls = type(owner)
    for name in rejections.keys() & dir(cls):
        if not getattr(cls, name).__module__.startswith("calib_fast."):
            rejections[name] = f"{cls.__name__} has a {name} of its own"
    return PreparedType(factory, choices, rejections, numba.typeof(owner._packed))


def _restore_type(name: str) -> PreparedType:
    kind = object.__new__(PreparedType)
    kind.name = name
    return _live_types.get(name, kind)


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):
    key = PreparedType

    def generic_resolve(self, kind: PreparedType, name: str) -> PreparedType | None:
        is_method = name in kind.rejections and name != "__call__"  # Numba resolves that itself
        return kind.specialize(Call(name)) if is_method else None


@extending.lower_getattr_generic(PreparedType)
def _get_method(context: Any, builder: Any, kind: PreparedType, value: Any, name: str) -> Any:
    return imputils.impl_ret_borrowed(context, builder, kind, value)


@extending.register_model(PreparedType)
class _PreparedModel(extending.models.StructModel):
    def __init__(self, manager: Any, kind: PreparedType) -> None:
        super().__init__(manager, kind, [("packed", kind.packed_type)])


def _warn_of_failure(context: Any, builder: Any) -> None:
    python = context.get_python_api(builder)
    gil = python.gil_ensure()
    message = context.insert_const_string(builder.module, _FAILED_IN_PRANGE)
    category = python.get_c_object("PyExc_RuntimeWarning")
    status = call_llvm(builder, "PyErr_WarnEx", INT32, category, message, INT64(1))
    with builder.if_then(cgutils.is_not_null(builder, status)):  # warnings are errors
        python.err_write_unraisable(python.borrow_none())
    python.gil_release(gil)


def _reraise(context: Any, builder: Any, exception: Any) -> None:
    first_block = builder.block
    status = SimpleNamespace(code=callconv.RETCODE_USEREXC, excinfoptr=exception)
    context.call_conv.return_status_propagate(builder, status)
    # Mark this as a raise. Only then does Numba drop the reference counting around the call, which
    # in a user's loop costs more than a short likelihood.
    mark = builder.module.add_metadata([cgutils.true_bit])
    for instruction in first_block.instructions:
        if instruction.opname == "store" and instruction.operands[1] is builder.function.args[1]:
            instruction.set_metadata("numba_exception_output", mark)


def _emit_guarded_call(context: Any, builder: Any, call: Callable[[], Any], is_float: bool) -> Any:
    """Raise the exception of `call` where it reaches Python; elsewhere warn, and give NaN.

    Numba loses an exception in the body of a ``prange`` and on its worker threads, and leaves the
    loop's output unwritten. An array has no NaN to stand for it, so there the warning must do.
    """
    convention = context.call_conv
    convention.set_try_status(builder)
    result = call()
    exception = convention.check_try_status(builder).excinfo
    convention.unset_try_status(builder)
    has_failed = cgutils.is_not_null(builder, exception)
    with cgutils.if_unlikely(builder, has_failed):
        can_raise = cgutils.false_bit
        if "__numba_parfor_gufunc" not in builder.function.name:
            thread_state = call_llvm(builder, "PyGILState_GetThisThreadState", cgutils.voidptr_t)
            can_raise = cgutils.is_not_null(builder, thread_state)
        with builder.if_else(can_raise) as (on_python_thread, on_worker_thread):
            with on_python_thread:
                _reraise(context, builder, exception)
            with on_worker_thread:
                _warn_of_failure(context, builder)
                if not is_float:
                    _reraise(context, builder, exception)
    return builder.select(has_failed, DOUBLE(math.nan), result) if is_float else result


@extending.lower_builtin(PreparedType, PreparedType, types.VarArg(types.Any))
def _call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, *argument_types = signature.args
    if has_user_code(kind.choices):
        # A cached caller would miss edits to that code. Numba caches nothing with an address.
        address = context.add_dynamic_addr(builder, id(kind), info="user's function")
        address.operands[0].linkage = "weak"  # so that it stays, though nothing reads it
    pairs = [pair for pair in zip(argument_types, values[1:], strict=True) if _is_argument(pair[0])]
    items_type = types.BaseTuple.from_types([item_type for item_type, _ in pairs])
    items = context.make_tuple(builder, items_type, [value for _, value in pairs])
    function_type = kind.resolve_function(context.typing_context)
    function = context.get_function(
        function_type, signature.return_type(kind.packed_type, items_type)
    )
    call = functools.partial(function, builder, [builder.extract_value(values[0], 0), items])
    return _emit_guarded_call(context, builder, call, signature.return_type == types.float64)


@extending.unbox(PreparedType)
def _unbox(kind: PreparedType, value: Any, unboxer: Any) -> Any:
    packed = unboxer.pyapi.object_getattr_string(value, "_packed")
    native = unboxer.unbox(kind.packed_type, packed)
    unboxer.pyapi.decref(packed)
    struct = cgutils.make_anonymous_struct(unboxer.builder, [native.value])
    return extending.NativeValue(struct, is_error=native.is_error, cleanup=native.cleanup)


@imputils.lower_constant(PreparedType)
def _freeze(context: Any, builder: Any, kind: PreparedType, value: Any) -> Any:
    def convert(item_type: Any, item: Any) -> Any:
        if not isinstance(item_type, types.Array):
            return context.get_constant_generic(builder, item_type, item)
        _frozen_arrays[id(item)], array = item, context.make_array(item_type)(context, builder)
        # Numba will not cache code that holds an address, so old observations cannot come back.
        address = context.add_dynamic_addr(builder, item.ctypes.data, info="calib_fast array")
        axes = {"shape": [*map(INT64, item.shape)], "strides": [*map(INT64, item.strides)]}
        data = builder.bitcast(address, array.data.type)
        context.populate_array(array, data=data, itemsize=item.itemsize, meminfo=None, **axes)
        return array._getvalue()

    packed = map_leaves(context, builder, kind.packed_type, value._packed, convert)
    return cgutils.make_anonymous_struct(builder, [packed])
