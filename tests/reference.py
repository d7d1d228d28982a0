"""Slow, obvious formulas in extended precision, sharing no code with the library."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

LONG = np.longdouble
METRICS = [
    "euclidean",
    "l1",
    "least_squares",
    "relative_least_squares",
    "weighted_least_squares",
    "mahalanobis",
]


def to_columns(array):
    array = np.asarray(array, LONG)
    return array.reshape(len(array), -1)


def compute_distance(
    a, b, metric="euclidean", *, data=None, output_weights=None, weights=None, covariance=None
):
    """d(a, b), where `data` (by default a) says what is missing and what to divide by."""
    a, b, data = to_columns(a), to_columns(b), to_columns(a if data is None else data)
    m, terms = a.shape[1], []
    for j in range(m):
        used = ~np.isnan(data[:, j])
        r = a[used, j] - b[used, j]
        omega = LONG(1 if output_weights is None else output_weights[j])
        if metric == "relative_least_squares":
            r = r / data[used, j]
        if metric == "weighted_least_squares":
            psi = np.broadcast_to(weights, (len(a),) if m == 1 else a.shape).reshape(a.shape)
            r = r * np.sqrt(psi[used, j].astype(LONG))
        if metric == "mahalanobis" and used.any():
            matrix = covariance[j] if np.ndim(covariance) == 3 else covariance
            r = np.linalg.solve(np.linalg.cholesky(matrix[np.ix_(used, used)]), r.astype(float))
        total = omega * (np.abs(r).sum() if metric == "l1" else (r.astype(LONG) ** 2).sum())
        terms.append(total if metric in ("l1", "euclidean") else np.sqrt(total))
    return float(np.sqrt(sum(terms)) if metric == "euclidean" else sum(terms))


def compute_pairs(first, second, metric="euclidean", **arguments):
    return np.array([[compute_distance(a, b, metric, **arguments) for b in second] for a in first])


def draw_covariance(rng, n):
    """Well conditioned, with unequal variances."""
    root = rng.normal(size=(n, n)) / np.sqrt(n)
    sigma = rng.uniform(0.5, 2, n)
    return (root @ root.T + np.eye(n)) * np.outer(sigma, sigma)


def ar1_covariance(sigma, rho, n):
    sigma, lags = np.broadcast_to(sigma, n), np.abs(np.subtract.outer(range(n), range(n)))
    return np.outer(sigma, sigma) * float(rho) ** lags


def draw_metric_arguments(rng, metric, shape):
    if metric == "weighted_least_squares":
        return {"weights": rng.uniform(0, 2, shape)}
    return {"covariance": draw_covariance(rng, shape[0])} if metric == "mahalanobis" else {}


def center_matrix(matrix):
    return matrix - matrix.mean(axis=0) - matrix.mean(axis=1)[:, None] + matrix.mean()


def compute_mds_matrix(distances):
    return -0.5 * center_matrix(np.asarray(distances, float) ** 2)


def compute_kernel_matrix(points, bandwidth=None):
    distances = squareform(pdist(points))
    return np.exp(-(distances**2) / (2 * (bandwidth or distances.std()) ** 2))


def assert_embeds(embedding, matrix):
    """The eigenvalues are the largest, and the axes are their scaled eigenvectors."""
    k = embedding.coordinates.shape[1]
    values = np.linalg.eigvalsh(matrix)[::-1][:k]
    np.testing.assert_allclose(embedding.eigenvalues, values, rtol=0, atol=1e-10 * values[0])
    kept = values > 1e-9 * values[0]
    assert not embedding.coordinates[:, values < 1e-14 * values[0]].any()
    vectors = embedding.coordinates[:, kept] / np.sqrt(embedding.eigenvalues[kept])
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(kept.sum()), atol=1e-9)
    residuals = np.linalg.norm(matrix @ vectors - vectors * values[kept], axis=0)
    assert residuals.max() < 1e-9 * values[0]


def compute_components(y, f, score):
    """Of one output: the correlation, the variability and the bias."""
    y, f = y[~np.isnan(y)], f[~np.isnan(y)]
    r, alpha, beta = np.corrcoef(y, f)[0, 1], f.std() / y.std(), f.mean() / y.mean()
    if score == "nse":
        return r, alpha, (f.mean() - y.mean()) / y.std()
    return r, alpha if score == "kge" else alpha / beta, beta


def compute_efficiency(y, f, score, transform=None):
    shift = np.nanmean(y) / 100 if transform in ("log", "inverse") else 0
    function = {None: np.array, "sqrt": np.sqrt, "log": np.log, "inverse": np.reciprocal}[transform]
    y, f = function(y + shift), function(f + shift)
    if score == "nse":
        return 1 - np.nansum((y - f) ** 2) / np.nansum((y - np.nanmean(y)) ** 2)
    return 1 - np.linalg.norm(np.subtract(compute_components(y, f, score), 1))
