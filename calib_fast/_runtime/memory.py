"""Rejecting, before any work, an allocation that cannot fit."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from calib_fast._types import Floats, Shape

_CHECK_THRESHOLD = 2**27
"""Bytes. Less is not worth reading the system's files for."""
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def _read_byte_count(file: str, *fields: str) -> int:
    pattern = rf"^(?:{'|'.join(fields)}):\s+(\d+)"
    return 1024 * sum(map(int, re.findall(pattern, (_PROC / file).read_text(), re.MULTILINE)))


def _read_container_limits() -> Iterator[int]:
    """Of this process's control group and of those around it, in either version's layout."""
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        group = Path(path.lstrip("/"))
        for directory in (group, *group.parents) if name else ():
            with contextlib.suppress(OSError, ValueError):  # not mounted, or "max"
                yield int((_CGROUPS / controller / directory / str(name)).read_text())


def _get_available_memory() -> float:
    """Linux grants more than it has, and later kills the process. Other systems fail, or swap."""
    with contextlib.suppress(OSError):
        container_limit = min(_read_container_limits(), default=math.inf)
        in_system = _read_byte_count("meminfo", "MemAvailable", "SwapFree") or math.inf
        return min(container_limit - _read_byte_count("self/status", "RssAnon"), in_system)
    return math.inf


def _make_memory_error(size: int, description: str, remedies: str) -> MemoryError:
    return MemoryError(
        f"{description} would take {size / 1e9:,.1f} GB, more than this process can have; "
        f"{remedies}"
    )


def has_memory(size: int) -> bool:
    return size < _CHECK_THRESHOLD or size <= _get_available_memory()


def check_memory(size: int, description: str, remedies: str) -> None:
    """A MemoryError, with the size and the remedies, unless `size` bytes are available."""
    if size >= _CHECK_THRESHOLD and not has_memory(size):
        raise _make_memory_error(size, description, remedies)


def allocate(shape: Shape, description: str, remedies: str) -> Floats:
    """Uninitialized doubles, if the memory is available."""
    size, description = 8 * math.prod(shape), f"{description}, of shape {shape},"
    check_memory(size, description, remedies)
    try:
        return np.empty(shape)
    except MemoryError, ValueError:
        raise _make_memory_error(size, description, remedies) from None
