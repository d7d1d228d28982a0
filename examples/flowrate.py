"""Calibrate Uranie's flowrate model with scipy.optimize, then check the fit."""

import numpy as np
from scipy.optimize import least_squares, minimize_scalar

import calib_fast as cf

BOUNDS = {"head": (700, 760)}
rng = np.random.default_rng(0)
inputs = rng.uniform(0.05, 0.15, 100), rng.uniform(1120, 1680, 100)


def compute_flowrate(theta, radius, length):
    log_ratio = np.log(25050 / radius)
    resistance = 1 + 2 * length * 89335 / (log_ratio * radius**2 * 10950) + 89335 / 89.55
    return 2 * np.pi * 89335 * (1050 - theta[0]) / (log_ratio * resistance)


observed = compute_flowrate([750.0], *inputs) + rng.normal(0, 1.75, 100)

for metric in "least_squares", "l1", "relative_least_squares":
    problem = cf.Problem(compute_flowrate, cf.Misfit(observed, metric), BOUNDS, args=inputs)
    fit = minimize_scalar(problem.compute_cost, bounds=BOUNDS["head"])
    print(f"{metric:>22}: Hl = {fit.x:.2f} at a distance of {fit.fun:.2f}")

loglike = cf.GaussianLikelihood(observed, sigma=1.75)
problem = cf.Problem(compute_flowrate, loglike, BOUNDS, args=inputs)
fit = least_squares(problem.compute_residuals, [730], problem.compute_jacobian, problem.bounds)
print(f"Hl = {fit.x[0]:.2f} +/- {np.sqrt(problem.estimate_covariance(fit.x)[0, 0]):.2f}")
print(loglike.diagnose(problem.run_model(fit.x), n_parameters=1))
