"""The headline work, and the speed-up over its peer that each aims for."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from . import decisions, ensembles, loops, methods, scoring


class Case(NamedTuple):
    work: str
    size: str
    target: float
    sides: Callable

    def __str__(self):
        return f"{self.work}, {self.size}"


def make_cases(work, build, targets, **options):
    for size, target in targets.items():
        size = size if isinstance(size, tuple) else (size,)
        label = " x ".join(f"{length:,}" for length in size)
        yield Case(work, label, target, partial(build, *size, **options))


ONE_CALL = {20: 6, 100: 6, 1_000: 6, 10_000: 2.5, 1_000_000: 2.5}
EUCLIDEAN = {(1_000, 100): 2.5, (5_000, 50): 2.5, (2_000, 1_000): 1.2, (1_000, 10_000): 1}
L1 = {(1_000, 100): 10, (2_000, 1_000): 15, (1_000, 10_000): 15}
NO_LOSS = {20: 1, 1_000: 1, 100_000: 1}
DROP_IN = {(4, 3): 1, (100, 3): 1, (100, 100): 1, (2_000, 100): 2}
STACKS = (100_000, 200), (200, 100_000)

KGE_SHAPES = dict.fromkeys([(1, 20), (1, 1_000), (1, 100_000), (10_000, 20), (1_000, 1_000)], 3)
BLOCK, JAX = {"is_block": True}, {"is_block": True, "peer": "JAX"}
BATCHES = dict.fromkeys((1, 2, 32, 100_000), 1)

CASES = [
    *make_cases("emcee", loops.make_emcee_case, {64: 2}),
    *make_cases("emcee, block model", loops.make_emcee_case, {64: 5}, **BLOCK),
    *make_cases("emcee, block model (JAX)", loops.make_emcee_case, {64: 1.5}, **JAX),
    *make_cases("differential evolution", loops.make_evolution_case, {60: 2}),
    *make_cases("differential evolution, block model", loops.make_evolution_case, {60: 4}, **BLOCK),
    *make_cases("prior draws", loops.make_prior_case, {1: 1, 20_000: 2.5}),
    *make_cases("prior draws, block model", loops.make_prior_case, {1: 1, 20_000: 25}, **BLOCK),
    *make_cases("prior draws, block model (JAX)", loops.make_prior_case, {20_000: 4}, **JAX),
    *make_cases("prior draws, 1 µs model", loops.make_prior_case, BATCHES, day_count=90),
    *make_cases(
        "prior draws, 10 ms model", loops.make_prior_case, {1: 1, 16: 1}, day_count=900_000
    ),
    *make_cases("prior draws, NumPy model", loops.make_numpy_model_case, BATCHES),
    *make_cases(
        "prior draws, vectorized NumPy", loops.make_numpy_model_case, BATCHES, vectorized=True
    ),
    *make_cases("least squares", loops.make_least_squares_case, {1_800: 1}),
    *make_cases("Metropolis in @njit", loops.make_metropolis_case, {90: 1}),
    *make_cases("one likelihood", scoring.make_one_likelihood_case, ONE_CALL),
    *make_cases(
        "one distance", scoring.make_one_distance_case, ONE_CALL | {20: 3, 100: 3, 1_000: 3}
    ),
    *make_cases("10,000 calls in @njit", scoring.make_njit_case, {100: 0.95}),
    *make_cases("a stack", scoring.make_stack_case, dict.fromkeys(STACKS, 6), peer="tuned NumPy"),
    *make_cases("a stack (cdist)", scoring.make_stack_case, dict.fromkeys(STACKS, 4), peer="cdist"),
    *make_cases(
        "dense covariance", scoring.make_dense_covariance_case, {40: 3, 300: 1.5, 1_700: 1}
    ),
    *make_cases("σ at the call", scoring.make_call_time_sigma_case, NO_LOSS),
    *make_cases("AR(1), σ and ρ at the call", scoring.make_ar1_case, NO_LOSS | {1_000: 4}),
    *make_cases("banded covariance", scoring.make_banded_covariance_case, NO_LOSS),
    *make_cases("log-normal", scoring.make_log_normal_case, NO_LOSS),
    *make_cases("Student-t", scoring.make_student_case, NO_LOSS),
    *make_cases("Laplace", scoring.make_laplace_case, dict.fromkeys(NO_LOSS, 3)),
    *make_cases("Poisson", scoring.make_poisson_case, dict.fromkeys(NO_LOSS, 3)),
    *make_cases(
        "KGE", scoring.make_kge_case, {(1, 3_650): 30, (5_000, 3_650): 25}, peer="hydroeval"
    ),
    *make_cases("KGE (by hand)", scoring.make_kge_case, KGE_SHAPES, peer="tuned NumPy"),
    *make_cases("custom density", scoring.make_custom_case, NO_LOSS),
    *make_cases(
        "AR(1), value and all gradients",
        methods.make_ar1_gradients_case,
        {100: 10, 1_000: 10, 100_000: 2.5},
    ),
    *make_cases("residuals", methods.make_residuals_case, dict.fromkeys(NO_LOSS, 2)),
    *make_cases("pointwise", methods.make_pointwise_case, dict.fromkeys(NO_LOSS, 2)),
    *make_cases("AR(1) sample", methods.make_ar1_sample_case, {(1, 100): 1, (1_000, 1_000): 1}),
    *make_cases("L1 pairs", ensembles.make_scipy_pairs_case, L1, metric="cityblock"),
    *make_cases(
        "Chebyshev pairs", ensembles.make_scipy_pairs_case, {(1_000, 300): 10}, metric="chebyshev"
    ),
    *make_cases(
        "cosine pairs", ensembles.make_scipy_pairs_case, {(1_000, 300): 10}, metric="cosine"
    ),
    *make_cases("Euclidean pairs", ensembles.make_euclidean_pairs_case, EUCLIDEAN),
    *make_cases("weighted pairs", ensembles.make_weighted_pairs_case, EUCLIDEAN),
    *make_cases(
        "Mahalanobis pairs", ensembles.make_mahalanobis_pairs_case, {(500, 200): 150}, peer="SciPy"
    ),
    *make_cases(
        "Mahalanobis pairs (by hand)",
        ensembles.make_mahalanobis_pairs_case,
        {(500, 200): 1},
        peer="whitened scikit-learn",
    ),
    *make_cases("0/1 facies pairs", ensembles.make_facies_pairs_case, {(1_000, 78_000): 5}),
    *make_cases(
        "MDS (approximate peer)",
        ensembles.make_mds_case,
        {1_000: 2, 4_000: 2},
        peer="scikit-bio fsvd",
    ),
    *make_cases(
        "MDS (exact peer)", ensembles.make_mds_case, {1_000: 30, 4_000: 100}, peer="ClassicalMDS"
    ),
    *make_cases("MDS (by hand)", ensembles.make_mds_case, {1_000: 1, 4_000: 1}, peer="SciPy eigsh"),
    *make_cases("feature space", ensembles.make_feature_space_case, {1_000: 4, 4_000: 5}),
    *make_cases("distances, MDS, feature space", ensembles.make_pipeline_case, {(1_000, 51, 5): 4}),
    *make_cases("k-medoids, k = 10", decisions.make_k_medoids_case, {200: 1, 1_000: 2, 4_000: 2}),
    *make_cases(
        "MDS transform", decisions.make_mds_transform_case, {(1, 200): 1, (1_000, 4_000): 1}
    ),
    *make_cases(
        "kernel transform", decisions.make_kernel_transform_case, {(1, 200): 1, (1_000, 4_000): 1}
    ),
    *make_cases("prior coverage", decisions.make_coverage_case, {(200, 50): 1, (5_000, 250): 1}),
    *make_cases("spatial.pdist", ensembles.make_spatial_pdist_case, DROP_IN),
    *make_cases("spatial.cdist", ensembles.make_spatial_cdist_case, DROP_IN),
]
