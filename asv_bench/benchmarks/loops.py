"""Whole loops. The baseline calls the model once for each θ, and scores in tuned NumPy."""

import functools
import math
import types

import emcee
import numba
import numpy as np
from scipy import optimize

import calib_fast as cf

from . import runoff
from .scoring import LOG_2PI
from .timing import LIBRARY

DAY_COUNT = 1_800


def make_baseline(model, args, observed, bounds):
    (low, high), weight = np.array(bounds).T.tolist(), 1 / runoff.SIGMA
    constant = -len(observed) * (math.log(runoff.SIGMA) + LOG_2PI / 2)

    def compute_log_posterior(theta):
        if not all(a <= x <= b for a, x, b in zip(low, theta.tolist(), high, strict=True)):
            return -math.inf
        r = (observed - model(theta, *args)) * weight
        return constant - 0.5 * (r @ r)

    return compute_log_posterior, constant


def set_up_runoff(is_block, peer, day_count=DAY_COUNT):
    """The problem, and the peer's log-posterior, whose answer is checked."""
    args = runoff.make_weather(day_count)
    noise = np.random.default_rng(1).normal(0, runoff.SIGMA, day_count)
    observed = runoff.run_member(runoff.TRUTH, *args) + noise
    model = runoff.run_block if is_block else runoff.run_member
    loglike = cf.GaussianLikelihood(observed, runoff.SIGMA)
    problem = cf.Problem(model, loglike, runoff.BOUNDS, args=args, vectorized=is_block)
    function, constant = make_baseline(runoff.run_member, args, observed, [*runoff.BOUNDS.values()])
    if peer == "JAX":
        function = runoff.make_jax_log_likelihood(*args, observed, constant)
    theta = runoff.TRUTH[None] if peer == "JAX" else runoff.TRUTH
    np.testing.assert_allclose(function(theta), problem.compute_log_posterior(theta), rtol=1e-11)
    return problem, function


def make_emcee_case(walker_count, is_block=False, peer="baseline"):
    problem, peer_function = set_up_runoff(is_block, peer)
    start = runoff.TRUTH * np.random.default_rng(0).uniform(0.99, 1.01, (walker_count, 4))

    def sample(function, vectorize):
        sampler = emcee.EnsembleSampler(walker_count, 4, function, vectorize=vectorize)
        sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), 50)

    return {
        LIBRARY: lambda: sample(problem.compute_log_posterior, True),
        peer: lambda: sample(peer_function, peer == "JAX"),
    }


def make_evolution_case(population_size, is_block=False):
    problem, baseline = set_up_runoff(is_block, "baseline")
    options = {"popsize": population_size // 4, "maxiter": 30, "tol": 0, "polish": False, "rng": 0}
    minimize = functools.partial(optimize.differential_evolution, updating="deferred", **options)
    return {
        LIBRARY: lambda: minimize(
            lambda x: problem.compute_cost(x.T), problem.bounds, vectorized=True
        ),
        "baseline": lambda: minimize(lambda x: -baseline(x), problem.bounds),
    }


def make_batch_sides(problem, function, count, peer="baseline"):
    thetas = problem.sample_parameters(count, seed=0)
    run_peer = (
        (lambda: function(thetas)) if peer == "JAX" else lambda: np.array([*map(function, thetas)])
    )
    return {LIBRARY: lambda: problem.compute_log_posterior(thetas), peer: run_peer}


def make_prior_case(count, is_block=False, peer="baseline", day_count=DAY_COUNT):
    return make_batch_sides(*set_up_runoff(is_block, peer, day_count), count, peer)


def make_numpy_model_case(count, vectorized=False):
    def compute_decline(theta, days):
        return theta[0] * np.exp(-theta[1] * days)

    def compute_declines(thetas, days):
        return thetas[:, :1] * np.exp(-thetas[:, 1:] * days)

    days, bounds = np.arange(200.0), [(0, 9), (0, 0.1)]
    observed = compute_decline([5, 0.01], days)
    model, loglike = (
        compute_declines if vectorized else compute_decline,
        cf.GaussianLikelihood(observed, runoff.SIGMA),
    )
    problem = cf.Problem(model, loglike, bounds, args=(days,), vectorized=vectorized)
    return make_batch_sides(
        problem, make_baseline(compute_decline, (days,), observed, bounds)[0], count
    )


def make_least_squares_case(day_count):
    problem, _ = set_up_runoff(False, "baseline", day_count)
    args, start = runoff.make_weather(day_count), 1.2 * runoff.TRUTH
    observed = problem.run_model(start) + runoff.SIGMA * problem.compute_residuals(start)
    solve = functools.partial(
        optimize.least_squares, x0=start, bounds=problem.bounds, x_scale="jac"
    )

    def compute_residuals(theta):
        return (observed - runoff.run_member(theta, *args)) * (1 / runoff.SIGMA)

    return {
        LIBRARY: lambda: solve(problem.compute_residuals, jac=problem.compute_jacobian),
        "baseline": lambda: solve(compute_residuals, jac="3-point"),
    }


@numba.njit
def run_metropolis(problem, start, steps):
    current, current_value = start, -np.inf
    for step in steps:
        value = problem.compute_log_posterior(current + step[1:])
        if value > current_value + step[0]:
            current, current_value = current + step[1:], value
    return current


def make_metropolis_case(day_count, step_count=2_000):
    problem, baseline = set_up_runoff(False, "baseline", day_count)
    rng = np.random.default_rng(0)
    moves = runoff.TRUTH * rng.normal(0, 0.01, (step_count, 4))
    steps = np.column_stack([np.log(rng.random(step_count)), moves])
    peer = types.SimpleNamespace(compute_log_posterior=baseline)
    return {
        LIBRARY: lambda: run_metropolis(problem, runoff.TRUTH, steps),
        "baseline": lambda: run_metropolis.py_func(peer, runoff.TRUTH, steps),
    }
