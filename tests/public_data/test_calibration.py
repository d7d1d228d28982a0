"""Optimizers and samplers on public data with published results."""

import multiprocessing

import emcee
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, signal

import calib_fast as cf
from tests import datasets


@pytest.mark.parametrize("name", datasets.NIST_MODELS)
def test_nist_certified_parameters_and_deviations(data, name):
    nist, model = datasets.read_nist(data, name), datasets.NIST_MODELS[name]
    bounds = [(None, None)] * len(nist.start)
    problem = cf.Problem(model, cf.Misfit(nist.y, "least_squares"), bounds, args=(nist.x,))
    tolerances = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
    fit = optimize.least_squares(
        problem.compute_residuals,
        nist.start,
        problem.compute_jacobian,
        x_scale="jac",
        max_nfev=5000,
        **tolerances,
    )
    assert_allclose(fit.x, nist.parameters, rtol=1e-6)
    assert_allclose(problem.compute_cost(fit.x) ** 2, nist.sum_of_squares, rtol=1e-9)
    assert_allclose(
        np.sqrt(problem.estimate_covariance(fit.x).diagonal()), nist.deviations, rtol=1e-5
    )


def test_hessian_of_an_ill_conditioned_curved_valley(data):
    nist, model = datasets.read_nist(data, "Bennett5"), datasets.NIST_MODELS["Bennett5"]
    loglike = cf.GaussianLikelihood(nist.y, np.sqrt(nist.sum_of_squares / (len(nist.y) - 3)))
    problem = cf.Problem(model, loglike, [(None, None)] * 3, args=(nist.x,))
    deviations = np.sqrt(problem.estimate_covariance(nist.parameters).diagonal())
    assert_allclose(deviations, [294.4, 1.233, 0.0201], rtol=0.01)  # by automatic differentiation


def test_pantheon_matter_density(data):
    magnitudes, covariance, model = datasets.read_pantheon(data)
    loglike = cf.GaussianLikelihood(magnitudes, covariance=covariance)
    problem = cf.Problem(model, loglike, {"matter": (0, 1), "offset": (20, 30)})
    fit = optimize.least_squares(problem.compute_residuals, [0.5, 24], problem.compute_jacobian)
    assert_allclose(fit.x, [0.296255, 23.807423], atol=2e-6)
    assert_allclose(2 * fit.cost, 39.297929, rtol=1e-7)
    assert np.sqrt(problem.estimate_covariance(fit.x)[0, 0]) == pytest.approx(0.022, abs=0.0005)


@numba.njit
def run_lotka_volterra(theta):
    """Hares and lynxes in each of 21 years, by Runge-Kutta."""
    (alpha, beta, gamma, delta, u, v), populations, h = theta, np.empty((21, 2)), 0.1
    for year in range(21):
        populations[year, 0], populations[year, 1] = u, v
        for _ in range(10):
            du = dv = slope_u = slope_v = 0.0
            for fraction, weight in (0.0, 1), (0.5, 2), (0.5, 2), (1.0, 1):
                x, y = u + fraction * h * slope_u, v + fraction * h * slope_v
                slope_u, slope_v = (alpha - beta * y) * x, (delta * x - gamma) * y
                du, dv = du + weight * slope_u, dv + weight * slope_v
            u, v = u + h * du / 6, v + h * dv / 6
    return populations


def compute_lynx_log_prior(theta):
    """That of the Stan case study: normal rates, and log-normal populations and σ."""
    logs = np.log(theta[4:])
    rates = (theta[:4] - [1, 0.05, 1, 0.05]) / [0.5, 0.05, 0.5, 0.05]
    others = logs - [np.log(10), np.log(10), -1, -1]
    return -0.5 * (rates @ rates + others @ others) - logs.sum()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_lynx_and_hare_posterior(data):
    path = data / "lynx_hare/hudson-bay-lynx-hare.csv"
    loglike = cf.LogNormalLikelihood(np.loadtxt(path, delimiter=",", skiprows=3, usecols=(2, 1)))
    options = {"noise_bounds": {"sigma": [(0, None)] * 2}, "log_prior": compute_lynx_log_prior}
    problem = cf.Problem(run_lotka_volterra, loglike, [(1e-9, None)] * 6, **options)
    spread = np.random.default_rng(0).uniform(0.95, 1.05, (32, 8))
    start = [0.5, 0.025, 0.85, 0.026, 30, 5, 0.4, 0.4] * spread

    def sample(step_count, **options):
        function, moves = problem.compute_log_posterior, emcee.moves.DEMove()
        sampler = emcee.EnsembleSampler(32, 8, function, moves=moves, **options)
        state = emcee.State(start, random_state=np.random.RandomState(0).get_state())
        sampler.run_mcmc(state, step_count)
        return sampler.get_chain()

    chain = sample(1500, vectorize=True)
    with multiprocessing.Pool(2) as pool:
        assert_array_equal(sample(20, pool=pool), chain[:20])
    means = chain[400:].mean(axis=(0, 1))
    assert_allclose(means, [0.547, 0.0277, 0.800, 0.0241, 34.0, 5.94, 0.248, 0.251], rtol=0.03)


@numba.njit
def compute_effective_rain(rain, evaporation, capacity):
    stored, excess = capacity / 2, np.empty(len(rain))
    for day in range(len(rain)):
        wetness = min(max(stored / capacity, 0), 1)
        excess[day] = rain[day] * wetness**2
        stored += rain[day] - excess[day] - evaporation[day] * wetness
    return excess


def test_hymod_errors_are_correlated_and_heavy_tailed(data):
    rain, evaporation, discharge = datasets.read_hymod(data)

    def model(b):
        """A soil store that drains through a quick and a slow linear reservoir."""
        excess = compute_effective_rain(rain, evaporation, b[0])
        return sum(gain * signal.lfilter([k], [1, k - 1], excess) for gain, k in (b[1:3], b[3:5]))

    misfit = cf.Misfit(discharge)
    fit = optimize.least_squares(
        lambda b: misfit.residuals(model(b)),
        [200, 5, 0.3, 5, 0.02],
        bounds=(0, [2000, 99, 1, 99, 1]),
    )
    predicted = model(fit.x)
    sigma = misfit(predicted) / np.sqrt(1461)
    independent = cf.GaussianLikelihood(discharge, sigma)
    report = independent.diagnose(predicted, n_parameters=6)
    assert report.p_value > 0.1
    assert report.verdict == "correlated"
    assert report.autocorrelation[0] == pytest.approx(0.8, abs=0.1)

    def best(loglike, *start):
        return -optimize.minimize(
            lambda noise: -loglike(predicted, *noise), start, method="Nelder-Mead"
        ).fun

    correlated = best(cf.GaussianLikelihood(discharge, covariance=cf.AR1()), sigma, 0.5)
    robust = best(cf.StudentTLikelihood(discharge, covariance=cf.AR1()), sigma, 0.5, 5)
    expected_gain = -1461 / 2 * np.log(1 - report.autocorrelation[0] ** 2)
    assert correlated - independent(predicted) == pytest.approx(expected_gain, rel=0.02)
    assert robust - correlated > 500
