"""A disk cache that never returns stale or corrupt machine code.

Numba's own cache looks only at the file that defines a function, ignores the compiler's settings,
has no checksum, and numbers a function's signatures in an index that two processes can fill at
once. Here each compiled signature has one file, named after everything that its code depends on.
"""

import contextlib
import hashlib
import pickle
import re
import uuid
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize

from calib_fast._compiler.cpu import LANES, REGISTERS

_RUNTIME_SETTINGS = re.compile("THREAD|CACHE|CUDA|WARN|COLOR")
"""Numba's settings that do not affect machine code. Any other, known or not, is part of the key."""
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def compute_digest(*parts: object) -> str:
    """A short name for `parts` that is the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _read_sources(directory: Traversable) -> Iterator[bytes]:
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _read_sources(entry)


SOURCE_DIGEST = hashlib.sha256(b"".join(_read_sources(resources.files("calib_fast")))).hexdigest()
"""Of the sources as they are at import: an upgrade may replace them under a running process."""


def _get_compiler_settings() -> list[tuple[str, Any]]:
    settings = sorted(vars(numba.config).items())
    return [(k, value) for k, value in settings if k.isupper() and not _RUNTIME_SETTINGS.search(k)]


class _ChecksummedFiles:
    """The storage behind a Numba cache: a file for each key, which starts with its SHA-256."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix

    def _get_path(self, key: str) -> Path:
        return Path(f"{self._prefix}-{key}.nbc")

    def load(self, key: str) -> Any:
        content = self._get_path(key).read_bytes()
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        is_intact = checksum == hashlib.sha256(key.encode() + payload).digest()
        return pickle.loads(payload) if is_intact else None

    def save(self, key: str, data: Any) -> None:
        path, payload = self._get_path(key), serialize.dumps(data)
        temporary = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            temporary.write_bytes(hashlib.sha256(key.encode() + payload).digest() + payload)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


class KernelCache(caching.FunctionCache):
    """The cache of one kernel. A full, read-only or corrupt one costs time, never an error."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedFiles(Path(self._cache_path, self._impl.filename_base))

    def _index_key(self, sig: Any, codegen: Any) -> str:
        versions = numba.__version__, llvmlite.__version__, np.__version__
        target = codegen.magic_tuple(), LANES, REGISTERS
        return compute_digest(SOURCE_DIGEST, versions, target, _get_compiler_settings(), str(sig))

    def _guard_against_spurious_io_errors(self) -> contextlib.suppress:
        return contextlib.suppress(OSError)


def attach_cache(dispatcher: Any) -> None:
    """Cache `dispatcher` on disk, if there is a directory to write to."""
    # RuntimeError: there is none. OSError: an upgrade has removed the kernel's source file.
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher._cache = KernelCache(dispatcher.py_func)
