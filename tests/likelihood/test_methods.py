"""`residuals`, `gradient` and `sample`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import calib_fast as cf
from tests import reference

N = 125
TRIDIAGONAL = 2 * np.eye(N) + 0.7 * (np.eye(N, k=1) + np.eye(N, k=-1))
LIKELIHOODS = {
    "normal": lambda y, rng: cf.GaussianLikelihood(y, rng.uniform(1, 2, y.shape)),
    "dense": lambda y, rng: cf.GaussianLikelihood(y, covariance=reference.draw_covariance(rng, N)),
    "banded": lambda y, rng: cf.GaussianLikelihood(y, covariance=TRIDIAGONAL),
    "ar1": lambda y, rng: cf.GaussianLikelihood(y, covariance=cf.AR1([1, 2], [0.8, -0.5])),
    "log-normal": lambda y, rng: cf.LogNormalLikelihood(y, covariance=cf.AR1(0.3, 0.6)),
    "t": lambda y, rng: cf.StudentTLikelihood(y, dof=4, covariance=cf.AR1(0.7, 0.5)),
}
MISFITS = {
    metric: lambda y, rng, metric=metric: cf.Misfit(
        y, metric, output_weights=[2, 0.3], **reference.draw_metric_arguments(rng, metric, y.shape)
    )
    for metric in reference.METRICS
}


@pytest.fixture
def observed(rng):
    values = rng.uniform(1, 3, (N, 2))
    values[[0, 7, 8, 60], 1] = np.nan
    return values


def compute_central_differences(function, at, step=1e-6):
    """`function` takes a stack."""
    steps = step * np.eye(at.size).reshape(-1, *at.shape)
    return ((function(at + steps) - function(at - steps)) / (2 * step)).reshape(at.shape)


@pytest.mark.parametrize("kind", MISFITS | LIKELIHOODS)
def test_gradient_matches_finite_differences(rng, observed, kind):
    prepared, stack = (MISFITS | LIKELIHOODS)[kind](observed, rng), rng.uniform(1, 3, (2, N, 2))
    gradient = prepared.gradient(stack[0])
    assert_allclose(gradient, compute_central_differences(prepared, stack[0]), rtol=1e-6, atol=2e-6)
    assert_allclose(prepared.gradient(stack)[0], gradient, rtol=1e-11, atol=1e-14)

    stack[1, 3, 1] = np.inf
    for method in prepared.gradient, prepared.residuals:
        values = method(stack)
        assert_array_equal(np.isnan(values[1, :, 1]), ~np.isnan(observed[:, 1]))
        assert np.isfinite(values[0]).all()
        assert np.isfinite(values[1, :, 0]).all()
        assert not values[:, np.isnan(observed)].any()


@pytest.mark.parametrize("kind", ["normal", "ar1", "log-normal", "t"])
def test_gradient_in_sigma(rng, observed, kind):
    loglike, (predicted, sigma) = LIKELIHOODS[kind](observed, rng), rng.uniform(1, 3, (2, N, 2))
    stack = np.broadcast_to(predicted, (predicted.size, N, 2))
    expected = compute_central_differences(lambda sigmas: loglike(stack, sigma=sigmas), sigma)
    assert_allclose(loglike.gradient(predicted, sigma=sigma, wrt="sigma"), expected, atol=2e-6)


def test_invalid_wrt():
    loglike = cf.GaussianLikelihood([1, 2], covariance=np.eye(2))
    for wrt, message in ("rho", "'predicted' or 'sigma'"), ("sigma", "covariance matrix"):
        with pytest.raises(ValueError, match=message):
            loglike.gradient([1, 2], wrt=wrt)


@pytest.mark.parametrize("metric", MISFITS)
def test_residual_norm_is_distance_and_gradient_is_zero_at_kink(rng, observed, metric):
    misfit, predicted = MISFITS[metric](observed, rng), rng.normal(size=(N, 2))
    e = misfit.residuals(predicted)
    norms = {"l1": np.abs(e).sum(), "euclidean": np.linalg.norm(e)}
    assert_allclose(
        norms.get(metric, np.linalg.norm(e, axis=0).sum()), misfit(predicted), rtol=1e-13
    )
    assert not misfit.gradient(observed).any()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_gradient_at_any_scale(scale):
    assert_allclose(cf.Misfit([0, 0]).gradient([3 * scale, 4 * scale]), [0.6, 0.8])


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_samples_whiten_to_standard_density(rng, observed, kind):
    loglike, predicted = LIKELIHOODS[kind](observed, rng), np.broadcast_to(observed, (200, N, 2))
    samples = loglike.sample(predicted, seed=3)
    assert_array_equal(samples, loglike.sample(predicted, seed=3))
    assert_array_equal(np.isnan(samples), np.isnan(predicted))
    e = loglike.residuals(samples)
    assert (
        stats.kstest(e[~np.isnan(predicted)], stats.t(4).cdf if kind == "t" else "norm").pvalue
        > 1e-3
    )
    assert abs(np.mean(np.sign(e[:, 1:] * e[:, :-1]))) < 0.02


def test_samples_have_covariance():
    loglike = cf.GaussianLikelihood([0, 0, np.nan, 0], covariance=cf.AR1())
    rho = np.repeat([[0.8], [-0.5]], 50_000, axis=0)
    samples = loglike.sample(np.zeros((100_000, 4)), sigma=[1, 2, 1, 3], rho=rho, seed=0)
    for half, value in zip(np.split(samples[:, [0, 1, 3]], 2), [0.8, -0.5], strict=True):
        expected = reference.ar1_covariance([1, 2, 1, 3], value, 4)[np.ix_([0, 1, 3], [0, 1, 3])]
        assert_allclose(np.cov(half.T), expected, rtol=0.03, atol=0.05)
