"""Gradients, residuals, Jacobians and covariances, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import calib_fast as cf
from tests.problem import decline
from tests.problem.decline import FORMS, TRUTH, build_problem

X = np.linspace(0, 1, 30)
DESIGN = np.column_stack([np.ones(30), X])
Y = 2 + 3 * X + np.random.default_rng(0).normal(0, 0.3, 30)
FREE = [(None, None)] * 2


def run_line(theta):
    return DESIGN @ theta


@pytest.mark.parametrize("form", FORMS)
def test_gradient_matches_differences_of_scipy(form):
    steps = 1e-5 * np.diag(TRUTH)
    changes = [
        decline.compute_log_posterior(TRUTH - h) - decline.compute_log_posterior(TRUTH + h)
        for h in steps
    ]
    cost, gradient = build_problem(form).compute_cost_and_gradient(TRUTH)
    assert cost == build_problem(form).compute_cost(TRUTH)
    assert_allclose(gradient, changes / (2 * steps.diagonal()), rtol=1e-6)


@pytest.mark.parametrize("theta", [[-1, 0.05, 1, 1, 4], [8.7, 0.05, 1, 1, 4], [5, 0.2, 1, 1, 4]])
def test_infinite_cost_has_nan_gradient(theta):
    cost, gradient = build_problem("python").compute_cost_and_gradient(theta)
    assert cost == np.inf
    assert np.isnan(gradient).all()


@pytest.mark.parametrize("value", [0, 1e-300, 1e-20, 1e-7, 1, 1 - 1e-9, 0.5])
def test_steps_suit_any_magnitude_and_stay_inside_the_bounds(value):
    def run(theta):
        assert 0 <= theta[0] <= 1
        return np.exp(theta[0] * X)

    jacobian = cf.Problem(run, cf.Misfit(Y), [(0, 1)]).compute_jacobian([value])
    assert_allclose(jacobian[:, 0], -X * np.exp(value * X), rtol=1e-6, atol=1e-6)


def test_step_is_relative_for_a_parameter_of_small_scale():
    problem = cf.Problem(lambda theta: np.exp(1e9 * theta * X), cf.Misfit(Y), [(None, None)])
    assert_allclose(problem.compute_jacobian([1e-9])[:, 0], -1e9 * X * np.exp(X), rtol=1e-8)


@pytest.mark.parametrize(("center", "width"), [(59_000, 0.1), (2_459_000, 5), (2_459_000, 0.05)])
def test_step_shrinks_for_a_parameter_with_a_distant_origin(center, width):
    times = center + width * (6 * X - 3)

    def run_peak(theta):
        return np.exp(-0.5 * ((times - theta[0]) / width) ** 2)

    slopes = run_peak([center]) * (times - center) / width**2
    problem = cf.Problem(run_peak, cf.GaussianLikelihood(run_peak([center]), 1), [(None, None)])
    assert_allclose(problem.compute_jacobian([center])[:, 0], -slopes, atol=3e-4 / width)
    assert_allclose(problem.estimate_covariance([center]), 1 / (slopes @ slopes), rtol=1e-3)


def test_step_suits_a_float32_model():
    score = cf.GaussianLikelihood(run_line([3, 0.001]), 0.1)
    problem = cf.Problem(lambda theta: run_line(theta).astype("f4"), score, FREE)
    assert_allclose(problem.compute_jacobian([3, 0.001]), -DESIGN / 0.1, atol=1e-3)
    expected = 0.01 * np.linalg.inv(DESIGN.T @ DESIGN)
    assert_allclose(problem.estimate_covariance([3, 0.001]), expected, rtol=0.02)


def test_gradient_through_a_callable_score():
    score = cf.CustomLikelihood(Y, lambda y, f, s: -0.5 * ((y - f) / s) ** 2 - np.log(s))
    problem, r = cf.Problem(run_line, score, FREE, noise_bounds=[(0.1, 9)]), Y - 1 - X
    expected = [*(-r @ DESIGN / 4), 30 / 2 - r @ r / 8]
    assert_allclose(problem.compute_cost_and_gradient([1, 1, 2])[1], expected, rtol=1e-7)


def test_optimizer_does_not_stop_on_a_noise_bound():
    problem = cf.Problem(run_line, cf.GaussianLikelihood(Y), FREE, noise_bounds={"sigma": (0, 9)})
    fit = optimize.minimize(
        problem.compute_cost_and_gradient, [2, 3, 1], jac=True, bounds=problem.bounds
    )
    line, (squares,), *_ = np.linalg.lstsq(DESIGN, Y)
    assert_allclose(fit.x, [*line, np.sqrt(squares / 30)], rtol=1e-4)


OUTLIERS = np.where(np.arange(30) == 4, 30, np.where(np.arange(30) == 9, np.nan, Y))


@pytest.mark.parametrize(
    "score",
    [
        cf.StudentTLikelihood(OUTLIERS, 0.3, dof=3),
        cf.PoissonLikelihood(OUTLIERS.round()),
        cf.GaussianLikelihood(OUTLIERS, covariance=cf.AR1(1, 0.5)),
        cf.Misfit(OUTLIERS, "relative_least_squares"),
    ],
)
def test_least_squares_find_the_minimum_of_the_cost(score):
    problem = cf.Problem(run_line, score, FREE)
    tolerances = {"xtol": 1e-14, "ftol": 1e-14}
    fit = optimize.least_squares(
        problem.compute_residuals, [2, 2], problem.compute_jacobian, **tolerances
    )
    best = optimize.minimize(problem.compute_cost, [2, 2], method="Nelder-Mead", tol=1e-12)
    assert_allclose(fit.x, best.x, rtol=1e-5)
    assert fit.fun.shape == (29,)
    assert fit.fun[4] > 0


def test_robust_jacobian_is_exact_where_noise_is_far_below_the_signal():
    y = 1e6 + Y
    problem = cf.Problem(run_line, cf.StudentTLikelihood(y, 0.3, dof=3), FREE)
    e = (y - run_line(theta := np.array([1e6 + 2, 3]))) / 0.3
    slopes = 4 * abs(e) / (3 + e**2) / np.sqrt(4 * np.log1p(e**2 / 3))
    assert_allclose(problem.compute_jacobian(theta), -slopes[:, None] * DESIGN / 0.3, atol=1e-4)


@pytest.mark.parametrize(
    ("score", "options"),
    [
        (cf.Misfit(Y, "l1"), {}),
        (cf.Misfit(Y, "chebyshev"), {}),
        (cf.Misfit(Y, "cosine"), {}),
        (cf.Misfit(Y, max), {}),
        (cf.Misfit(Y.reshape(15, 2), "least_squares"), {}),
        (cf.LaplaceLikelihood(Y, 1), {}),
        (cf.CustomLikelihood(Y, max), {}),
        (cf.GaussianLikelihood(Y, 1), {"log_prior": sum}),
        (cf.GaussianLikelihood(Y), {"noise_bounds": [(0, 1)]}),
    ],
)
def test_residuals_of_other_costs_name_compute_cost(score, options):
    problem = cf.Problem(run_line, score, FREE, **options)
    for method in problem.compute_residuals, problem.compute_jacobian:
        with pytest.raises(ValueError, match="minimize compute_cost"):
            method(np.ones(len(problem.parameter_names)))


def test_residuals_ignore_the_bounds():
    problem = cf.Problem(run_line, cf.Misfit(Y), [(0, 1)] * 2)
    assert_array_equal(problem.compute_residuals([2, 3]), Y - run_line([2, 3]))
    assert_allclose(problem.compute_jacobian([2, 3]), -DESIGN, atol=1e-9)


def test_covariance_of_a_misfit_matches_linear_regression():
    fit = stats.linregress(X[1:], Y[1:])
    misfit = cf.Misfit(Y, "weighted_least_squares", weights=np.arange(30) > 0)
    covariance = cf.Problem(run_line, misfit, FREE).estimate_covariance([fit.intercept, fit.slope])
    assert_allclose(np.sqrt(covariance.diagonal()), [fit.intercept_stderr, fit.stderr])


@pytest.mark.parametrize("offset", [0, 1e4])
def test_covariance_of_a_likelihood_is_the_inverse_hessian(offset):
    """The offset gives the Hessian a condition number of 1e9, after scaling."""
    design = DESIGN + np.array([0, offset])
    line, (squares,), *_ = np.linalg.lstsq(design, Y)
    score, variance = cf.GaussianLikelihood(Y), squares / 30
    problem = cf.Problem(design.dot, score, FREE, noise_bounds=[(0, None)])
    covariance, inverse = (
        problem.estimate_covariance([*line, variance**0.5]),
        np.linalg.pinv(design),
    )
    assert_allclose(covariance[:2, :2], variance * inverse @ inverse.T, rtol=1e-3)
    assert_allclose(covariance[2, 2], variance / 60, rtol=1e-4)


def test_prior_and_fixed_parameter_enter_the_covariance():
    options = {"log_prior": lambda theta: -0.5 * (theta[1] / 0.1) ** 2}
    problem = cf.Problem(run_line, cf.GaussianLikelihood(Y, 1), [(2, 2), (0, 9)], **options)
    assert_allclose(
        problem.estimate_covariance([2, 1]), [[0, 0], [0, 1 / (X @ X + 100)]], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("model", "score", "theta", "message"),
    [
        (run_line, cf.GaussianLikelihood(Y, 1), [0, 3], "theta_0 is on its bound"),
        (run_line, cf.GaussianLikelihood(Y, 1), [2, 1e-12], "theta_1 is on its bound"),
        (run_line, cf.GaussianLikelihood(Y, 1), [2, -1], "outside the bounds"),
        (run_line, cf.LaplaceLikelihood(Y, 1), [2, 3], "not positive definite"),
        (run_line, cf.StudentTLikelihood(Y, 0.3, dof=3), [20, 3], "not positive definite"),
        (lambda t: t.prod() * X, cf.GaussianLikelihood(6 * X, 1), [2, 3], "not positive definite"),
        (lambda t: t.sum() * X, cf.GaussianLikelihood(5 * X, 1), [2, 3], "not positive definite"),
        (lambda t: t[0] * X, cf.GaussianLikelihood(Y, 1), [2, 3], "not positive definite"),
        (lambda t: np.nan * X, cf.GaussianLikelihood(Y, 1), [2, 3], "no finite gradient"),
        (lambda t: t.prod() * X, cf.Misfit(Y), [2, 3], "singular"),
        (lambda t: np.nan * X, cf.Misfit(Y), [2, 3], "failed run"),
        (lambda t: t, cf.Misfit([1, 2]), [2, 3], "no residual variance"),
    ],
)
def test_undefined_covariance_raises_value_error(model, score, theta, message):
    with pytest.raises(ValueError, match=message):
        cf.Problem(model, score, [(0, None)] * 2).estimate_covariance(theta)
