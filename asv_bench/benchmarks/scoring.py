"""Predictions against the data: each case returns the calls to time, by name."""

import math

import numba
import numpy as np
from scipy import sparse, special, stats
from scipy.linalg import blas, cholesky, cholesky_banded, lapack, solve_triangular, toeplitz
from scipy.spatial.distance import cdist

import calib_fast as cf

from .timing import LIBRARY

LOG_2PI = np.log(2 * np.pi)


def draw_data(*shape):
    generator = np.random.default_rng(shape)
    return generator.normal(size=shape[-1]), generator.normal(size=shape)


def make_one_likelihood_case(n):
    (y, f), sigma = draw_data(n), np.linspace(1, 2, n)
    loglike, w, c = (
        cf.GaussianLikelihood(y, sigma),
        1 / sigma,
        -np.log(sigma).sum() - n / 2 * LOG_2PI,
    )

    def run_tuned():
        r = (y - f) * w
        return c - 0.5 * (r @ r)

    return {LIBRARY: lambda: loglike(f), "tuned NumPy": run_tuned}


def make_one_distance_case(n):
    y, f = draw_data(n)
    misfit = cf.Misfit(y)

    def run_tuned():
        r = y - f
        return (r @ r) ** 0.5

    return {LIBRARY: lambda: misfit(f), "tuned NumPy": run_tuned}


def make_stack_case(count, n, peer):
    y, ensemble = draw_data(count, n)
    misfit = cf.Misfit(y)

    def run_tuned():
        r = y - ensemble
        return np.sqrt(np.einsum("ij,ij->i", r, r))

    peers = {"tuned NumPy": run_tuned, "cdist": lambda: cdist(ensemble, y[None])[:, 0]}
    return {LIBRARY: lambda: misfit(ensemble), peer: peers[peer]}


def make_dense_covariance_case(n):
    (y, f), covariance = draw_data(n), toeplitz(1 / (1 + np.arange(n))) + np.eye(n)
    loglike, precision = cf.GaussianLikelihood(y, covariance=covariance), np.linalg.inv(covariance)
    factor = cholesky(covariance, lower=True)
    inverse = np.asfortranarray(solve_triangular(factor, np.eye(n), lower=True))
    c = -np.log(factor.diagonal()).sum() - n / 2 * LOG_2PI

    def run_quadratic_form():
        r = y - f
        return c - 0.5 * (r @ precision @ r)

    def run_triangular():
        e = blas.dtrmv(inverse, y - f, lower=1, overwrite_x=1)
        return c - 0.5 * (e @ e)

    return {
        LIBRARY: lambda: loglike(f),
        "r @ P @ r": run_quadratic_form,
        "BLAS trmv": run_triangular,
    }


def make_njit_case(n, calls=10_000):
    (y, ensemble), sigma = draw_data(16, n), np.linspace(1, 2, n)
    loglike, w = cf.GaussianLikelihood(y, sigma), 1 / sigma

    @numba.njit(fastmath=True)
    def run_library(loglike, ensemble):
        total = 0.0
        for k in range(calls):
            total += loglike(ensemble[k % 16])
        return total

    @numba.njit(fastmath=True)
    def run_loop(y, w, ensemble):
        total = 0.0
        for k in range(calls):
            f, squares = ensemble[k % 16], 0.0
            for i in range(len(y)):
                squares += ((y[i] - f[i]) * w[i]) ** 2
            total += 1.0 - 0.5 * squares
        return total

    return {
        LIBRARY: lambda: run_library(loglike, ensemble),
        "fastmath loop": lambda: run_loop(y, w, ensemble),
    }


def make_call_time_sigma_case(n, sigma=1.3):
    y, f = draw_data(n)
    loglike = cf.GaussianLikelihood(y)

    def run_tuned():
        r = y - f
        return -n * (math.log(sigma) + LOG_2PI / 2) - 0.5 * (r @ r) / sigma**2

    return {
        LIBRARY: lambda: loglike(f, sigma=sigma),
        "tuned NumPy": run_tuned,
        "scipy.stats": lambda: stats.norm.logpdf(y, f, sigma).sum(),
    }


def compute_ar1_in_numpy(r, sigma, rho):
    e, n, variance = r[1:] - rho * r[:-1], len(r), 1 - rho * rho
    constant = -n * (math.log(sigma) + LOG_2PI / 2) - (n - 1) / 2 * math.log(variance)
    return constant - 0.5 * (r[0] ** 2 + e @ e / variance) / sigma**2


def make_ar1_case(n, sigma=1.3, rho=0.6):
    y, f = draw_data(n)
    loglike = cf.GaussianLikelihood(y, covariance=cf.AR1())

    def run_scipy_stats():
        r = y - f
        innovations = stats.norm.logpdf(r[1:], rho * r[:-1], sigma * math.sqrt(1 - rho**2))
        return stats.norm.logpdf(r[0], 0, sigma) + innovations.sum()

    return {
        LIBRARY: lambda: loglike(f, sigma=sigma, rho=rho),
        "tuned NumPy": lambda: compute_ar1_in_numpy(y - f, sigma, rho),
        "scipy.stats": run_scipy_stats,
    }


def make_banded_covariance_case(n, diagonals=(4.0, 1.0, 0.5, 0.25)):
    y, f = draw_data(n)
    covariance = sparse.diags_array(
        [*diagonals[:0:-1], *diagonals], offsets=range(-3, 4), shape=(n, n)
    )
    loglike = cf.GaussianLikelihood(y, covariance=covariance)
    factor = np.asfortranarray(cholesky_banded(np.outer(diagonals, np.ones(n)), lower=True))
    c = -np.log(factor[0]).sum() - n / 2 * LOG_2PI

    def run_tuned():
        e = lapack.dtbtrs(factor, y - f, uplo="L", overwrite_b=True)[0]
        return c - 0.5 * (e @ e)

    sides = {LIBRARY: lambda: loglike(f), "LAPACK tbtrs": run_tuned}
    if n <= 1000:  # scipy.stats knows only dense matrices
        normal = stats.multivariate_normal(y, covariance.toarray())
        sides["scipy.stats"] = lambda: normal.logpdf(f)
    return sides


def make_log_normal_case(n, sigma=0.3):
    y, f = map(np.exp, draw_data(n))
    loglike, log_y = cf.LogNormalLikelihood(y, sigma), np.log(y)
    c = -log_y.sum() - n * (math.log(sigma) + LOG_2PI / 2)

    def run_tuned():
        r = log_y - np.log(f)
        return c - 0.5 * (r @ r) / sigma**2

    return {
        LIBRARY: lambda: loglike(f),
        "tuned NumPy": run_tuned,
        "scipy.stats": lambda: stats.lognorm.logpdf(y, sigma, scale=f).sum(),
    }


def make_student_case(n, sigma=1.3, dof=4.0):
    y, f = draw_data(n)
    loglike, w = cf.StudentTLikelihood(y, sigma, dof=dof), 1 / (sigma**2 * dof)
    c = -n * (special.betaln(dof / 2, 0.5) + math.log(sigma * math.sqrt(dof)))

    def run_tuned():
        r = y - f
        return c - (dof + 1) / 2 * np.log1p(r * r * w).sum()

    return {
        LIBRARY: lambda: loglike(f),
        "tuned NumPy": run_tuned,
        "scipy.stats": lambda: stats.t.logpdf(y, dof, f, sigma).sum(),
    }


def make_laplace_case(n, sigma=1.3):
    y, f = draw_data(n)
    loglike, c = cf.LaplaceLikelihood(y, sigma), -n * math.log(2 * sigma)
    return {LIBRARY: lambda: loglike(f), "tuned NumPy": lambda: c - np.abs(y - f).sum() / sigma}


def make_poisson_case(n):
    f = 10 * np.exp(draw_data(n)[0])
    y = np.random.default_rng(n).poisson(f).astype(float)
    loglike, c = cf.PoissonLikelihood(y), -special.gammaln(y + 1).sum()
    return {LIBRARY: lambda: loglike(f), "tuned NumPy": lambda: c + y @ np.log(f) - f.sum()}


@numba.njit
def compute_laplace_density(y, f, scale):
    return -abs(y - f) * (1 / scale) - math.log(2 * scale)


def make_custom_case(n, scale=1.3):
    y, f = draw_data(n)
    loglike = cf.CustomLikelihood(y, compute_laplace_density)
    return {
        LIBRARY: lambda: loglike(f, scale),
        "tuned NumPy": lambda: -np.abs(y - f).sum() / scale - n * math.log(2 * scale),
        "scipy.stats": lambda: stats.laplace.logpdf(y, f, scale).sum(),
    }


def make_kge_case(count, n, peer):
    import hydroeval

    generator = np.random.default_rng(n)
    y = generator.lognormal(size=n)
    f = (y * generator.lognormal(0, 0.3, (count, n))).squeeze()
    kge, centered, y_mean = cf.Efficiency(y, "kge"), y - y.mean(), y.mean()
    y_norm = np.linalg.norm(centered)

    def run_tuned():
        mean = f.mean(axis=-1, keepdims=True)
        deviations = f - mean
        norm = np.sqrt(np.vecdot(deviations, deviations))
        r, beta = deviations @ centered / (norm * y_norm), mean[..., 0] / y_mean
        return 1 - np.sqrt((r - 1) ** 2 + (norm / y_norm - 1) ** 2 + (beta - 1) ** 2)

    peers = {
        "hydroeval": lambda: hydroeval.evaluator(hydroeval.kge, f.T, y)[0],
        "tuned NumPy": run_tuned,
    }
    np.testing.assert_allclose(peers[peer](), kge(f), rtol=1e-11)
    return {LIBRARY: lambda: kge(f), peer: peers[peer]}
