import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import calib_fast as cf
from tests import reference


@pytest.mark.parametrize(
    ("shape", "sigma_shape"),
    [
        ((1,), ()),
        ((37,), ()),
        ((37,), (37,)),
        ((37, 1), (37,)),
        ((21, 3), (3,)),
        ((21, 3), (21, 1)),
        ((21, 3), (21, 3)),
        ((3, 3), (3,)),
    ],
    ids=str,
)
def test_independent_errors(rng, shape, sigma_shape):
    observed, stack = rng.normal(size=shape), rng.normal(size=(5, *shape))
    observed.flat[3::5] = np.nan
    sigma = rng.uniform(0.5, 2, sigma_shape)
    terms = stats.norm.logpdf(observed, stack, sigma[:, None] if shape == (37, 1) else sigma)
    expected = np.nansum(terms.reshape(5, -1), axis=1)
    loglike = cf.GaussianLikelihood(observed, sigma)
    assert_allclose(loglike(stack), expected, rtol=1e-13)
    assert_array_equal([loglike(model) for model in stack], loglike(stack))
    assert_allclose(cf.log_likelihood(observed, stack[0], sigma), expected[0], rtol=1e-13)


def draw_banded(rng, n, bandwidth):
    root = np.tril(np.triu(rng.uniform(-1, 1, (n, n)), -bandwidth)) / bandwidth + 2 * np.eye(n)
    return root @ root.T


COVARIANCES = {
    "dense": lambda rng: reference.draw_covariance(rng, 71),
    "two": lambda rng: reference.draw_covariance(rng, 2),
    "whole panels": lambda rng: reference.draw_covariance(rng, 64),
    "diagonal": lambda rng: np.diag(rng.uniform(1, 2, 50)),
    "tridiagonal": lambda rng: draw_banded(rng, 150, 1),
    "wide band": lambda rng: draw_banded(rng, 450, 27),
}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("kind", COVARIANCES)
def test_covariance(rng, kind, form):
    covariance = COVARIANCES[kind](rng)
    n = len(covariance)
    observed, stack = rng.normal(size=(n, 3)), rng.normal(size=(20, n, 3))
    observed[1::7, 1] = np.nan
    expected = 0
    for j, used in enumerate(~np.isnan(observed.T)):
        normal = stats.multivariate_normal(observed[used, j], covariance[np.ix_(used, used)])
        expected += normal.logpdf(stack[:, used, j])
    loglike = cf.GaussianLikelihood(observed, covariance=form(covariance))
    assert_allclose(loglike(stack), expected, rtol=1e-12)
    assert_allclose(loglike(stack[0]), expected[0], rtol=1e-12)
    assert_allclose(
        loglike.pointwise(stack, conditioning="sequential").sum(axis=(1, 2)), expected, rtol=1e-12
    )
    stack[1, -1, 0], expected[1] = np.inf, -np.inf
    assert_allclose(loglike(stack), expected, rtol=1e-12)


def test_long_banded_covariance_is_linear_in_size(rng):
    n, theta = 200_000, 0.4
    covariance = sparse.diags_array([theta, 1 + theta**2, theta], offsets=[-1, 0, 1], shape=(n, n))
    shocks = rng.normal(size=n + 1)
    reduced = cf.GaussianLikelihood(
        shocks[1:] + theta * shocks[:-1], covariance=covariance
    ).residuals(np.zeros(n))
    assert_allclose(reduced[50:], shocks[51:], atol=1e-12)  # a moving average gives its shocks back


def test_definiteness_is_checked_on_correlation():
    sigma = np.array([1e-6, 1e6])
    for correlation in np.eye(2), np.array([[1, 0.5], [0.5, 1]]):
        value = cf.log_likelihood(sigma, [0, 0], covariance=correlation * np.outer(sigma, sigma))
        assert_allclose(
            value, stats.multivariate_normal(cov=correlation).logpdf([1, 1]), rtol=1e-13
        )


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[2, 2], [2, 2]], "positive definite"),
        ([[1, 2], [2, 1]], "positive definite"),
        ([[1, 0], [0, 0]], r"entry \(1, 1\) is 0"),
        ([[1, 0.5], [0.4, 1]], r"symmetric.*\(0, 1\) is 0.5"),
        ([[1, np.nan], [np.nan, 1]], "finite"),
        ([[np.inf, 0], [0, 1]], "finite"),
        ([1, 1], r"shape \(2,\), expected \(2, 2\)"),
    ],
)
def test_invalid_covariance(covariance, message):
    with pytest.raises(ValueError, match=f"covariance.*{message}"):
        cf.GaussianLikelihood([1, 2], covariance=covariance)


def test_invalid_banded_covariance(rng):
    covariance = draw_banded(rng, 200, 1)
    covariance[7, 8] += 0.1
    with pytest.raises(ValueError, match=r"symmetric.*\(7, 8\)"):
        cf.GaussianLikelihood(np.ones(200), covariance=covariance)
    covariance[7, 8] = covariance[8, 7] = 100
    with pytest.raises(ValueError, match=r"positive definite.*up to 8"):
        cf.GaussianLikelihood(np.ones(200), covariance=covariance)


@pytest.mark.parametrize("n", [3, 10, 60])
def test_rank_deficient_sample_covariance_raises(rng, n):
    for _ in range(30):
        with pytest.raises(ValueError, match="positive definite"):
            cf.GaussianLikelihood(np.ones(n), covariance=np.cov(rng.normal(size=(n, n))))


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
def test_sigma_must_be_positive_where_there_is_observation(bad):
    with pytest.raises(ValueError, match=r"sigma must be positive.*index 1"):
        cf.GaussianLikelihood([1, 2], [1, bad])
    assert cf.log_likelihood([1, np.nan], [1, 5], [1, bad]) == cf.log_likelihood([1], [1], 1)


def test_sigma_or_covariance():
    with pytest.raises(ValueError, match="not both"):
        cf.GaussianLikelihood([1], 1, covariance=[[1]])
    with pytest.raises(ValueError, match="needs sigma"):
        cf.log_likelihood([1], [1])
    with pytest.raises(ValueError, match="grid"):
        cf.GaussianLikelihood(np.ones((2, 2, 2)), 1)


@pytest.mark.parametrize("shape", [(1201,), (451, 4), (460, 1)])
@pytest.mark.parametrize("has_missing", [False, True])
def test_large_dense_covariance_matches_kernels(rng, shape, has_missing):
    n, observed, stack = shape[0], rng.uniform(1, 2, shape), rng.uniform(1, 2, (6, *shape))
    if has_missing:
        observed.flat[[3, 50]] = stack[0].flat[[3, 50]] = np.nan
    stack[1].flat[7], stack[2].flat[-1] = np.nan, np.inf
    covariance = reference.draw_covariance(rng, n)
    for prepared, failure in (
        (cf.LogNormalLikelihood(observed, covariance=covariance), -np.inf),
        (cf.Misfit(observed, "mahalanobis", covariance=covariance), np.inf),
    ):
        # Compiled code keeps to the kernels, which other tests hold to the formulas.
        expected = [score_in_kernels(prepared, model) for model in stack]
        assert expected[1] == expected[2] == failure
        assert_allclose(prepared(stack), expected, rtol=1e-12)
        assert_allclose([prepared(model) for model in stack], expected, rtol=1e-12)
        assert type(prepared(stack[0])) is float
        alone = [prepared.residuals(model) for model in stack]
        assert_allclose(prepared.residuals(stack), alone, atol=1e-12)


@numba.njit
def score_in_kernels(prepared, predicted):
    return prepared(predicted)


@pytest.mark.parametrize("shape", [(1,), (77,), (77, 1), (1, 3), (700, 3)])
def test_one_off_calls_are_bitwise_identical(rng, shape):
    y, f, sigmas = rng.uniform(1, 2, (3, *shape))
    for sigma in 3, 0.7, sigmas:
        assert cf.log_likelihood(y, f, sigma) == cf.GaussianLikelihood(y, sigma)(f)
    for metric in "euclidean", "l1", "LS":
        assert cf.distance(y, f, metric) == cf.Misfit(y, metric)(f)
    for wrong in 0.0, -sigmas, sigmas * np.nan, np.inf:
        with pytest.raises(ValueError, match="sigma must be positive"):
            cf.log_likelihood(y, f, wrong)
    with pytest.raises(ValueError, match="no observations"):
        cf.distance(y * np.nan, f)


@pytest.mark.parametrize("bandwidth", [2, 7, 25])
def test_wide_banded_covariance(rng, bandwidth):
    lags = np.abs(np.subtract.outer(range(450), range(450)))
    covariance, (y, f) = (
        np.maximum(1 - lags / (bandwidth + 1), 0) + np.eye(450),
        rng.normal(size=(2, 450)),
    )
    expected = stats.multivariate_normal(y, covariance).logpdf(f)
    assert_allclose(cf.log_likelihood(y, f, covariance=covariance), expected, rtol=1e-12)


def test_log_likelihood_requires_noise():
    with pytest.raises(ValueError, match="log_likelihood needs sigma= or covariance="):
        cf.log_likelihood([1], [2])
