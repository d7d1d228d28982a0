"""What a likelihood gives besides its value: each case returns the calls to time, by name."""

import math

import numpy as np
from scipy import signal

import calib_fast as cf

from .scoring import LOG_2PI, draw_data
from .timing import LIBRARY


def make_ar1_gradients_case(n, sigma=1.3, rho=0.6):
    import jax  # its threads would disturb the cases that fork

    jax.config.update("jax_enable_x64", True)
    y, f = draw_data(n)
    loglike, observed = cf.GaussianLikelihood(y, covariance=cf.AR1()), jax.numpy.asarray(y)

    def compute_value(f, sigma, rho):
        r, variance, log = observed - f, 1 - rho * rho, jax.numpy.log
        e = r[1:] - rho * r[:-1]
        constant = -n * (log(sigma) + LOG_2PI / 2) - (n - 1) / 2 * log(variance)
        return constant - 0.5 * (r[0] ** 2 + e @ e / variance) / sigma**2

    differentiate = jax.jit(jax.value_and_grad(compute_value, (0, 1, 2)))
    arguments = [jax.numpy.asarray(value) for value in (f, sigma, rho)]
    return {
        LIBRARY: lambda: loglike.compute_value_and_gradient(f, sigma, rho),
        "JAX": lambda: jax.block_until_ready(differentiate(*arguments)),
    }


def make_residuals_case(n):
    (y, f), sigma = draw_data(n), np.linspace(1, 2, n)
    loglike, w = cf.GaussianLikelihood(y, sigma), 1 / sigma
    return {LIBRARY: lambda: loglike.residuals(f), "tuned NumPy": lambda: (y - f) * w}


def make_pointwise_case(n):
    (y, f), sigma = draw_data(n), np.linspace(1, 2, n)
    loglike, w, c = cf.GaussianLikelihood(y, sigma), 0.5 / sigma**2, -np.log(sigma) - LOG_2PI / 2
    return {LIBRARY: lambda: loglike.pointwise(f), "tuned NumPy": lambda: c - (y - f) ** 2 * w}


def make_ar1_sample_case(count, n, sigma=1.3, rho=0.6):
    y, ensemble = draw_data(count, n)
    loglike = cf.GaussianLikelihood(y, covariance=cf.AR1(sigma, rho))
    generator = np.random.default_rng(0)

    def run_tuned():
        e = generator.standard_normal(ensemble.shape)
        e[:, 1:] *= math.sqrt(1 - rho**2)
        return ensemble + signal.lfilter([sigma], [1, -rho], e)

    return {LIBRARY: lambda: loglike.sample(ensemble, seed=generator), "tuned NumPy": run_tuned}
