"""Progress bars for long computations."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

type ProgressCallback = Callable[[float], None] | None
"""Called with the fraction of the work that was completed since the last call."""

_DELAY = 2.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left"


def scale_progress(progress_callback: ProgressCallback, fraction: float) -> ProgressCallback:
    """The callback for a step that is `fraction` of the whole."""
    return None if progress_callback is None else lambda done: progress_callback(done * fraction)


def _is_interactive(stream: Any) -> bool:
    """A GUI or a logging adapter may have replaced a stream with any object that can write."""
    with contextlib.suppress(AttributeError, ValueError):  # no `isatty`, or closed
        return type(stream).__module__.startswith("ipykernel") or stream.isatty()
    return False


def _open_bar(label: str, done: float) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # a second thread makes a later fork unsafe

    Bar.set_lock(threading.RLock())  # its own would fix multiprocessing's start method
    is_closed = sys.stderr is None or getattr(sys.stderr, "closed", False)
    options = {"bar_format": _FORMAT, "miniters": 0, "disable": is_closed}
    return Bar(desc=label, total=1.0, initial=done, **options)


@contextlib.contextmanager
def open_progress_bar(is_requested: bool | None, label: str) -> Iterator[ProgressCallback]:
    """With None, a bar appears on a terminal or in a notebook once the work has proved long."""
    due, done, bar = time.monotonic() + (0 if is_requested else _DELAY), 0.0, None

    def progress_callback(fraction: float) -> None:
        nonlocal done, bar
        done = min(done + fraction, 1.0)
        if bar is not None:
            bar.update(done - bar.n)
        elif time.monotonic() >= due and (is_requested or _is_interactive(sys.stderr)):
            bar = _open_bar(label, done)

    try:
        yield progress_callback if is_requested or is_requested is None else None
    finally:
        if bar is not None:
            bar.close()
