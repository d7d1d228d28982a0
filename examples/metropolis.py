"""A Metropolis sampler wholly inside @njit, fitting a line to data with outliers."""

import numba
import numpy as np

import calib_fast as cf

TRUTH = np.array([1.0, 2.0, 0.3])
x = np.linspace(-1, 1, 100)


@numba.njit
def compute_line(theta, x):
    return theta[0] + theta[1] * x


@numba.njit
def run_metropolis(problem, step_count, rng):
    chain = np.empty((step_count, 3))
    current, current_value = np.array([0.0, 0.0, 1.0]), -np.inf
    for step in range(step_count):
        proposal = current + rng.normal(0, 0.05, 3)
        value = problem.compute_log_posterior(proposal)
        if value > current_value + np.log(rng.random()):
            current, current_value = proposal, value
        chain[step] = current
    return chain[step_count // 10 :]


observed = compute_line(TRUTH, x) + TRUTH[2] * np.random.default_rng(0).standard_t(3, 100)
loglike, bounds = cf.StudentTLikelihood(observed, dof=3), {"intercept": (-9, 9), "slope": (-9, 9)}
problem = cf.Problem(compute_line, loglike, bounds, noise_bounds={"sigma": (0, 9)}, args=(x,))
chain = run_metropolis(problem, 200_000, np.random.default_rng(1))
for name, truth, values in zip(problem.parameter_names, TRUTH, chain.T, strict=True):
    print(f"{name:>9} = {values.mean():.4g} +/- {values.std():.2g}, truly {truth}")
