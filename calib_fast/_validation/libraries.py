"""Recognizing other libraries' arrays, without importing those libraries."""

import sys
from typing import Any

import numpy as np


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance`, for classes of a `module` that may be absent, or still being imported."""
    if (loaded := sys.modules.get(module)) is None:
        return False
    return isinstance(value, tuple([getattr(loaded, name, ()) for name in classes]))


def is_pandas(value: object) -> bool:
    return is_instance(value, "pandas", "Series", "DataFrame")


def is_masked(value: object) -> bool:
    return is_instance(value, "numpy.ma", "MaskedArray")


def is_dask(value: object) -> bool:
    return type(value) is not np.ndarray and is_instance(value, "dask.array", "Array")


def to_narwhals(value: Any) -> Any:
    """A Polars, Arrow or similar table or column, behind Narwhals' interface; or else None."""
    if not hasattr(type(value), "__arrow_c_stream__"):
        return None
    import narwhals

    table = narwhals.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    return table if isinstance(table, narwhals.DataFrame | narwhals.Series) else None
