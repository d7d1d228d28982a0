"""One model of two outputs in every form, and its log-posterior by SciPy."""

import numba
import numpy as np
from scipy import stats

import calib_fast as cf

DAYS = np.arange(37.0)
BOUNDS = {"rate": (0, 9), "decay": (0, 0.2)}
NOISE_BOUNDS = {"sigma": [(0, 1), (0, 2)], "dof": (1, 30)}
TRUTH = np.array([5, 0.05, 0.2, 0.4, 4])


def run_member(theta, days):
    predicted = np.empty((len(days), 2))
    for day in range(len(days)):
        predicted[day, 0] = theta[0] * np.exp(-theta[1] * days[day])
        predicted[day, 1] = theta[0] + theta[1] * days[day] if theta[0] < 8.5 else np.nan
    theta[0] = np.nan  # which the caller must not see
    return predicted


def run_block(thetas, days):
    """With the members innermost."""
    predicted = np.empty((len(days), 2, len(thetas)))
    for day in range(len(days)):
        for k in range(len(thetas)):
            rate, decay = thetas[k, 0], thetas[k, 1]
            predicted[day, 0, k] = rate * np.exp(-decay * days[day])
            predicted[day, 1, k] = rate + decay * days[day] if rate < 8.5 else np.nan
    return predicted.transpose(2, 0, 1)


def compute_log_prior(theta):
    return -0.5 * theta[0] ** 2 - theta[4] if theta[1] < 0.19 else -np.inf


COMPILED_MEMBER, COMPILED_BLOCK, COMPILED_PRIOR = map(
    numba.njit, (run_member, run_block, compute_log_prior)
)
OBSERVED = run_member(TRUTH.copy(), DAYS)
OBSERVED += TRUTH[2:4] * np.random.default_rng(0).standard_t(4, OBSERVED.shape)
OBSERVED[[0, 5], [1, 0]] = np.nan
IS_OBSERVED = ~np.isnan(OBSERVED)
FORMS = {
    "python": (run_member, {}),
    "mapped": (run_member, {"map_function": lambda f, xs: [*map(f, xs)]}),
    "numpy_block": (run_block, {"vectorized": True}),
    "compiled": (COMPILED_MEMBER, {"log_prior": COMPILED_PRIOR}),
    "compiled_block": (COMPILED_BLOCK, {"vectorized": True}),
}


def build_problem(form, **overrides):
    model, options = FORMS[form]
    options = {"noise_bounds": NOISE_BOUNDS, "log_prior": compute_log_prior} | options | overrides
    return cf.Problem(model, cf.StudentTLikelihood(OBSERVED), BOUNDS, args=(DAYS,), **options)


def compute_terms(theta):
    predicted = run_member(theta.copy(), DAYS)
    return stats.t.logpdf(OBSERVED, theta[4], predicted, theta[2:4])[IS_OBSERVED]


def compute_log_posterior(theta):
    return np.fmax(compute_terms(theta).sum() + compute_log_prior(theta), -np.inf)
