"""Every kind of model gives the same totals, for one θ, for a batch and inside @njit."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import calib_fast as cf
from calib_fast._compiler.jit import kernel
from calib_fast._kernels.transposition import to_rows
from tests.problem import decline
from tests.problem.decline import DAYS, FORMS, IS_OBSERVED, TRUTH, build_problem

THETAS = build_problem("python").sample_parameters(150, seed=0)
THETAS[[3, 4, 5, 149], [0, 2, 3, 1]] = -1, np.nan, 2.5, np.inf
IS_INSIDE = ~np.isin(np.arange(150), [3, 4, 5, 149])
ONES = cf.Misfit(np.ones(3), "l1")


@pytest.fixture(params=FORMS)
def problem(request):
    return build_problem(request.param)


def test_totals_match_scipy(problem):
    expected = np.full(len(THETAS), -np.inf)
    expected[IS_INSIDE] = [*map(decline.compute_log_posterior, THETAS[IS_INSIDE])]
    assert 10 < np.isinf(expected).sum() < 30  # failed runs and a prior of -inf among them
    thetas = THETAS.copy()
    values = problem.compute_log_posterior(thetas)
    assert_allclose(values, expected, rtol=1e-13)
    assert_array_equal(values, [*map(problem.compute_log_posterior, thetas)])
    assert_array_equal(problem.compute_cost(np.asfortranarray(thetas)), -values)
    assert_array_equal(thetas, THETAS)
    terms = [decline.compute_terms(theta).sum() for theta in THETAS[IS_INSIDE]]
    likelihoods = problem.compute_log_likelihood(thetas.tolist())
    assert_allclose(likelihoods[IS_INSIDE], np.fmax(terms, -np.inf), rtol=1e-13)
    assert (likelihoods[~IS_INSIDE] == -np.inf).all()


@pytest.mark.parametrize("count", [0, 1, 2, 9, 3_000])
def test_batch_of_any_length_is_bitwise_identical_to_its_members(problem, count):
    rows = np.arange(count) % len(THETAS)
    expected = problem.compute_log_posterior(THETAS)[rows]
    assert_array_equal(problem.compute_log_posterior(THETAS[rows]), expected, strict=True)


def test_run_model_ignores_the_bounds(problem):
    expected = [decline.run_member(theta.copy(), DAYS) for theta in THETAS[:-1]]
    assert_allclose(problem.run_model(THETAS[:-1]), expected, rtol=1e-15)
    assert_allclose(problem.run_model(THETAS[3]), expected[3], rtol=1e-15, strict=True)


def test_pointwise_terms_keep_leading_axes(problem):
    thetas = TRUTH * np.random.default_rng(0).uniform(0.9, 1.1, (2, 3, 5))
    expected = np.apply_along_axis(decline.compute_terms, -1, thetas)
    assert_allclose(problem.compute_pointwise(thetas), expected, rtol=1e-12, strict=True)
    assert_allclose(problem.compute_pointwise(thetas[0, 0]), expected[0, 0], strict=True)


def test_predictive_draws_follow_the_likelihood():
    problem = build_problem("numpy_block")
    draws = problem.sample_predictive(np.tile(TRUTH, (4, 50, 1)), seed=0)
    assert_array_equal(np.isnan(draws), np.broadcast_to(~IS_OBSERVED, (4, 50, 37, 2)))
    errors = ((draws - problem.run_model(TRUTH)) / TRUTH[2:4])[..., IS_OBSERVED]
    assert stats.kstest(errors.ravel(), stats.t(4).cdf).pvalue > 0.01
    assert stats.kstest(errors.ravel(), stats.norm.cdf).pvalue < 1e-6


def test_pickle_has_the_same_totals():
    problem = build_problem("compiled")
    restored = pickle.loads(pickle.dumps(problem))
    assert_array_equal(restored.compute_cost(THETAS), problem.compute_cost(THETAS))


@numba.njit
def call_methods(problem, theta):
    totals = problem.compute_cost(theta), problem.compute_log_likelihood(theta)
    return totals, problem.run_model(theta)


@pytest.mark.parametrize("form", ["compiled", "compiled_block"])
def test_compiled_calls_are_bitwise_identical_to_python_calls(form):
    problem = build_problem(form, log_prior=decline.COMPILED_PRIOR)
    for theta in THETAS[:20]:
        actual, expected = call_methods(problem, theta), call_methods.py_func(problem, theta)
        assert actual[0] == expected[0]
        assert_array_equal(actual[1], expected[1])
    with pytest.raises(ValueError, match="one θ"):
        call_methods(problem, TRUTH[:4])


def test_problem_works_as_a_closure_and_takes_a_tuple():
    problem = build_problem("compiled")
    compute = numba.njit(lambda: problem.compute_log_posterior((5.0, 0.05, 0.2, 0.4, 4.0)))
    assert compute() == problem.compute_log_posterior(TRUTH)


@pytest.mark.parametrize(
    ("form", "message"), [("python", "model must be @njit"), ("compiled_block", "log_prior must")]
)
def test_compiled_call_names_what_is_not_compiled(form, message):
    with pytest.raises(TypeError, match=message):
        call_methods(build_problem(form), TRUTH)


def run_two_experiments(theta):
    return theta[0] * np.arange(1.0, 4.0), np.full((2, 2), theta[1])


@numba.njit
def compute_cauchy(y, f, scale):
    return -np.log(np.pi * scale * (1 + ((y - f) / scale) ** 2))


@pytest.mark.parametrize("model", [run_two_experiments, numba.njit(run_two_experiments)])
def test_data_sets_add(model):
    first, second = np.array([1.0, 3.0, 2.0]), np.array([[0.5, 1.5], [np.nan, 1.0]])
    scores = cf.StudentTLikelihood(first, dof=3), cf.CustomLikelihood(second, compute_cauchy)
    noise_bounds = [(0, 2)], {"scale": (0.1, 2)}
    problem = cf.Problem(model, scores, [(0, 2), (0, 2)], noise_bounds=noise_bounds)
    assert problem.parameter_names == ("theta_0", "theta_1", "sigma_0", "scale_1")
    thetas = problem.sample_parameters(9, seed=0)
    a, b, sigma, scale = thetas.T[:, :, None]
    terms = (
        stats.t.logpdf(first, 3, a * [1, 2, 3], sigma),
        stats.cauchy.logpdf([0.5, 1.5, 1], b, scale),
    )
    assert_allclose(problem.compute_log_posterior(thetas), np.hstack(terms).sum(axis=1))
    assert_allclose(problem.compute_log_posterior(thetas[0]), np.hstack(terms)[0].sum())
    assert_allclose(problem.compute_pointwise(thetas), np.hstack(terms))
    assert [ensemble.shape for ensemble in problem.run_model(thetas)] == [(9, 3), (9, 2, 2)]


def run_or_raise(theta):
    if theta[0] == 7:
        raise ZeroDivisionError("the solver diverged")
    if theta[0] < 0:
        raise IndexError("outside the bounds")
    return np.full(2 if theta[0] == 8 else 3, theta[0])


@pytest.mark.parametrize("model", [run_or_raise, numba.njit(run_or_raise)])
def test_exception_reaches_the_caller_with_its_theta(model):
    problem, thetas = cf.Problem(model, ONES, [(0, 9), (0, 1e6)]), np.ones((50_000, 2))
    thetas[:, 1], thetas[::3, 0] = np.arange(len(thetas)), -1  # outside, so never run
    assert_array_equal(problem.compute_cost(thetas), np.where(thetas[:, 0] < 0, np.inf, 0))
    thetas[[30_001, 40_000], 0] = 7
    with pytest.raises(ZeroDivisionError, match=r"(?s)diverged.*theta = \[7.0, 30001.0\]"):
        problem.compute_cost(thetas)
    thetas[20_000, 0] = 8
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        problem.compute_cost(thetas)


@numba.njit
def raise_at_random(theta):
    if np.random.random() < 1e-3:  # noqa: NPY002  (Numba's own generator)
        raise IndexError("no convergence")
    return np.ones(3)


def test_exception_that_does_not_recur_is_raised():
    problem = cf.Problem(raise_at_random, ONES, [(0, 1)])
    for _ in range(20):
        with pytest.raises(IndexError, match="no convergence"):
            problem.compute_cost(np.linspace(0, 1, 50_000)[:, None])


def test_exception_of_a_block_gives_its_one_theta():
    problem = cf.Problem(
        lambda x: np.array([*map(run_or_raise, x)]), ONES, [(0, 9)], vectorized=True
    )
    with pytest.raises(ZeroDivisionError, match=r"theta = \[7.0\]"):
        problem.compute_cost(np.where(np.arange(3000) == 1234, 7, 1)[:, None])


@numba.njit
def run_in_buffer(theta, buffer):
    buffer[:] = 0
    buffer += theta[0]
    return buffer


@numba.njit
def run_in_buffer_without_type_check(theta, buffer):
    for index in range(3):
        buffer.flat[index] = theta[0]
    return buffer


@pytest.mark.parametrize(
    ("model", "map_function"),
    [
        (run_in_buffer, None),
        (run_in_buffer_without_type_check, None),
        (run_in_buffer, lambda f, xs: [*map(f, xs)][::-1]),
    ],
)
def test_model_may_write_to_its_arguments(model, map_function):
    options = {"args": (np.ones(3),), "map_function": map_function}
    problem, thetas = cf.Problem(model, ONES, [(1, None)], **options), np.arange(1.0, 3e4)
    for _ in range(2):
        assert_array_equal(problem.compute_cost(thetas[:, None]), 3 * (thetas - 1))


@pytest.mark.parametrize("vectorized", [False, True])
def test_cost_of_an_efficiency_on_each_path(vectorized):
    model = decline.run_block if vectorized else decline.COMPILED_MEMBER
    score = cf.Efficiency(decline.OBSERVED)
    problem = cf.Problem(model, score, decline.BOUNDS, args=(DAYS,), vectorized=vectorized)
    thetas = THETAS[IS_INSIDE, :2]
    assert_array_equal(
        problem.compute_cost(thetas), 1 - score(np.array([*map(problem.run_model, thetas)]))
    )


def test_pool_runs_the_batch():
    with ThreadPoolExecutor(2) as pool:
        values = build_problem("python", map_function=pool.map).compute_cost(THETAS)
    assert_array_equal(values, build_problem("python").compute_cost(THETAS))


def test_compiled_model_takes_a_python_score():
    misfit = cf.Misfit(np.ones(3), lambda y, f: abs(y - f).max())
    problem = cf.Problem(run_in_buffer, misfit, [(0, 9)], args=(np.empty(3),))
    assert problem.compute_cost([[3], [10], [0.5]]).tolist() == [2, np.inf, 0.5]


@pytest.mark.parametrize("options", [{}, {"vectorized": True}, {"map_function": map}])
def test_memory_does_not_grow_with_the_batch(options):
    def run(theta):
        return np.repeat(theta, 100_000, axis=-1)

    problem = cf.Problem(run, cf.Misfit(np.zeros(100_000), "l1"), [(0, 1)], **options)
    problem.compute_cost(np.ones((99, 1)))  # compiles
    tracemalloc.start()
    assert (problem.compute_cost(np.ones((600, 1))) == 100_000).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * 800_000 / 3


copy_rows = kernel(lambda stack: to_rows(stack))


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (8, 16), (7, 37), (5, 3, 7), (8, 9, 2)])
def test_rows_of_any_memory_order(rng, shape):
    members_last = np.moveaxis(rng.normal(size=(*shape[1:], 2 * shape[0])), -1, 0)
    for stack in members_last[: shape[0]], members_last[::2], members_last[1:, ::-1]:
        assert_array_equal(copy_rows(stack), stack)
        assert_array_equal(copy_rows(np.asfortranarray(stack)[1:]), stack[1:])
