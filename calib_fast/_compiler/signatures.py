"""What Numba's types tell of a user's compiled function and its arguments."""

from typing import Any

import numba
import numpy as np
from numba import types

from calib_fast._compiler.objects import PreparedType

_IMMUTABLE_TYPES = int, float, complex, str, bytes, np.number, np.bool_, type(None)


def make_shareable(value: Any) -> Any:
    """A tuple with its arrays as read-only views; None if it holds anything else mutable.

    Numba rejects most writes to such an array, so a function that compiles with them is probably
    safe to run on several threads.
    """
    items = []
    for item in value:
        if type(item) is np.ndarray:
            item = item.view()
            item.flags.writeable = False
        elif isinstance(item, tuple):
            if (item := make_shareable(item)) is None:
                return None
        elif not isinstance(item, _IMMUTABLE_TYPES) and not _is_code(item):
            return None
        items.append(item)
    return getattr(value, "_make", tuple)(items)


def _is_code(value: Any) -> bool:
    return isinstance(getattr(value, "_numba_type_", None), PreparedType | types.Dispatcher)


def _get_rank(kind: Any) -> int:
    """The number of axes of an array of real numbers, 0 for a number, and otherwise -1."""
    element = kind.dtype if type(kind) is types.Array else kind
    return getattr(kind, "ndim", 0) if isinstance(element, types.Float | types.Integer) else -1


def find_result_ranks(function: Any, *arguments: Any) -> int | tuple[int, ...] | None:
    """Compile `function` for `arguments`: the rank of each result, or None if that fails."""
    try:
        kinds = tuple(map(numba.typeof, arguments))
        signature = types.Dispatcher(function).get_call_type(function.typingctx, kinds, {})
    except Exception:  # Numba raises many types; a call from Python will report it
        return None
    if signature is None:
        return None
    result = signature.return_type
    if isinstance(result, types.BaseTuple):
        return tuple(map(_get_rank, result))
    return _get_rank(result)
