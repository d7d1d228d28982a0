"""Pickles that later releases can open: a format number, plain values and plain arrays."""

import inspect
import sys
from types import ModuleType
from typing import Any

from calib_fast._runtime.migrations import FORMAT_1_MODULES, MIGRATIONS

FORMAT = 2
"""Raise this when the state of any class changes after a release, and add to `MIGRATIONS`."""


def _list_own_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "calib_fast"]


def _list_declared_attributes(cls: type) -> set[str]:
    bases = _list_own_bases(cls)
    return {name for base in bases for name in (*vars(base), *inspect.get_annotations(base))}


def register_public_classes(package: ModuleType) -> None:
    """Make pickles name each class as ``calib_fast.X``, and let removed modules resolve to that."""
    for name in package.__all__:
        if isinstance(value := getattr(package, name), type):
            value.__module__ = package.__name__
    for name in FORMAT_1_MODULES:
        sys.modules.setdefault(f"{package.__name__}.{name}", package)


class Serializable:
    """A class declares each of its attributes. By default they are its state."""

    def _get_state(self) -> dict[str, Any]:
        declared = _list_declared_attributes(type(self))
        return {name: value for name, value in vars(self).items() if name in declared}

    def _set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __getstate__(self) -> dict[str, Any]:
        declared = _list_declared_attributes(type(self))
        added = {name: value for name, value in vars(self).items() if name not in declared}
        return {"format": FORMAT, "added": added, **self._get_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (number := state.pop("format")) > FORMAT:
            raise ValueError(
                f"this {type(self).__name__} was pickled in format {number}, and this release "
                f"reads formats up to {FORMAT}; upgrade calib_fast"
            )
        vars(self).update(state.pop("added"))  # by the user, or by a subclass
        for old_format in range(number, FORMAT):
            for base in _list_own_bases(type(self)):
                state = MIGRATIONS[old_format].get(base.__name__, dict)(state)
        self._set_state(state)
