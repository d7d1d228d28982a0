"""Sample a decline curve together with its AR(1) noise, every walker in one kernel, with emcee."""

import emcee
import numba
import numpy as np

import calib_fast as cf

TRUTH = np.array([100.0, 0.01, 2.0, 0.6])
days = np.arange(300.0)


@numba.njit
def compute_production(theta, days):
    rate, decline = theta
    return rate * np.exp(-decline * days)


noise = cf.GaussianLikelihood(np.zeros(300), covariance=cf.AR1(*TRUTH[2:]))
observed = noise.sample(compute_production(TRUTH[:2], days), seed=0)

problem = cf.Problem(
    compute_production,
    cf.GaussianLikelihood(observed, covariance=cf.AR1()),
    {"rate": (0, 500), "decline": (0, 1)},
    noise_bounds={"sigma": (0, 10), "rho": (-1, 1)},
    args=(days,),
)
start = [90, 0.012, 3, 0.3] * np.random.default_rng(0).uniform(0.95, 1.05, (32, 4))
sampler = emcee.EnsembleSampler(32, 4, problem.compute_log_posterior, vectorize=True)
sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), 1500)
chain = sampler.get_chain(discard=500, flat=True)
for name, truth, values in zip(problem.parameter_names, TRUTH, chain.T, strict=True):
    print(f"{name:>8} = {values.mean():.4g} +/- {values.std():.2g}, truly {truth}")
