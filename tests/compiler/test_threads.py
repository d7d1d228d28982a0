"""Threads, forks and start-up, each in an interpreter of its own."""

import sys
import types

import numpy as np
import pytest
import threadpoolctl
from scipy.linalg import lapack

import calib_fast as cf

WORK = """
    import multiprocessing, os
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np

    def work(_=None):
        import calib_fast as cf
        x = np.random.default_rng(0).normal(size=(700, 300))
        distances = cf.pairwise_distances(x)
        bits = distances.tobytes() + cf.distance(x[0], np.tile(x, (4, 1))).tobytes()
        return bits, cf.mds(distances).eigenvalues

    def check(results, expected):
        for bits, eigenvalues in results:
            assert bits == expected[0]
            np.testing.assert_allclose(eigenvalues, expected[1], rtol=1e-10)
"""


def test_pools_and_thread_counts(run_python):
    script = """
    import numba, pytest, threading
    expected = work()
    assert threading.active_count() == 3
    with pytest.raises(ValueError, match="not initialized"):  # so a child may still use prange
        numba.threading_layer()
    multiprocessing.set_start_method("fork")  # still the user's choice
    with multiprocessing.Pool(2) as pool:
        check(pool.map_async(work, range(2)).get(120), expected)
    with ThreadPoolExecutor(3) as pool:
        check(pool.map(work, range(6)), expected)
    from calib_fast._compiler.threads import count_available_threads
    for count in 1, 2:
        numba.set_num_threads(count)
        assert count_available_threads() == count
        check([work()], expected)
    """
    run_python(WORK + script, NUMBA_NUM_THREADS=3)


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP is Linux's")
def test_first_import_after_fork(run_python):
    script = """
    import numba
    numba.njit(parallel=True)(lambda x: x.sum())(np.ones(1000))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results = pool.map_async(work, range(1)).get(120)
    check(results, work())
    """
    run_python(WORK + script, NUMBA_THREADING_LAYER="omp")


def test_import_loads_no_extra_library_and_single_calls_start_no_thread(run_python):
    run_python("""
    import sys, threading
    import numba, numpy as np, pytest
    from numba.core import event

    before = set(sys.modules)
    with event.install_recorder("numba:compile") as compilations:
        import calib_fast as cf
    assert not compilations.buffer
    loaded = set(sys.modules) - before
    light = {"calib_fast", "__mp_main__", "numba", "numpy", *sys.stdlib_module_names}
    assert [name for name in loaded if name.split(".")[0] not in light] == []

    y = np.ones(10**6)
    cf.GaussianLikelihood(y, 1)(y), cf.Misfit(y)(y)
    dense = cf.GaussianLikelihood(y[:900], covariance=np.eye(900) + 1)
    dense(y[:900]), dense.gradient(y[:900])
    assert threading.active_count() == 1
    with pytest.raises(ValueError, match="not initialized"):
        numba.threading_layer()
    """)


def test_metric_with_parallel_loops_of_its_own(run_python):
    script = """
    import numba, numpy as np
    import calib_fast as cf

    total = numba.njit(parallel=True)(lambda x: x.sum())
    metric = numba.njit(lambda y, f: total(f - y))
    assert (cf.distance(np.zeros(100), np.ones((1000, 100)), metric) == 100).all()
    """
    run_python(script, NUMBA_THREADING_LAYER="workqueue")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_fork_while_another_thread_compiles(run_python):
    run_python("""
    import multiprocessing, threading, time
    from numba.core.compiler_lock import global_compiler_lock
    import calib_fast as cf

    def compile_slowly():
        with global_compiler_lock:
            started.set()
            time.sleep(0.5)

    started = threading.Event()
    threading.Thread(target=compile_slowly).start()
    started.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(cf.distance, ([0], [2])).get(60) == 2
    """)


def test_threads_that_start_the_pool_together_share_one(run_python):
    script = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np
    import calib_fast as cf

    stack, misfit = np.ones((20_000, 100)), cf.Misfit(np.zeros(100))
    with ThreadPoolExecutor(4) as pool:
        assert (np.array([*pool.map(misfit, [stack] * 40)]) == 10).all()
    assert threading.active_count() == 2
    """
    run_python(script, NUMBA_NUM_THREADS=2)


def test_every_task_runs_once_whether_helpers_poll_or_sleep(run_python):
    """With more threads than cores, some are descheduled in every state."""
    script = """
    import time
    import numpy as np
    from calib_fast._compiler.jit import inline
    from calib_fast._compiler.tasks import Tasks

    @Tasks
    @inline
    def count_runs(task, counts, length):
        total = 0.0
        for k in range(length):
            total = np.sqrt(total + k)
        counts[task] += total >= 0

    rng = np.random.default_rng(0)
    for _ in range(3000):
        counts = np.zeros(rng.integers(2, 40), int)
        count_runs(len(counts), 1e5, counts, int(10 ** rng.uniform(0, 4)), is_measured=True)
        assert (counts == 1).all()
        time.sleep(rng.choice([0, 0, 0, 2e-4]))

    process_start, own_start = time.process_time(), time.thread_time()
    count_runs(400, 1e8, np.zeros(400, int), 50_000, is_measured=True)
    assert time.thread_time() - own_start < 0.8 * (time.process_time() - process_start)
    time.sleep(0.1)
    process_start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - process_start < 0.03  # idle helpers sleep
    """
    run_python(script, NUMBA_NUM_THREADS=6)


def test_library_that_another_thread_is_still_importing(monkeypatch):
    monkeypatch.setitem(sys.modules, "astropy.units", types.ModuleType("astropy.units"))
    assert cf.distance([0.0], np.ma.array([2.0])) == 2


@pytest.mark.parametrize("size", [20, 60, 500])
def test_small_factorizations_use_one_blas_thread(monkeypatch, size):
    thread_counts, factorize = set(), lapack.dpotrf

    def record_threads(*arguments, **options):
        libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        thread_counts.add(min(library["num_threads"] for library in libraries))
        return factorize(*arguments, **options)

    monkeypatch.setattr(lapack, "dpotrf", record_threads)
    cf.GaussianLikelihood(np.ones(size), covariance=np.eye(size) + 0.3)
    assert thread_counts == {1}
