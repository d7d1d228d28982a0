"""The objects behind the stored pickles, and what to ask of each.

``python -m tests.pickled`` writes the current format's file, and the answers that its objects give.
A released one must never change.
"""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import calib_fast as cf
from calib_fast._runtime.serialization import FORMAT

DIRECTORY = Path(__file__).parent / "stored"
OBSERVED = 2 + np.sin(np.arange(240.0)).reshape(120, 2)
OBSERVED[3, 1] = np.nan
PREDICTED = 2 + np.cos(np.arange(240.0)).reshape(120, 2)


def build_scores():
    short, tridiagonal = OBSERVED[:6], 2 * np.eye(120) + np.eye(120, k=1) + np.eye(120, k=-1)
    return {
        "weighted": cf.Misfit(short, "WeightedLS", weights=[1, 2], output_weights=[3, 4]),
        "labelled": cf.Misfit(pd.DataFrame(short, columns=["oil", "gas"]), "RelativeLS"),
        "mahalanobis": cf.Misfit(short, "mahalanobis", covariance=np.eye(6) + 1),
        "gaussian": cf.GaussianLikelihood(short, [1, 2]),
        "banded": cf.GaussianLikelihood(OBSERVED, covariance=tridiagonal),
        "log-normal": cf.LogNormalLikelihood(short, covariance=cf.AR1(0.5, [0.2, 0.7])),
        "t": cf.StudentTLikelihood(short, 2, dof=3),
    }


def build_results():
    return {
        "problem": cf.Problem(
            np.polyval,
            cf.GaussianLikelihood(OBSERVED[:6, 0]),
            {"slope": (0, 2), "offset": (None, 3)},
            noise_bounds={"sigma": (0, 1)},
            args=(np.arange(6.0),),
        ),
        "efficiency": cf.Efficiency(OBSERVED[:6], "kge_prime", transform="inverse"),
        "ar1": cf.AR1([1, 2], 0.5),
        "mds": cf.mds([3, 4, 9], correction="cailliez"),
        "features": cf.feature_space(PREDICTED[:6], center=True),
        "landmarks": cf.landmark_mds(PREDICTED, n_landmarks=9, metric="WeightedLS", weights=[1, 2]),
        "selection": cf.select_models([3, 4, 9], 2),
        "coverage": cf.prior_coverage(cf.Misfit(OBSERVED[0]), PREDICTED, noise=0),
        "diagnosis": cf.GaussianLikelihood(OBSERVED, 1).diagnose(PREDICTED, n_parameters=2),
    }


def list_answers(objects):
    """What each object gives, by a name for each question."""
    answers = {
        name: objects[name](PREDICTED[: len(objects[name].observed)]) for name in build_scores()
    }
    for name, member in ("mds", [1, 2, 3]), ("features", [1, 2]), ("landmarks", [1, 2]):
        answers[f"{name}.transform"] = objects[name].transform(member)
    for names, attributes in (
        ("ar1", "sigma rho"),
        ("mds features landmarks", "coordinates eigenvalues spectrum explained additive_constant"),
        ("selection", "indices labels cost weights"),
        ("coverage", "p_value covered score"),
        ("diagnosis", "chi2 dof p_value autocorrelation autocorrelation_p_value normality_p_value"),
    ):
        for name, attribute in itertools.product(names.split(), attributes.split()):
            answers[f"{name}.{attribute}"] = getattr(objects[name], attribute)
    if problem := objects.get("problem"):  # not in format 1
        answers["problem"] = problem.compute_cost([[1, 2, 0.5], [0, 3, 1]])
        answers["efficiency"] = objects["efficiency"](PREDICTED[:6])
    answers["selection.quantiles"] = objects["selection"].quantiles([1, 5], [0.1, 0.4, 0.6, 0.9])
    return {name: np.asarray(value, float).tolist() for name, value in answers.items()}


if __name__ == "__main__":
    path, objects = DIRECTORY / f"format_{FORMAT}.pickle", build_scores() | build_results()
    path.write_bytes(pickle.dumps(objects, protocol=4))
    path.with_suffix(".json").write_text(json.dumps(list_answers(objects)) + "\n")
