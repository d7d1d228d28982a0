"""How far landmarks and samples are from the exact result, where that can still be had."""

from unittest import mock

import numpy as np
from scipy.linalg import orthogonal_procrustes

import calib_fast as cf

from .ensembles import draw_walks

COUNT = 20_000


def compute_embedding_error(estimate, exact):
    """The coordinates' RMS error after a rotation and a shift, over their RMS size; in %."""
    a, b = (space.coordinates - space.coordinates.mean(axis=0) for space in (estimate, exact))
    return 100 * np.linalg.norm(a @ orthogonal_procrustes(a, b)[0] - b) / np.linalg.norm(b)


def compute_eigenvalue_error(estimate, exact):
    return 100 * np.abs(estimate.eigenvalues / exact.eigenvalues - 1).max()


def measure_errors(seeds=range(3)):
    """For each approximation, the worst over seeds of each of its errors, in %."""
    ensemble, errors = draw_walks(COUNT, 100), {}

    def record_errors(name, estimates, exact):
        errors[name] = np.max(
            [
                (compute_embedding_error(e, exact), compute_eigenvalue_error(e, exact))
                for e in estimates
            ],
            0,
        )

    for metric in "euclidean", "l1":
        space = cf.mds(cf.pairwise_distances(ensemble, metric=metric), 3)
        for n in 300, 1000, 3000:
            spaces = [
                cf.landmark_mds(ensemble, 3, n_landmarks=n, metric=metric, seed=s) for s in seeds
            ]
            record_errors(f"{n:,} landmarks, `{metric}`", spaces, space)
    features = cf.feature_space(space, 3)
    cost = cf.select_models(features, 10).cost
    with mock.patch("calib_fast._runtime.sampling.MAX_POINTS", 2000):
        record_errors(
            "feature space, a sample of 2,000",
            [cf.feature_space(space, 3, seed=s) for s in seeds],
            features,
        )
        worst = max(cf.select_models(features, 10, seed=s).cost for s in seeds)
    return errors, 100 * (worst / cost - 1)
