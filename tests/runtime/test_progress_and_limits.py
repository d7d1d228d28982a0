"""Progress, Ctrl-C, and memory errors that are raised before any work."""

import io
import sys
from unittest import mock

import numpy as np
import pytest

import calib_fast as cf
from calib_fast._runtime import memory as _memory
from calib_fast._runtime import progress as _progress

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "progress", "delay", "is_shown"),
    [
        (Terminal, None, 0, True),
        (Notebook, None, 0, True),
        (io.StringIO, None, 0, False),
        (Terminal, None, 1e6, False),
        (Terminal, False, 0, False),
        (io.StringIO, True, 1e6, True),
    ],
)
@pytest.mark.parametrize("function", [cf.pairwise_distances, cf.landmark_mds])
def test_progress_bar_visibility(rng, monkeypatch, function, stream, progress, delay, is_shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(_progress, "_DELAY", delay)
    function(rng.random((1100, 1000)), progress=progress)
    assert "100%" in sys.stderr.getvalue() if is_shown else not sys.stderr.getvalue()


@linux_only
def test_ctrl_c_stops_each_kernel_and_leaves_it_usable(run_python):
    run_python(
        """
    import signal, time
    import numba, numpy as np
    import calib_fast as cf

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    x = np.random.default_rng(0).normal(size=(20_000, 400))
    slow = numba.njit(lambda y, f: np.sort(np.outer(f[:90], y[:90]).ravel())[9])
    space = cf.landmark_mds(x, 200, n_landmarks=300)
    for work, large in (
        (lambda n: cf.pairwise_distances(np.broadcast_to(x.ravel(), (n, x.size))[:, : n**2]), 2000),
        (lambda n: cf.distance(x[0], x[:n], slow), 20_000),
        (lambda n: cf.feature_space(x[:n], 30).coordinates, 20_000),
        (lambda n: cf.select_models(space, 20, among=range(n)).indices, 20_000),
    ):
        before = work(400)
        signal.setitimer(signal.ITIMER_REAL, 0.4)
        started = time.thread_time()  # not the clock, which a busy machine would stretch
        try:
            work(large)
            raise AssertionError("the work ended before it was interrupted")
        except KeyboardInterrupt:
            assert time.thread_time() - started < 1.4
        assert (work(400) == before).all()
    """,
        NUMBA_NUM_THREADS=2,
    )


@linux_only
def test_memory_error_under_address_space_limit(run_python):
    run_python("""
    import resource
    import numpy as np, pytest
    import calib_fast as cf

    def never(a, b):
        raise AssertionError("work has begun")

    resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)
    with pytest.raises(MemoryError, match=r"7.2 GB.*condensed=True.*memory map.*landmark_mds"):
        cf.pairwise_distances(np.zeros((30_000, 1)), metric=never)
    with pytest.raises(MemoryError, match=r"8,000.0 GB.*feature_space"):
        cf.rbf_kernel(np.arange(1e6)[:, None])
    """)


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/job/step", {"job/memory.max": "300000000", "job/step/memory.max": "max"}),
        ("4:memory:/docker/1", {"memory/memory.limit_in_bytes": "300000000"}),
        ("0::/", {"meminfo": "MemAvailable: 150000 kB\nSwapFree: 50000 kB"}),
    ],
)
def test_allocation_above_cgroup_limit_raises_memory_error(tmp_path, monkeypatch, group, files):
    usual = {
        "self/cgroup": group,
        "self/status": "RssAnon:\t 100000 kB",
        "meminfo": "MemAvailable: 9999999 kB",
    }
    for name, text in (usual | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_memory, "_PROC", tmp_path)
    monkeypatch.setattr(_memory, "_CGROUPS", tmp_path)
    assert _memory.allocate((190 * 10**6 // 8,), "", "").nbytes == 190e6
    with pytest.raises(MemoryError, match=r"0\.3 GB"):
        cf.pairwise_distances(np.zeros((6000, 1)))


def test_progress_bar_delay(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with mock.patch.object(_progress, "time") as clock:
        clock.monotonic.side_effect = 0, 1.9, 2.1
        with _progress.open_progress_bar(None, "work") as progress_callback:
            progress_callback(0.1)
            assert not sys.stderr.getvalue()
            progress_callback(0.1)
    assert "20%" in sys.stderr.getvalue()


@linux_only
def test_oversized_results_raise_memory_error():
    stack, loglike = np.broadcast_to(0.0, (10**6, 10**6)), cf.GaussianLikelihood(np.zeros(10**6), 1)
    for call in loglike.residuals, loglike.pointwise:
        with pytest.raises(MemoryError, match=r"8,000\.0 GB.*fewer members"):
            call(stack)
    with pytest.raises(MemoryError, match="lower n_landmarks"):
        cf.landmark_mds(stack, n_landmarks=10**6)


def test_failed_allocation_lists_remedies(monkeypatch):
    monkeypatch.setattr(_memory, "_get_available_memory", lambda: np.inf)
    with pytest.raises(MemoryError, match="ask for less"):
        _memory.allocate((2**40, 2**40), "the result", "ask for less")


class Log:
    """What a GUI or a logging adapter substitutes for a stream."""

    def write(self, text):
        return len(text)


def make_closed_stream():
    with io.StringIO() as stream:
        return stream


@pytest.mark.parametrize("stream", [Log(), None, make_closed_stream()])
@pytest.mark.parametrize("progress", [None, True])
def test_unusual_stderr_does_not_lose_result(monkeypatch, stream, progress):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_progress, "_DELAY", 0)
    assert cf.pairwise_distances(np.eye(3), metric=lambda a, b: 1.0, progress=progress).sum() == 6
