"""Whatever SciPy does with a call, a result or an error, the drop-in does too."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.spatial.distance
from numpy.testing import assert_allclose
from scipy.spatial import distance as scipy_distance

import calib_fast as cf
from calib_fast import spatial
from tests.reference import draw_covariance

OPTION_NAMES = {
    "euclidean": "w",
    "sqeuclidean": "w",
    "cityblock": "w",
    "seuclidean": "V",
    "mahalanobis": "VI",
}
SIZES = [(5, 3), (203, 13)]


def capture_outcome(function, *arguments, **options):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments, **options)
    except Exception as error:
        return type(error), str(error)


def assert_matches_scipy(x, other, *arguments, **options):
    is_scaled = options or arguments[:1] in [("seuclidean",), ("mahalanobis",)]
    for name, arrays in ("pdist", [x]), ("cdist", [x, other]):
        actual, expected = (
            capture_outcome(getattr(module, name), *arrays, *arguments, **options)
            for module in (spatial, scipy_distance)
        )
        if isinstance(expected, tuple):
            assert actual == expected
        else:
            spread = expected.max(initial=0, where=np.isfinite(expected)) if is_scaled else 0
            assert_allclose(actual, expected, rtol=1e-12, atol=1e-14 * spread, strict=True)


def draw_option(rng, metric, n):
    return {
        OPTION_NAMES[metric]: draw_covariance(rng, n)
        if metric == "mahalanobis"
        else rng.uniform(1, 2, n)
    }


@pytest.mark.parametrize("shape", [*SIZES, (0, 3), (1, 3), (2, 3), (4, 0), (600, 1), (3, 20_001)])
@pytest.mark.parametrize("metric", OPTION_NAMES)
def test_results(rng, metric, shape):
    x, other = rng.normal(size=shape) + 100, rng.normal(size=(77, shape[1])) + 100
    assert_matches_scipy(x, other, metric)
    assert_matches_scipy(x, other[:0], metric)
    assert_matches_scipy(x, other, metric, **{OPTION_NAMES[metric]: None})
    if shape[1] < 1000:
        assert_matches_scipy(x, other, metric, **draw_option(rng, metric, shape[1]))


@pytest.mark.parametrize("metric", OPTION_NAMES)
def test_supported_calls_bypass_scipy(rng, metric, monkeypatch):
    monkeypatch.setattr(spatial, "_import_scipy", None)
    x = rng.normal(size=(203, 13))
    for options in {}, draw_option(rng, metric, 13):
        assert_allclose(
            spatial.pdist(x, metric, **options), scipy_distance.pdist(x, metric, **options)
        )
        assert not spatial.cdist(x, x, metric, **options).diagonal().any()


@pytest.mark.parametrize("shape", SIZES)
def test_every_name_and_callable(rng, shape):
    x = rng.random(shape)
    for name in *scipy_distance._METRIC_ALIAS, "EUCLIDEAN", "l1", "manhattan", 3, None:
        assert_matches_scipy(x, x[:99] + 1, name)
    assert_matches_scipy(x[:9], x[:4], lambda u, v, p: p * abs(u - v).max(), p=2)
    assert_matches_scipy(x, x, "minkowski", p=3)


FORMS = [
    *(
        lambda x, t=t: x.astype(t)
        for t in ["?", "u1", "i8", "f2", "f4", ">f8", "g", "D", "O", "U3"]
    ),
    np.asfortranarray,
    pd.DataFrame,
    np.ndarray.tolist,
    lambda x: x[::-1, ::2],
    lambda x: np.ma.masked_less(x, 2),
    lambda x: x[0],
    lambda x: x[None],
    lambda x: [[1, 2], [3]],
    lambda x: None,
    *(lambda x, bad=bad: np.where(x == x.max(), bad, x) for bad in [np.nan, np.inf]),
]


@pytest.mark.parametrize("shape", SIZES)
@pytest.mark.parametrize("metric", OPTION_NAMES)
def test_forms_of_input(rng, metric, shape):
    x = rng.integers(9, size=shape) * 1.0
    for form in FORMS:
        assert_matches_scipy(form(x), form(x[::-1] + 1), metric)
    assert_matches_scipy(x, x[:, 1:], metric)
    x[:, 0] = x[:, 1] + x[:, 2]
    assert_matches_scipy(x, x, metric)
    x[:, 0] = 1  # no variance
    assert_matches_scipy(x, x, metric)


@pytest.mark.parametrize("metric", OPTION_NAMES)
def test_unsupported_options_fall_back(rng, metric):
    x, ones = rng.normal(size=(203, 13)), np.ones(13)
    skew = np.eye(13) + 0.1 * np.tri(13)
    values = [-ones, 0 * ones, ones * np.nan, ones * np.inf, ones[1:], 2.0, [2] * 13, ones > 0]
    for value in *values, skew, -skew, np.ones((13, 13)), "a":
        if metric != "mahalanobis" or np.size(value) >= 169:  # SciPy reads past a short VI
            assert_matches_scipy(x, x + 1, metric, **{OPTION_NAMES[metric]: value})
    assert_matches_scipy(x, x, metric, p=2)


@pytest.mark.parametrize("shape", SIZES)
def test_out(rng, shape):
    x, size = rng.normal(size=shape), shape[0]
    out = np.empty((size, size))
    assert spatial.cdist(x, x, out=out) is out
    assert_allclose(out, scipy_distance.cdist(x, x))
    for invalid in out[1:], out.astype("f4"), out.T, out.tolist():
        assert_matches_scipy(x, x, out=invalid)


def test_signatures_and_other_names():
    for name in "pdist", "cdist":
        actual, expected = (
            [
                (p.name, p.kind, p.default)
                for p in inspect.signature(getattr(m, name)).parameters.values()
            ]
            for m in (spatial, scipy_distance)
        )
        assert actual == expected
    assert spatial.squareform is scipy_distance.squareform
    assert spatial.__all__ == scipy_distance.__all__
    assert not hasattr(spatial, "_METRIC_ALIAS")


@pytest.mark.parametrize("condition_number", [1e3, 1e5, 1e7, 1e9])
def test_ill_conditioned_vi_agrees_with_scipy(rng, condition_number):
    axes, variances = (
        np.linalg.qr(rng.normal(size=(20, 20)))[0],
        np.geomspace(1, condition_number, 20),
    )
    arguments = *(rng.normal(size=(2, 100, 20)) * np.sqrt(variances)) @ axes.T, "mahalanobis"
    precision = (axes / variances) @ axes.T
    expected = scipy.spatial.distance.cdist(*arguments, VI=precision)
    assert_allclose(cf.spatial.cdist(*arguments, VI=precision), expected, rtol=1e-11)
