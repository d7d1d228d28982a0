"""Every method of every score on fixed inputs, so that a refactoring can show that none changed.

``python -m tests.snapshot`` writes the stored file. Run that only for a change that is meant.
"""

import itertools
import json
from pathlib import Path

import numpy as np

import calib_fast as cf
from tests import reference

PATH = Path(__file__).parent / "stored" / "snapshot.json"
SHAPES = (37,), (130, 3), (400,)
MEMBER_COUNT = 9


def summarize(values):
    """Three numbers that any change to one of `values`, or to their order, would alter."""
    flat = np.ravel(values)
    weights, is_finite = 1.5 + np.sin(np.arange(flat.size)), np.isfinite(flat)
    finite = np.where(is_finite, flat, 0)
    kinds = np.isnan(flat) + 2 * np.isposinf(flat) + 3 * np.isneginf(flat)
    return [float(np.abs(finite) @ weights), float(finite @ weights), float(kinds @ weights)]


def make_scores(rng, observed):
    """Each score, with the parameters of its calls."""
    n, output_shape = len(observed), observed.shape[1:]
    sigma, rho = rng.uniform(0.5, 2, observed.shape), rng.uniform(-0.8, 0.8, output_shape)
    each = rng.uniform(0.1, 0.9, (MEMBER_COUNT, 1, *output_shape))
    covariances = {
        "dense": reference.draw_covariance(rng, n),
        "banded": 2 * np.eye(n) + 0.7 * (np.eye(n, k=1) + np.eye(n, k=-1)),
        "ar1": cf.AR1(sigma, rho),
    }
    omega = {"output_weights": rng.uniform(0.5, 2, output_shape or 1)}
    for metric in reference.METRICS[:-1]:
        arguments = reference.draw_metric_arguments(rng, metric, observed.shape)
        yield metric, cf.Misfit(observed, metric, **arguments, **omega), {}
    for name, covariance in covariances.items():
        yield name, cf.Misfit(observed, "mahalanobis", covariance=covariance, **omega), {}
        yield f"gaussian {name}", cf.GaussianLikelihood(observed, covariance=covariance), {}
    for family in cf.GaussianLikelihood, cf.LogNormalLikelihood, cf.StudentTLikelihood:
        dof = {"dof": 3.5} if family is cf.StudentTLikelihood else {}
        yield family.__name__, family(observed, sigma, **dof), {}
        yield f"{family.__name__} at the call", family(observed), {"sigma": each, **dof}
        given = {"sigma": 1.5, "rho": each, **dof}
        yield f"{family.__name__} ar1", family(observed, covariance=cf.AR1()), given


def compute_snapshot(suffix=""):
    """Of the cases whose names end in `suffix`."""
    rng, snapshot = np.random.default_rng(11), {}
    for shape, has_missing in itertools.product(SHAPES, [False, True]):
        observed, stack = rng.uniform(1, 3, shape), rng.uniform(1, 3, (MEMBER_COUNT, *shape))
        observed[(rng.random(shape) < 0.2) & has_missing] = np.nan
        stack[0].flat[np.nanargmax(observed)] = np.inf
        for name, score, given in make_scores(rng, observed):
            if not (key := f"{name} {shape} {has_missing}").endswith(suffix):
                continue
            results = [
                method(stack, **given) for method in (score, score.residuals, score.gradient)
            ]
            if isinstance(score, cf.Misfit):
                results += (
                    score.per_output(stack),
                    score.pairwise(np.tile(stack[1:], (9, 1, 1)[: stack.ndim])),
                )
            else:
                results += (
                    score.sample(stack, **given, seed=1),
                    score.pointwise(stack, **given, conditioning="sequential"),
                )
                results += [] if "Student" in name else [score.pointwise(stack, **given)]
                results += (
                    [] if "gaussian" in name else [score.gradient(stack, **given, wrt="sigma")]
                )
            snapshot[key] = list(map(summarize, results))
    return snapshot


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(row)}" for name, row in compute_snapshot().items())
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
