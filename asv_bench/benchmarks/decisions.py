"""Using the embeddings: each case returns the calls to time, by name."""

import kmedoids
import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.neighbors import NearestNeighbors

import calib_fast as cf

from .ensembles import draw_walks
from .timing import LIBRARY


def make_k_medoids_case(count, k=10):
    distances = cf.pairwise_distances(draw_walks(count, 100), metric="l1")
    sides = {
        LIBRARY: lambda: cf.select_models(distances, k).cost,
        "fasterpam": lambda: kmedoids.fasterpam(distances, k, random_state=0).loss,
        "fasterpam, 1 thread": lambda: (
            kmedoids.fasterpam(distances, k, random_state=0, n_cpu=1).loss
        ),
    }
    assert sides[LIBRARY]() <= 1.01 * sides["fasterpam"]()
    return sides


def make_mds_transform_case(n_new, count):
    x = draw_walks(count + n_new, 20)
    distances, new = np.split(cf.pairwise_distances(x, x[:count]), [count])
    space = cf.mds(distances, 3)
    means, directions = np.mean(distances**2, axis=0), -0.5 * space.coordinates / space.eigenvalues
    return {
        LIBRARY: lambda: space.transform(new),
        "tuned NumPy": lambda: (new**2 - means) @ directions,
    }


def make_kernel_transform_case(n_new, count):
    points, new = np.split(draw_walks(count + n_new, 3), [count])
    features = cf.feature_space(points, center=True)
    peer = KernelPCA(2, kernel="rbf", gamma=0.5 / features.bandwidth**2).fit(points)
    return {LIBRARY: lambda: features.transform(new), "KernelPCA": lambda: peer.transform(new)}


def make_coverage_case(count, n):
    (observed,), ensemble = np.split(draw_walks(count + 1, n), [1])
    misfit = cf.Misfit(observed)

    def run_scikit_learn():
        noisy = ensemble + 0.1 * np.random.default_rng(0).standard_normal(ensemble.shape)
        index = NearestNeighbors(n_neighbors=round(count**0.5)).fit(noisy)
        (distances, near), (own, own_near) = index.kneighbors(), index.kneighbors([observed])
        reach = distances.mean(axis=1)
        return np.mean(reach / reach[near].mean(axis=1) >= own.mean() / reach[own_near].mean())

    return {
        LIBRARY: lambda: cf.prior_coverage(misfit, ensemble, noise=0.1),
        "scikit-learn": run_scikit_learn,
    }
