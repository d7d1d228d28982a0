"""Rounding in covariances and distance matrices is removed; anything else names its cause."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import pdist, squareform

import calib_fast as cf
from tests import reference


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("bandwidth", [2, 400])
def test_covariance_is_its_mean_with_its_transpose(rng, form, bandwidth):
    n = 400
    is_inside = np.abs(np.subtract.outer(range(n), range(n))) <= bandwidth
    printed = (reference.ar1_covariance(1, 0.3, n) + rng.uniform(0, 9e-5, (n, n))) * is_inside
    printed *= np.outer(*[rng.uniform(1, 1e3, n)] * 2)
    observed = rng.normal(size=n)
    expected = stats.multivariate_normal(cov=(printed + printed.T) / 2).logpdf(observed)
    assert_allclose(
        cf.log_likelihood(observed, np.zeros(n), covariance=form(printed)), expected, rtol=1e-10
    )
    printed[301, 300] *= 1.01
    with pytest.raises(ValueError, match=r"symmetric, but entry \(30[01], 30[01]\)"):
        cf.GaussianLikelihood(observed, covariance=form(printed))


@pytest.mark.parametrize("size", [30, 450])
@pytest.mark.parametrize("order", ["C", "F"])
def test_distances_are_read_without_their_rounding(rng, size, order):
    points = rng.normal(size=(size, 3))
    points[1] = points[0]
    exact = squareform(pdist(points))
    rounded = exact + rng.uniform(-2e-7, 2e-7, exact.shape) * exact.max()
    rounded[0, 1] = rounded[1, 0] = -9e-4 * exact.max()
    np.fill_diagonal(rounded, rng.uniform(-9e-4, 9e-4, size) * exact.max())
    cleaned = np.maximum(rounded + rounded.T, 0) / 2 * (1 - np.eye(size))
    rounded = np.asarray(rounded, order=order)
    space = pickle.loads(pickle.dumps(cf.mds(rounded, 3)))
    assert_allclose(space, cf.mds(cleaned, 3), atol=1e-9)
    assert_allclose(space.spectrum, cf.mds(cleaned).spectrum, atol=1e-10)
    assert_allclose(space.transform(rounded[0]), space.transform(np.maximum(rounded[0], 0)))
    for among in None, range(0, size, 2):
        actual, expected = (cf.select_models(d, 3, among=among) for d in (rounded, cleaned))
        assert_array_equal(actual.labels, expected.labels)
        assert actual.cost == pytest.approx(expected.cost, rel=1e-13)
    condensed = squareform(rounded, checks=False)
    assert_allclose(cf.mds(condensed), cf.mds(np.maximum(condensed, 0)), atol=1e-9)


DISTANCES = squareform([3.0, 4.0, 5.0])


@pytest.mark.parametrize(
    ("distances", "cause"),
    [
        (np.triu(DISTANCES), "only one triangle"),
        (np.tril(DISTANCES), "only one triangle"),
        (np.exp(-DISTANCES), "similarities"),
        (1 - DISTANCES / 3, "similarities"),
        (DISTANCES + 0.01 * np.eye(3), "zero on the diagonal"),
        (DISTANCES + 1e-5 * np.eye(3, k=1), r"symmetric, got 3.00001 at index \(0, 1\)"),
        (squareform([3.0, 4.0, -0.01]), r"non-negative, got -0.01 at index \(1, 2\)"),
    ],
)
def test_invalid_distances_name_cause(distances, cause):
    with pytest.raises(ValueError, match=cause):
        cf.mds(distances)


def test_invalid_covariances_name_cause(rng):
    for covariance, cause in (
        (np.cov(rng.normal(size=(6, 4))), "fewer members than observations is rank-deficient"),
        (3 * np.ones((6, 6)) - 2 * np.eye(6), "negative eigenvalue"),
        (np.ones(6), "give sigma"),
        (2.0, "give sigma"),
    ):
        with pytest.raises(ValueError, match=cause):
            cf.GaussianLikelihood(np.zeros(6), covariance=covariance)


@pytest.mark.parametrize("corrupt", [np.triu, np.negative])
def test_diverged_run_does_not_widen_tolerance_of_other_members(rng, corrupt):
    distances = squareform(pdist(rng.normal(size=(50, 3))))
    distances[0, 1:] = distances[1:, 0] = 1e5
    distances[1:, 1:] = corrupt(distances[1:, 1:])
    with pytest.raises(ValueError, match=r"symmetric|non-negative"):
        cf.select_models(distances, 5)
