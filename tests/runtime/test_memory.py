"""The documented memory limits, and a MemoryError before any allocation that cannot fit."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import calib_fast as cf
from calib_fast._runtime import memory as _memory


def measure_peak_bytes(function):
    function()  # compiles
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(3, 6_000_000), (12, 500_000, 3)])
def test_ar1_pairs_of_long_models_stay_within_limit(rng, shape):
    models = rng.random(shape, np.float32)
    options = {"metric": "mahalanobis", "covariance": cf.AR1(1.0, 0.5)}
    assert measure_peak_bytes(lambda: cf.pairwise_distances(models, **options)) < 256e6
    expected = cf.distance(models[0], models[1], **options)
    assert cf.pairwise_distances(models, **options)[0, 1] == pytest.approx(expected, rel=1e-12)


def test_selection_copies_condensed_distances_once(rng):
    condensed = cf.pairwise_distances(rng.normal(size=(2000, 3)), condensed=True)
    assert measure_peak_bytes(lambda: cf.select_models(condensed, 3)) < 2.1 * condensed.nbytes


def test_rounded_distances_are_not_copied(rng):
    distances = cf.pairwise_distances(rng.normal(size=(2000, 3)))
    distances += rng.uniform(-1e-7, 1e-7, distances.shape)
    for function in cf.mds, cf.select_models:
        assert measure_peak_bytes(lambda f=function: f(distances, 3)) < 0.2 * distances.nbytes


@pytest.mark.parametrize("method", ["residuals", "gradient", "pointwise", "sample"])
def test_temporaries_do_not_grow_with_stack(method):
    stack, loglike = (
        np.ones((20_000, 1000)),
        cf.LogNormalLikelihood(np.ones(1000), covariance=cf.AR1()),
    )
    assert (
        measure_peak_bytes(lambda: getattr(loglike, method)(stack, 1.0, 0.5)) < 1.3 * stack.nbytes
    )


def make_periodic_covariance(n):
    return sparse.diags_array(
        [0.1, 0.1, 1, 0.1, 0.1], offsets=[1 - n, -1, 0, 1, n - 1], shape=(n, n)
    )


HUGE_STACK = np.broadcast_to(np.float32(0), (10**6, 1000))
TOO_LARGE = {
    "strided distances": lambda: cf.mds(np.broadcast_to(0.0, (20_000, 20_000))),
    "converted distances": lambda: cf.mds(np.broadcast_to(np.float16(0), (20_000, 20_000))),
    "condensed selection": lambda: cf.select_models(np.zeros(8000 * 7999 // 2, "u1"), 2),
    "landmark axes": lambda: cf.landmark_mds(HUGE_STACK, 500, metric=pytest.fail),
    "periodic covariance": lambda: cf.GaussianLikelihood(
        np.zeros(20_000), covariance=make_periodic_covariance(20_000)
    ),
    "eigenvectors": lambda: cf.feature_space(np.arange(15_000.0)[:, None], 1000, bandwidth=1),
    "coverage": lambda: cf.prior_coverage(cf.Misfit(np.zeros(1000)), HUGE_STACK, noise=1),
    "sample": lambda: cf.GaussianLikelihood(np.zeros(1000), 1).sample(HUGE_STACK),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_allocation_above_available_memory_raises_memory_error(monkeypatch, case):
    monkeypatch.setattr(_memory, "_get_available_memory", lambda: 3e8)
    with pytest.raises(
        MemoryError, match=r"would take [\d,.]+ GB, more than this process can have"
    ):
        TOO_LARGE[case]()
