import platform

import dask
import dask.array as da
import numba
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import calib_fast as cf
from calib_fast._compiler.threads import count_available_threads
from calib_fast._dispatch.pairs import lazy
from tests import reference


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for name, value in {"_MIN_ROWS": 4, "_MAX_ROWS": 16, "_CHUNK_VALUES": 250}.items():
        monkeypatch.setattr(lazy, name, value)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize(("shape", "chunks"), [((21,), (1, 5)), ((21,), -1), ((11, 2), (9, 4, 1))])
@pytest.mark.parametrize("metric", reference.METRICS)
def test_pairs_with_any_chunks(rng, metric, shape, chunks):
    observed, array = rng.uniform(1, 2, shape), rng.normal(size=(29, *shape))
    observed[7:] = np.where(rng.random(observed[7:].shape) < 0.7, np.nan, observed[7:])
    array[28] = array[0]
    misfit = cf.Misfit(observed, metric, **reference.draw_metric_arguments(rng, metric, shape))
    chunked, expected = da.from_array(array, chunks), misfit.pairwise(array)
    assert isinstance(misfit.pairwise(chunked), da.Array)
    square = misfit.pairwise(chunked).compute()
    assert_allclose(square, expected, rtol=1e-12)
    assert_array_equal(square, square.T)
    condensed = misfit.pairwise(chunked, condensed=True)
    assert condensed.shape == (29 * 14,)
    assert_array_equal(condensed, square[np.triu_indices(29, 1)])
    assert_allclose(misfit.pairwise(array[:20], chunked), expected[:20], rtol=1e-12)


@pytest.mark.parametrize("count", [0, 1, 20])
def test_grids_in_xarray_and_extreme_values(rng, count):
    grids = rng.normal(size=(count, 5, 3, 4)) * 1e200
    labeled = xr.DataArray(da.from_array(grids, 2))
    for condensed in False, True:
        result = cf.pairwise_distances(labeled, condensed=condensed)
        assert isinstance(result, da.Array)
        assert_allclose(
            result, cf.pairwise_distances(grids, condensed=condensed), rtol=1e-12, strict=True
        )


def test_pairs_are_lazy_serial_and_computed_once(rng):
    calls = []
    result = cf.pairwise_distances(
        da.ones((30, 3), chunks=7),
        metric=lambda a, b: calls.append(count_available_threads()) or 1.0,
    )
    assert not calls
    assert result.sum().compute() == 30 * 29
    probe_count = 4 * 2 * 4 + 2  # four pairs both ways in each full diagonal block, one in the last
    assert calls == [1] * (30 * 29 // 2 + probe_count)


@numba.njit
def compute_laplace_density(y, f, scale):
    return -abs(y - f) / scale


@pytest.mark.parametrize("chunks", [(7, -1, -1), (3, 4, 1)])
def test_stacks(rng, chunks):
    observed, array, each = (
        rng.normal(size=(9, 2)),
        rng.normal(size=(20, 9, 2)),
        rng.random((20, 1, 1)),
    )
    array[3, 0, 0], misfit = np.nan, cf.Misfit(observed, "LS")
    for call in (
        misfit,
        misfit.per_output,
        lambda x: cf.GaussianLikelihood(observed)(x, sigma=each),
        lambda x: cf.CustomLikelihood(observed, compute_laplace_density)(x, each),
    ):
        result = call(da.from_array(array, chunks))
        assert isinstance(result, da.Array)
        assert result.shape == call(array).shape
        assert_array_equal(result, call(array))
    assert_array_equal(misfit.nearest(da.from_array(array, chunks), 4), misfit.nearest(array, 4))


def test_landmarks(rng):
    array = rng.normal(size=(200, 6))
    lazily, eagerly = (
        cf.landmark_mds(x, n_landmarks=30) for x in (da.from_array(array, (70, 4)), array)
    )
    assert_allclose(lazily, eagerly, atol=1e-12)


def test_errors():
    array = da.where(da.arange(30, chunks=7)[:, None] == 23, np.nan, da.ones((30, 3), chunks=7))
    with pytest.raises(ValueError, match=r"failed runs.*\[23\]"):
        cf.pairwise_distances(array).compute()
    with pytest.raises(ValueError, match=r"store\(\), not out="):
        cf.pairwise_distances(array, out=np.empty((30, 30)))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        cf.pairwise_distances(array[array[:, 0] > 0])


def test_real_cluster_that_loses_worker(run_python):
    run_python("""
    import os, threading, time
    import dask.array as da, distributed, numpy as np
    import calib_fast as cf

    def has_threads():
        return any(thread.name == "calib_fast helper" for thread in threading.enumerate())

    def slowly(chunk):
        time.sleep(0.1)
        return chunk

    if __name__ == "__main__":
        array = np.random.default_rng(0).normal(size=(2000, 300))
        chunked, misfit = da.from_array(array, (130, 200)), cf.Misfit(array[0], "l1")
        expected = misfit.pairwise(array)
        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        with distributed.LocalCluster(n_workers=2, **options) as cluster:
            client = cluster.get_client()
            assert (misfit(chunked).compute() == misfit(array)).all()
            assert (misfit.per_output(chunked).compute() == misfit.per_output(array)).all()
            landmarks = [cf.landmark_mds(x, n_landmarks=50) for x in (chunked, array)]
            np.testing.assert_allclose(*landmarks, atol=1e-9)

            result = misfit.pairwise(chunked.map_blocks(slowly)).persist()
            blocks = distributed.futures_of(result)
            distributed.wait(blocks, return_when="FIRST_COMPLETED")
            assert not all(block.done() for block in blocks)
            os.kill(min(client.run(os.getpid).values()), 9)
            np.testing.assert_allclose(result.compute(), expected, rtol=1e-12)
            assert not any(client.run(has_threads).values())
    """)


def test_lazy_result_copies_call_time_parameters():
    stack, each = da.ones((4, 1), chunks=2), np.ones((4, 1))
    results = (
        cf.GaussianLikelihood([0])(stack, sigma=each),
        cf.CustomLikelihood([0], compute_laplace_density)(stack, each),
    )
    each[:] = 9
    assert_allclose(dask.compute(*results), [[-1.4189385] * 4, [-1] * 4])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates NEON's vector width on x86")
def test_workers_of_another_vector_width(run_python):
    run_python("""
    if __name__ == "__main__":  # a worker must import Numba after its environment is set
        import dask.array as da, numpy as np
        from distributed import Client, LocalCluster
        import calib_fast as cf

        (y,), x, mixing = np.split(np.random.default_rng(0).normal(size=(561, 400)), [1, 161])
        options = {"metric": "mahalanobis", "covariance": mixing @ mixing.T / 400 + np.eye(400)}
        misfit = cf.Misfit(y, **options)
        calls = misfit, misfit.pairwise, lambda x: cf.landmark_mds(x, n_landmarks=40, **options)
        expected = [call(x) for call in calls]
        worker = {"env": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+neon"}}
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
        with LocalCluster(**local, **worker) as cluster, Client(cluster) as client:
            lanes = client.run(lambda: __import__("calib_fast")._compiler.cpu.LANES)
            assert list(lanes.values()) == [2]
            for call, result in zip(calls, expected):
                np.testing.assert_allclose(call(da.from_array(x, (80, -1))), result, atol=1e-10)
    """)
