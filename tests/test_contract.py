"""What every built-in score promises. A new family or metric needs only a row of `CASES`."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import dask.array as da
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial import distance

import calib_fast as cf
from calib_fast.likelihood.base import Likelihood
from calib_fast.metrics import METRICS
from tests import reference

N, OUTPUT_COUNT = 23, 2
MATRIX = reference.ar1_covariance(1.3, 0.6, N) + 0.5 * np.eye(N)
WEIGHTS = np.linspace(0.5, 2, N)[:, None]


class Case(NamedTuple):
    make_score: Callable
    compute_expected: Callable
    """Of (y, f, **arguments), where y has NaN for missing observations."""
    arguments: dict = {}  # noqa: RUF012  (never changed)


def sum_densities(log_density):
    return lambda y, f, **arguments: np.nansum(log_density(y, f, **arguments))


def sum_outputs(compute_term):
    """From a function of one output's y, f and rows in use, then its index."""

    def compute_total(y, f, **arguments):
        masks = ~np.isnan(y.T)
        return sum(compute_term(y[m, j], f[m, j], m, j, **arguments) for j, m in enumerate(masks))

    return compute_total


def compute_normal_term(y, f, rows, output, sigma=None, rho=None):
    matrix = MATRIX if rho is None else reference.ar1_covariance(sigma, rho[output], N)
    return stats.multivariate_normal(f, matrix[np.ix_(rows, rows)]).logpdf(y)


def flatten_observed(compute_distance):
    return lambda y, f: compute_distance(y[~np.isnan(y)], f[~np.isnan(y)])


def make_misfit_case(metric, compute_expected, **options):
    return Case(lambda y: cf.Misfit(y, metric, **options), compute_expected)


def make_efficiency_case(score):
    compute_sum = sum_outputs(lambda y, f, *_: reference.compute_efficiency(y, f, score))
    return Case(lambda y: cf.Efficiency(y, score), lambda y, f: compute_sum(y, f) / OUTPUT_COUNT)


CASES = {
    "gaussian": Case(
        cf.GaussianLikelihood,
        sum_densities(lambda y, f, sigma: stats.norm.logpdf(y, f, sigma)),
        {"sigma": WEIGHTS * [1, 2]},
    ),
    "ar1": Case(
        lambda y: cf.GaussianLikelihood(y, covariance=cf.AR1()),
        sum_outputs(compute_normal_term),
        {"sigma": 1.5, "rho": np.array([0.7, -0.3])},
    ),
    "dense": Case(
        lambda y: cf.GaussianLikelihood(y, covariance=MATRIX), sum_outputs(compute_normal_term)
    ),
    "log_normal": Case(
        cf.LogNormalLikelihood,
        sum_densities(lambda y, f, sigma: stats.lognorm.logpdf(y, sigma, scale=f)),
        {"sigma": np.array([0.4, 0.9])},
    ),
    "student_t": Case(
        cf.StudentTLikelihood,
        sum_densities(lambda y, f, sigma, dof: stats.t.logpdf(y, dof, f, sigma)),
        {"sigma": WEIGHTS, "dof": 3.5},
    ),
    "laplace": Case(
        cf.LaplaceLikelihood,
        sum_densities(lambda y, f, sigma: stats.laplace.logpdf(y, f, sigma)),
        {"sigma": 0.7},
    ),
    "poisson": Case(cf.PoissonLikelihood, sum_densities(stats.poisson.logpmf)),
    "euclidean": make_misfit_case("euclidean", flatten_observed(distance.euclidean)),
    "l1": make_misfit_case("l1", flatten_observed(distance.cityblock)),
    "least_squares": make_misfit_case(
        "least_squares", sum_outputs(lambda y, f, *_: distance.euclidean(y, f))
    ),
    "relative_least_squares": make_misfit_case(
        "relative_least_squares", sum_outputs(lambda y, f, *_: distance.euclidean(y, f, y**-2))
    ),
    "weighted_least_squares": make_misfit_case(
        "weighted_least_squares",
        sum_outputs(lambda y, f, rows, _: distance.euclidean(y, f, WEIGHTS[rows, 0])),
        weights=WEIGHTS,
    ),
    "mahalanobis": make_misfit_case(
        "mahalanobis",
        sum_outputs(
            lambda y, f, rows, _: distance.mahalanobis(y, f, np.linalg.inv(MATRIX[rows][:, rows]))
        ),
        covariance=MATRIX,
    ),
    "rmse": make_misfit_case("rmse", lambda y, f: np.sqrt(np.nanmean((y - f) ** 2))),
    "mae": make_misfit_case("mae", lambda y, f: np.nanmean(abs(y - f))),
    "chebyshev": make_misfit_case("chebyshev", flatten_observed(distance.chebyshev)),
    "cosine": make_misfit_case("cosine", flatten_observed(distance.cosine)),
    **{score: make_efficiency_case(score) for score in ("nse", "kge", "kge_prime")},
}

OBSERVED = np.random.default_rng(0).integers(1, 9, (N, OUTPUT_COUNT)).astype(float)
OBSERVED[[0, 7, 8, 22], [0, 1, 1, 1]] = np.nan
STACK = np.random.default_rng(1).uniform(0.5, 9, (4, N, OUTPUT_COUNT))
PREDICTED, IS_MISSING = STACK[0], np.isnan(OBSERVED)


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def score(case):
    return case.make_score(OBSERVED)


def list_array_methods(score):
    names = "residuals", "gradient", "pointwise"
    return [getattr(score, name) for name in names if hasattr(score, name)]


def differentiate_numerically(function, x):
    x, step = np.asarray(x), 1e-5
    steps = step * np.eye(x.size).reshape(x.size, *x.shape)
    differences = [function(x + h) - function(x - h) for h in steps]
    return np.reshape(differences, x.shape) / (2 * step)


def test_every_score_has_a_case():
    scores = [case.make_score(OBSERVED) for case in CASES.values()]
    exported = [getattr(cf, name) for name in cf.__all__]
    families = {cls for cls in exported if isinstance(cls, type) and issubclass(cls, Likelihood)}
    assert families <= set(map(type, scores))
    assert set(METRICS) == {score.metric for score in scores if isinstance(score, cf.Misfit)}


def test_value_matches_reference(case, score):
    expected = case.compute_expected(OBSERVED, PREDICTED, **case.arguments)
    assert_allclose(score(PREDICTED, **case.arguments), expected, rtol=1e-13)


def test_gradients_match_finite_differences(case, score):
    value, gradients = score.compute_value_and_gradient(PREDICTED, **case.arguments)
    assert value == score(PREDICTED, **case.arguments)
    assert_array_equal(score.gradient(PREDICTED, **case.arguments), gradients.predicted)
    assert list(vars(gradients)) == ["predicted", *case.arguments]
    point = {"f": PREDICTED, **case.arguments}
    for name, gradient in zip(point, vars(gradients).values(), strict=True):
        expected = differentiate_numerically(
            lambda x, name=name: case.compute_expected(OBSERVED, **point | {name: x}), point[name]
        )
        assert_allclose(gradient, expected, rtol=1e-6, atol=1e-7, strict=True)


def test_predictions_of_missing_observations_are_ignored(case, score):
    predicted = np.where(IS_MISSING, np.nan, PREDICTED)
    assert score(predicted, **case.arguments) == score(PREDICTED, **case.arguments)
    for method in list_array_methods(score):
        result = method(predicted, **case.arguments)
        assert_array_equal(result, method(PREDICTED, **case.arguments))
        assert not result[IS_MISSING].any()


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf])
def test_failed_run_is_worst_and_affects_no_other_member(case, score, failure):
    stack = STACK.copy()
    stack[1, 5, 1] = failure
    worst = np.inf if isinstance(score, cf.Misfit) else -np.inf
    assert score(stack[1], **case.arguments) == worst
    values, gradients = score.compute_value_and_gradient(stack, **case.arguments)
    assert_array_equal(values, np.where([0, 1, 0, 0], worst, score(STACK, **case.arguments)))
    for gradient in vars(gradients).values():
        assert np.isnan(gradient[1]).all()
        assert np.isfinite(gradient[[0, 2, 3]]).all()
    is_failed = ~IS_MISSING & [False, True]
    for method in list_array_methods(score):
        assert not np.isfinite(method(stack[1], **case.arguments)[is_failed]).any()
    assert_array_equal(np.isnan(score.residuals(stack[1], **case.arguments)), is_failed)


def test_stack_is_bitwise_identical_to_its_members(case, score):
    assert_array_equal(
        score(STACK.tolist(), **case.arguments), [score(f, **case.arguments) for f in STACK]
    )
    for method in list_array_methods(score):
        expected = [method(f, **case.arguments) for f in STACK]
        assert_array_equal(method(STACK, **case.arguments), expected)
    gradients = score.compute_value_and_gradient(STACK, **case.arguments)[1]
    for name, gradient in vars(gradients).items():
        members = [score.compute_value_and_gradient(f, **case.arguments)[1] for f in STACK]
        assert_array_equal(gradient, [getattr(member, name) for member in members], strict=True)


@pytest.mark.parametrize("name", ["ar1", "student_t", "least_squares"])
def test_large_stack_is_bitwise_identical_to_a_small_one(name):
    """Only a large one runs as tasks."""
    score, arguments = CASES[name].make_score(OBSERVED), CASES[name].arguments
    repeats = np.arange(20_000) % len(STACK)
    values, gradients = score.compute_value_and_gradient(STACK, **arguments)
    large_values, large_gradients = score.compute_value_and_gradient(STACK[repeats], **arguments)
    assert_array_equal(large_values, values[repeats])
    for key, gradient in vars(gradients).items():
        assert_array_equal(getattr(large_gradients, key), gradient[repeats])


@numba.njit
def call_misfit(score, f):
    return score(f), score.compute_value_and_gradient(f), score.residuals(f)


@numba.njit
def call_likelihood(score, f, sigma, rho, dof):
    value, gradients = (
        score(f, sigma, rho, dof),
        score.compute_value_and_gradient(f, sigma, rho, dof),
    )
    return value, gradients, score.pointwise(f, sigma, rho, dof, conditioning="sequential")


def test_compiled_calls_are_bitwise_identical_to_python_calls(case, score):
    call, arguments = call_misfit, ()
    if isinstance(score, Likelihood):
        call, arguments = call_likelihood, map(case.arguments.get, ("sigma", "rho", "dof"))
    arguments = score, PREDICTED, *arguments
    actual, expected = call(*arguments), getattr(call, "py_func", call)(*arguments)
    assert actual[0] == actual[1][0] == expected[0]
    for name, gradient in vars(expected[1][1]).items():
        assert_array_equal(getattr(actual[1][1], name), gradient)
    assert_array_equal(actual[2], expected[2])


def test_pickle_has_the_same_value(case, score):
    restored = pickle.loads(pickle.dumps(score))
    assert restored(PREDICTED, **case.arguments) == score(PREDICTED, **case.arguments)


@pytest.mark.parametrize(
    "name", [k for k in CASES if isinstance(CASES[k].make_score(OBSERVED), Likelihood)]
)
def test_sequential_terms_sum_to_the_value(name):
    case = CASES[name]
    score = case.make_score(OBSERVED)
    terms = score.pointwise(PREDICTED, conditioning="sequential", **case.arguments)
    assert_allclose(terms.sum(), score(PREDICTED, **case.arguments), rtol=1e-13)


def test_cosine_of_subnormal_values():
    assert_allclose(cf.Misfit([2, 1], "cosine")([5e-324, 1e-323]), 0.2)


def test_layout_does_not_choose_the_path_of_a_dense_covariance(rng):
    score = cf.GaussianLikelihood(np.zeros(400), covariance=np.eye(400) + 1)
    stack = rng.normal(size=(4, 400))
    assert_array_equal(score.residuals(stack), score.residuals(np.asfortranarray(stack)))


UNSCALED_METRICS = [name for name, row in METRICS.items() if not row.scaled_by]


@pytest.mark.parametrize("shape", [(4, 3), (70, 300)])
@pytest.mark.parametrize("metric", UNSCALED_METRICS)
def test_pairs_match_scipy_on_every_path(rng, metric, shape):
    models = rng.normal(size=shape)
    name = {"l1": "cityblock", "least_squares": "euclidean"}.get(metric, metric)
    name = CASES[metric].compute_expected if metric in ("rmse", "mae") else name
    expected = distance.squareform(distance.pdist(models, name))
    lazy = da.from_array(models, (40, 100))
    for ensemble in models, lazy:
        assert_allclose(cf.pairwise_distances(ensemble, metric=metric), expected, rtol=1e-12)
    assert_allclose(
        cf.pairwise_distances(models, models[:1], metric=metric), expected[:, :1], rtol=1e-12
    )
    assert_allclose(cf.distance(models[0], lazy, metric), expected[0], rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("metric", UNSCALED_METRICS)
def test_distances_neither_overflow_nor_underflow(rng, metric, scale):
    models = rng.normal(size=(40, 50))
    factor = 1 if METRICS[metric].reduction.degree == 0 else scale
    expected = cf.pairwise_distances(models, metric=metric) * factor
    assert_allclose(cf.pairwise_distances(models * scale, metric=metric), expected, rtol=1e-12)
    assert_allclose(cf.distance(models[0] * scale, models * scale, metric), expected[0], rtol=1e-12)
