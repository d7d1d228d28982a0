"""Work of random shape, form and kind. Each family returns a label and the calls to time."""

import math
from functools import partial

import kmedoids
import numpy as np
import pandas as pd
from scipy.linalg import cholesky, eigh, lapack, toeplitz
from scipy.signal import lfilter
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import pairwise

import calib_fast as cf

from . import decisions, ensembles
from .timing import LIBRARY

METRICS = "euclidean", "l1", "LS", "RelativeLS", "WeightedLS", "mahalanobis"
NOISES = "gaussian", "covariance", "ar1", "log-normal", "student"
FORMS = {
    "float32": lambda x: x.astype(np.float32),
    "uint8": lambda x: (40 * x).astype(np.uint8),
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "pandas": lambda x: {1: pd.Series, 2: pd.DataFrame}.get(x.ndim, np.asarray)(x),
}


def draw_integer(rng, low, high):
    """An integer, as likely in one decade as in another."""
    return round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))


def convert_to_random_form(rng, x):
    form = rng.choice([*FORMS, *[""] * 6])
    return (FORMS[form](x), f", {form}") if form else (x, "")


class Problem:
    """Observations and a score, with its constants precomputed for NumPy."""

    def __init__(self, rng, kinds, max_values):
        self.kind, self.m = rng.choice(kinds), rng.choice([1, 1, 1, 2, 5, 50])
        self.is_dense = self.kind in ("mahalanobis", "covariance")
        n = draw_integer(rng, 1, min(1500 if self.is_dense else np.inf, max_values / self.m))
        self.n = n = max(n, 2) if self.kind == "ar1" else n  # AR1 rejects a single row
        self.shape = (n, self.m) if self.m > 1 else (n,)
        self.y, self.sigma = rng.uniform(1, 2, (2, *self.shape))
        self.has_missing = n > 3 and self.kind != "ar1" and rng.random() < 0.25
        self.rows = np.arange(n) % 7 != 1 if self.has_missing else slice(None)
        self.covariance = toeplitz(1 / (1 + np.arange(n))) + np.eye(n) if self.is_dense else None
        self.precompute_constants()
        if self.has_missing:
            self.y = self.y.copy()
            self.y[~self.rows] = np.nan

    def __str__(self):
        return f"{self.kind}, {self.n} x {self.m}{', gaps' * self.has_missing}"

    def to_matrices(self, f):
        f = np.asarray(f)
        return (f if self.m > 1 else f[..., None])[..., self.rows, :]

    def precompute_constants(self):
        self.target = self.to_matrices(self.y).copy()
        scales = {"RelativeLS": self.y, "WeightedLS": self.sigma, "gaussian": self.sigma}
        self.scale = 1 / self.to_matrices(scales[self.kind]) if self.kind in scales else None
        if self.kind in NOISES:
            self.constant = np.log(self.sigma).sum() if self.kind == "gaussian" else 0.0
        if self.kind == "log-normal":
            self.target = np.log(self.target)
        if self.is_dense:
            factor = cholesky(self.covariance[self.rows][:, self.rows], lower=True)
            self.inverse = lapack.dtrtri(factor, lower=True)[0]

    @property
    def options(self):
        weights = {"weights": self.sigma**-2} if self.kind == "WeightedLS" else {}
        return {"covariance": self.covariance} if self.is_dense else weights

    def get_constructor(self):
        if self.kind in METRICS:
            return partial(cf.Misfit, self.y, self.kind, **self.options)
        return {
            "gaussian": partial(cf.GaussianLikelihood, self.y, self.sigma),
            "covariance": partial(cf.GaussianLikelihood, self.y, covariance=self.covariance),
            "ar1": partial(cf.GaussianLikelihood, self.y, covariance=cf.AR1(1, 0.6)),
            "log-normal": partial(cf.LogNormalLikelihood, self.y, 1),
            "student": partial(cf.StudentTLikelihood, self.y, 1, dof=4),
        }[self.kind]

    def scale_residuals(self, r):
        if self.is_dense:
            return np.moveaxis(np.tensordot(r, self.inverse, (-2, 1)), -1, -2)
        if self.kind == "ar1":
            r[..., 1:, :] = (r[..., 1:, :] - 0.6 * r[..., :-1, :]) * 1.25
        return r if self.scale is None else r * self.scale

    def compute_residuals(self, f):
        f = self.to_matrices(f)
        return self.scale_residuals(self.target - (np.log(f) if self.kind == "log-normal" else f))

    def compute_per_output(self, f):
        e = self.compute_residuals(f)
        return np.abs(e).sum(-2) if self.kind == "l1" else np.einsum("...ij,...ij->...j", e, e)

    def compute_score(self, f):
        if self.m > 1 and self.kind in METRICS[2:]:
            return np.sqrt(self.compute_per_output(f)).sum(-1)
        e = self.compute_residuals(f)
        e = e.reshape(*e.shape[:-2], -1)
        if self.kind in ("l1", "student"):
            return (np.abs(e) if self.kind == "l1" else np.log1p(e * e / 4)).sum(-1)
        return (
            self.constant - 0.5 * np.vecdot(e, e) if self.kind in NOISES else np.vecdot(e, e) ** 0.5
        )

    def draw_predictions(self, rng, count=None):
        shape = self.shape if count is None else (count, *self.shape)
        f, form = convert_to_random_form(rng, rng.uniform(1, 2, shape))
        return f, f"{self}{f', {count} members' if count else ''}{form}"

    def draw_stack_size(self, rng):
        return draw_integer(rng, 2, 2e7 / self.y.size / (1 + self.is_dense * self.n / 100))


def draw_one_call_case(rng):
    problem = Problem(rng, METRICS + NOISES, 1e6)
    (f, label), prepared = problem.draw_predictions(rng), problem.get_constructor()()
    return label, {LIBRARY: lambda: prepared(f), "NumPy": lambda: problem.compute_score(f)}


def draw_stack_case(rng):
    problem = Problem(rng, METRICS + NOISES, 1e6)
    f, label = problem.draw_predictions(rng, problem.draw_stack_size(rng))
    prepared = problem.get_constructor()()
    return label, {LIBRARY: lambda: prepared(f), "NumPy": lambda: problem.compute_score(f)}


def draw_set_up_and_call_case(rng):
    """What the one-off functions do. NumPy checks only that the observations are finite."""
    problem = Problem(rng, METRICS + NOISES, 1e6)
    (f, label), build = problem.draw_predictions(rng), problem.get_constructor()
    one_off = {"gaussian": partial(cf.log_likelihood, problem.y, sigma=problem.sigma)}
    if problem.kind in METRICS:
        one_off[problem.kind] = partial(
            cf.distance, problem.y, metric=problem.kind, **problem.options
        )

    def run_numpy():
        np.isinf(problem.y).any()
        problem.precompute_constants()
        return problem.compute_score(f)

    return label, {
        LIBRARY: partial(one_off.get(problem.kind, lambda f: build()(f)), f),
        "NumPy": run_numpy,
    }


def draw_method_case(rng):
    name = rng.choice(["residuals", "gradient", "pointwise", "sample", "per_output", "nearest"])
    kinds = {"per_output": METRICS, "nearest": METRICS, "residuals": METRICS + NOISES}
    problem = Problem(rng, kinds.get(name, NOISES[:3]), 1e5)
    is_stack = name == "nearest" or rng.random() < 0.5
    count = problem.draw_stack_size(rng) // 5 + 2 if is_stack else None
    f, label = problem.draw_predictions(rng, count)

    def draw_sample():
        noise = np.random.default_rng(0).standard_normal(np.shape(means := problem.to_matrices(f)))
        if problem.kind == "ar1":
            return means + lfilter([0.8], [1, -0.6], noise, -2)
        return means + problem.scale_residuals(noise)

    peers = {
        "residuals": lambda: problem.compute_residuals(f),
        # Scaling again is as costly as applying the transpose.
        "gradient": lambda: problem.scale_residuals(problem.compute_residuals(f)),
        "pointwise": lambda: 1.0 - 0.5 * problem.compute_residuals(f) ** 2,
        "sample": draw_sample,
        "per_output": lambda: np.sqrt(problem.compute_per_output(f)),
        "nearest": lambda: np.argsort(problem.compute_score(f))[:10],
    }
    options = {"sample": {"seed": 0}, "nearest": {"n": 10}}.get(name, {})
    run_library = partial(getattr(problem.get_constructor()(), name), f, **options)
    return f"{name}, {label}", {LIBRARY: run_library, "NumPy": peers[name]}


def draw_pairs_case(rng):
    problem = Problem(rng, METRICS, 1e6)
    size, layout = problem.y.size, rng.choice(["square", "square", "condensed", "1", "10", "1000"])
    cost = size + 20 * problem.m + problem.is_dense * size * problem.n / 3000
    n_other = min(int(layout), int(2e7 // size)) if layout.isdigit() else 0
    max_count = min(2e4, 2e7 / size, 1e9 / cost / n_other if n_other else (2e9 / cost) ** 0.5)
    x, label = problem.draw_predictions(rng, draw_integer(rng, 2, max_count))
    misfit = problem.get_constructor()()
    other = rng.uniform(1, 2, (n_other, *problem.shape)) if n_other else None
    name = "cityblock" if problem.kind == "l1" else "euclidean"

    def sum_outputs(within, across):
        sides = [
            problem.scale_residuals(problem.to_matrices(side))
            for side in (x, other)
            if side is not None
        ]
        if problem.kind in METRICS[:2]:
            sides = [side.reshape(len(side), -1, 1) for side in sides]
        terms = (
            (across if n_other else within)(*(side[..., j] for side in sides))
            for j in range(sides[0].shape[-1])
        )
        return sum(terms, next(terms))

    def run_scipy():
        distances = sum_outputs(partial(pdist, metric=name), partial(cdist, metric=name))
        return squareform(distances) if layout == "square" else distances

    def run_scikit_learn():
        distances = sum_outputs(pairwise.euclidean_distances, pairwise.euclidean_distances)
        return squareform(distances, checks=False) if layout == "condensed" else distances

    options = {"condensed": layout == "condensed"}
    if problem.has_missing or problem.kind not in METRICS[:3]:
        run_library = partial(misfit.pairwise, x, other, **options)
    else:
        run_library = partial(cf.pairwise_distances, x, other, metric=problem.kind, **options)
    sides = {LIBRARY: run_library, "SciPy": run_scipy} | (
        {} if name == "cityblock" else {"scikit-learn": run_scikit_learn}
    )
    return f"{label}, {f'against {n_other}' if n_other else layout}", sides


def draw_drop_in_case(rng):
    metric = str(rng.choice(["euclidean", "sqeuclidean", "cityblock", "seuclidean", "mahalanobis"]))
    n = draw_integer(rng, 1, 60 if metric == "mahalanobis" else 3000)
    min_count = n + 2 if metric == "mahalanobis" else 2
    count = draw_integer(rng, min_count, (5e8 / (n ** (1 + (metric == "mahalanobis")) + 20)) ** 0.5)
    x, form = convert_to_random_form(rng, rng.uniform(1, 5, (count, n)))
    run_peer, arrays = (pdist, [x]) if rng.random() < 0.5 else (cdist, [x, x])
    run_library = getattr(cf.spatial, run_peer.__name__)
    sides = {
        LIBRARY: partial(run_library, *arrays, metric),
        "SciPy": partial(run_peer, *arrays, metric),
    }
    return f"{run_peer.__name__}, {metric}, {count} x {n}{form}", sides


def draw_scaling_case(rng):
    count, is_flat = draw_integer(rng, 3, 4000), rng.random() < 0.3
    k, x = draw_integer(rng, 2, min(50, count - 1)), rng.normal(size=(count, 300))
    distances = cf.pairwise_distances(x if is_flat else x.cumsum(axis=1), metric="l1")

    def compute_gram():
        squares = distances**2
        means = squares.mean(axis=0)
        return -0.5 * (squares - means - (means - means.mean())[:, None])

    sides = {
        LIBRARY: lambda: cf.mds(distances, k),
        "eigsh": lambda: eigsh(compute_gram(), k, which="LA"),
    }
    if count < 1000:
        sides["eigh"] = lambda: eigh(compute_gram(), subset_by_index=(count - k, count - 1))
    return f"{count} members, {k} axes{', flat' * is_flat}", sides


def draw_kernel_case(rng):
    count, d = draw_integer(rng, 3, 4000), draw_integer(rng, 2, 200)
    k, points = draw_integer(rng, 2, min(20, count - 1)), ensembles.draw_walks(count, d)
    bandwidth = rng.choice(["std", "median", "given"])
    sigma = cf.feature_space(points, bandwidth=bandwidth.replace("given", "std")).bandwidth

    def compute_bandwidth():
        if bandwidth != "given":
            distances = pairwise.euclidean_distances(points)
            _ = (
                distances.std()
                if bandwidth == "std"
                else np.median(squareform(distances, checks=False))
            )
        return sigma

    option = {"bandwidth": sigma if bandwidth == "given" else bandwidth}
    if rng.random() < 0.3:
        return f"rbf_kernel, {count} x {d}, {bandwidth}", {
            LIBRARY: lambda: cf.rbf_kernel(points, **option),
            "scikit-learn": lambda: pairwise.rbf_kernel(
                points, gamma=0.5 / compute_bandwidth() ** 2
            ),
        }
    return f"feature_space, {count} x {d}, {k} axes, {bandwidth}", {
        LIBRARY: lambda: cf.feature_space(points, k, center=True, **option),
        "KernelPCA": lambda: ensembles.run_kernel_pca(points, compute_bandwidth(), k),
    }


def draw_selection_case(rng):
    count, form = draw_integer(rng, 20, 4000), rng.choice(["square", "condensed", "mds"])
    k, points = draw_integer(rng, 1, min(100, count / 4)), ensembles.draw_walks(count, 3)
    space = cf.pairwise_distances(points, condensed=form == "condensed")
    space = cf.mds(space, 3) if form == "mds" else space
    square = {"square": np.asarray, "condensed": squareform, "mds": lambda s: cdist(s, s)}[form]
    return f"{count} members, k = {k}, {form}", {
        LIBRARY: lambda: cf.select_models(space, k),
        "fasterpam": lambda: kmedoids.fasterpam(square(space), k, random_state=0, n_cpu=1),
    }


def draw_decision_case(rng):
    count, size = draw_integer(rng, 20, 3000), draw_integer(rng, 1, 500)
    name = rng.choice(["mds_transform", "kernel_transform", "coverage"])
    sizes = (count, size) if name == "coverage" else (size, count)
    return f"{name}, {sizes[0]} x {sizes[1]}", getattr(decisions, f"make_{name}_case")(*sizes)


FAMILIES = {
    "one_call": draw_one_call_case,
    "stack": draw_stack_case,
    "set_up_and_call": draw_set_up_and_call_case,
    "method": draw_method_case,
    "pairs": draw_pairs_case,
    "drop_in": draw_drop_in_case,
    "scaling": draw_scaling_case,
    "kernel": draw_kernel_case,
    "selection": draw_selection_case,
    "decision": draw_decision_case,
}
