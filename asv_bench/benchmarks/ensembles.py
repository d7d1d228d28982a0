"""Distances between models, and their embeddings: each case returns the calls to time, by name."""

import numpy as np
import skbio
from scipy.linalg import toeplitz
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import cdist, pdist, squareform
from skbio.stats.ordination import pcoa
from sklearn.decomposition import KernelPCA
from sklearn.manifold import ClassicalMDS
from sklearn.metrics.pairwise import euclidean_distances

import calib_fast as cf

from .timing import LIBRARY


def draw_walks(count, *shape):
    return np.random.default_rng(count).normal(size=(count, *shape)).cumsum(axis=1)


def make_scipy_pairs_case(count, n, metric):
    x = draw_walks(count, n)
    return {
        LIBRARY: lambda: cf.pairwise_distances(x, metric=metric),
        "SciPy": lambda: squareform(pdist(x, metric)),
    }


def make_euclidean_pairs_case(count, n):
    x = draw_walks(count, n)
    return {
        LIBRARY: lambda: cf.pairwise_distances(x),
        "scikit-learn": lambda: euclidean_distances(x),
    }


def make_weighted_pairs_case(count, n):
    x, weights = draw_walks(count, n), np.linspace(1, 2, n)
    return {
        LIBRARY: lambda: cf.pairwise_distances(x, metric="weighted_least_squares", weights=weights),
        "scikit-learn": lambda: euclidean_distances(x * np.sqrt(weights)),
    }


def make_facies_pairs_case(count, n):
    grids = np.random.default_rng(0).integers(2, size=(count, n), dtype=np.uint8)
    singles = grids.astype(np.float32)
    return {
        LIBRARY: lambda: cf.pairwise_distances(grids),
        "scikit-learn, float32": lambda: euclidean_distances(singles),
    }


def make_mahalanobis_pairs_case(count, n, peer):
    x, covariance = draw_walks(count, n), toeplitz(1 / (1 + np.arange(n))) + np.eye(n)
    precision = np.linalg.inv(covariance)
    peers = {
        "SciPy": lambda: squareform(pdist(x, "mahalanobis", VI=precision)),
        "whitened scikit-learn": lambda: euclidean_distances(x @ np.linalg.cholesky(precision)),
    }
    return {
        LIBRARY: lambda: cf.pairwise_distances(x, metric="mahalanobis", covariance=covariance),
        peer: peers[peer],
    }


def make_spatial_pdist_case(count, n):
    x = draw_walks(count, n)
    return {LIBRARY: lambda: cf.spatial.pdist(x), "SciPy": lambda: pdist(x)}


def make_spatial_cdist_case(count, n):
    x, other = np.split(draw_walks(2 * count, n), 2)
    return {LIBRARY: lambda: cf.spatial.cdist(x, other), "SciPy": lambda: cdist(x, other)}


def run_fsvd(distances, k):
    return pcoa(skbio.DistanceMatrix(distances), method="fsvd", dimensions=k, seed=0).samples.values


def run_classical_mds(distances, k):
    return ClassicalMDS(k, metric="precomputed").fit_transform(distances)


def run_arpack(distances, k):
    squares = distances**2
    means = squares.mean(axis=0)
    squares -= means
    squares -= (means - means.mean())[:, None]
    return eigsh(-0.5 * squares, k, which="LA")


def make_mds_case(count, peer):
    distances = cf.pairwise_distances(draw_walks(count, 100), metric="l1")
    peers = {
        "scikit-bio fsvd": run_fsvd,
        "ClassicalMDS": run_classical_mds,
        "SciPy eigsh": run_arpack,
    }
    return {LIBRARY: lambda: cf.mds(distances, 3), peer: lambda: peers[peer](distances, 3)}


def run_kernel_pca(points, bandwidth, k=2):
    return KernelPCA(k, kernel="rbf", gamma=0.5 / bandwidth**2).fit_transform(points)


def make_feature_space_case(count):
    points = cf.mds(cf.pairwise_distances(draw_walks(count, 100), metric="l1"), 3).coordinates
    bandwidth = cf.feature_space(points).bandwidth  # the peer gets it for nothing
    return {
        LIBRARY: lambda: cf.feature_space(points, center=True),
        "KernelPCA": lambda: run_kernel_pca(points, bandwidth),
    }


def make_pipeline_case(count, n, n_outputs):
    x = draw_walks(count, n, n_outputs)

    def run_library():
        return cf.feature_space(
            cf.mds(cf.pairwise_distances(x, metric="least_squares"), 3), center=True
        )

    def run_peer():
        distances = sum(euclidean_distances(x[:, :, j]) for j in range(n_outputs))
        points = run_fsvd((distances + distances.T) / 2, 3)  # scikit-bio needs exact symmetry
        return run_kernel_pca(points, euclidean_distances(points).std())

    return {LIBRARY: run_library, "scikit-learn + scikit-bio": run_peer}
