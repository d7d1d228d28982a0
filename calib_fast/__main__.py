"""A short tour on generated data: ``python -m calib_fast``."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from scipy.linalg import eigh
from scipy.optimize import least_squares
from scipy.spatial.distance import pdist, squareform

import calib_fast as cf
from calib_fast._compiler.jit import on_first_compilation
from calib_fast._types import Floats

TRUE_HEAD, NOISE = 750.0, 1.75

type Work = Callable[[], Any]


@numba.njit(error_model="numpy")
def compute_flowrate(theta: Floats, radius: Floats, length: Floats) -> Floats:
    """Water flow through a borehole, the test case of the Uranie manual."""
    log_ratio = np.log(25050 / radius)
    resistance = 1 + 2 * length * 89335 / (log_ratio * radius**2 * 10950) + 89335 / 89.55
    return 2 * np.pi * 89335 * (1050 - theta[0]) / (log_ratio * resistance)


def measure_seconds(work: Work, calls: int) -> float:
    """The best of three timings, after a pause that lets the other side's threads go to sleep."""
    time.sleep(0.2)
    return min(timeit.repeat(work, number=calls, repeat=3)) / calls


def compare_timings(
    label: str, function: Work, peer: str, peer_function: Work, calls: int = 1
) -> None:
    unit, factor = ("us", 1e6) if calls > 1 else ("ms", 1e3)
    a, b = factor * measure_seconds(function, calls), factor * measure_seconds(peer_function, calls)
    print(f"  {label:<18}{a:8.2f} {unit}   {peer:<6}{b:8.2f} {unit}   {b / a:5.1f}x")


def calibrate(generator: np.random.Generator) -> None:
    print("Calibrating the flowrate model on 100 noisy observations")
    inputs = generator.uniform(0.05, 0.15, 100), generator.uniform(1120, 1680, 100)
    observed = compute_flowrate(np.array([TRUE_HEAD]), *inputs) + generator.normal(0, NOISE, 100)
    loglike = cf.GaussianLikelihood(observed, sigma=NOISE)
    problem = cf.Problem(compute_flowrate, loglike, {"head": (700, 760)}, args=inputs)
    print("  Compiling the model together with its likelihood...", flush=True)
    fit = least_squares(problem.compute_residuals, [730], problem.compute_jacobian)
    error = np.sqrt(problem.estimate_covariance(fit.x).item())
    print(f"  Hl = {fit.x[0]:.2f} +/- {error:.2f} (truly {TRUE_HEAD})")

    constant, weight = -100 * np.log(np.sqrt(2 * np.pi) * NOISE), 1 / NOISE
    best, thetas = problem.run_model(fit.x), problem.sample_parameters(10_000, seed=generator)

    def compute_in_numpy(predicted: Floats = best) -> float:
        standardized = (observed - predicted) * weight
        return constant - 0.5 * (standardized @ standardized)

    compare_timings("one likelihood", lambda: loglike(best), "NumPy", compute_in_numpy, 10_000)
    compare_timings(
        "10,000 model runs",
        lambda: problem.compute_log_posterior(thetas),
        "NumPy",
        lambda: [compute_in_numpy(compute_flowrate(theta, *inputs)) for theta in thetas],
    )


def compute_top_eigenvalues(matrix: Floats, count: int) -> Floats:
    return eigh(matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1))[0][::-1]


def compute_dense_mds(distances: Floats) -> Floats:
    squares = distances**2
    means = squares.mean(axis=0)
    return compute_top_eigenvalues(-0.5 * (squares - means - means[:, None] + means.mean()), 3)


def compute_dense_feature_space(points: Floats) -> Floats:
    distances = squareform(pdist(points))
    return compute_top_eigenvalues(np.exp(-(distances**2) / (2 * distances.var())), 2)


def embed_ensemble(generator: np.random.Generator) -> None:
    print("Embedding an ensemble of 1,000 models, each a random walk of 200 steps")
    ensemble = generator.normal(size=(1000, 200)).cumsum(axis=1)
    with on_first_compilation(announce_compilation):
        distances = cf.pairwise_distances(ensemble, metric="l1")
        space = cf.mds(distances, 3)
        features = cf.feature_space(space, 2)
    error = np.abs(space.eigenvalues / compute_dense_mds(distances) - 1).max()
    print("  MDS eigenvalues", *(f"{value:.4g}" for value in space.eigenvalues), end="")
    print(f", within {error:.0e} of SciPy's; kernel bandwidth {features.bandwidth:.1f}")
    compare_timings(
        "L1 distances",
        lambda: cf.pairwise_distances(ensemble, metric="l1"),
        "SciPy",
        lambda: squareform(pdist(ensemble, "cityblock")),
    )
    compare_timings(
        "MDS", lambda: cf.mds(distances, 3), "SciPy", lambda: compute_dense_mds(distances)
    )
    points = space.coordinates
    compare_timings(
        "feature space",
        lambda: cf.feature_space(space),
        "SciPy",
        lambda: compute_dense_feature_space(points),
    )


def announce_compilation() -> None:
    print("  Compiling for this CPU; that takes some seconds, and is cached on disk...", flush=True)


def main() -> None:
    print(f"calib_fast {cf.__version__}\n")
    generator = np.random.default_rng(0)
    calibrate(generator)
    print()
    embed_ensemble(generator)


if __name__ == "__main__":
    main()
