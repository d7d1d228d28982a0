"""Bounds, θ and predictions in every form, valid or not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import calib_fast as cf

Y = np.array([1.0, 2.0])
MISFIT, GAUSSIAN, UNKNOWN = cf.Misfit(Y), cf.GaussianLikelihood(Y, 1), cf.GaussianLikelihood(Y)
BOUNDS = {"a": (0, 4), "b": (-1, 3)}


@pytest.mark.parametrize(
    "bounds",
    [
        [(0, None), [-np.inf, 3]],
        {"theta_0": (0, np.inf), "theta_1": np.array([-np.inf, 3])},
        np.array([[0, np.inf], [-np.inf, 3]]),
        optimize.Bounds([0, -np.inf], [np.inf, 3]),
    ],
)
def test_bounds_in_any_form(bounds):
    problem = cf.Problem(np.copy, MISFIT, bounds)
    assert problem.parameter_names == ("theta_0", "theta_1")
    assert_array_equal([problem.bounds.lb, problem.bounds.ub], [[0, -np.inf], [np.inf, 3]])
    assert problem.compute_cost([[0, 3], [0, 3.1]]).tolist() == [np.sqrt(2), np.inf]


def test_noise_bounds_move_inside_the_domain():
    score = cf.StudentTLikelihood(np.ones((3, 2)), covariance=cf.AR1())
    noise_bounds = {"rho": [(-1, 1), (0, 5)], "sigma": (0, 10), "dof": (0, None)}
    problem = cf.Problem(np.copy, score, {"sigma": (0, 1)}, noise_bounds=noise_bounds)
    assert problem.parameter_names == ("sigma", "rho_0", "rho_1", "noise_sigma", "dof")
    assert_allclose(problem.bounds.lb, [0, -1 + 2e-9, 0, 1e-8, 1e-9], rtol=1e-15)
    assert_allclose(problem.bounds.ub, [1, 1 - 2e-9, 1 - 1e-9, 10, np.inf], rtol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": None}, TypeError, "model must be a function"),
        ({"score": Y}, TypeError, "score must be a Misfit"),
        ({"score": ()}, ValueError, "at least one"),
        ({"score": (GAUSSIAN, MISFIT)}, TypeError, r"score\[1\] is Misfit"),
        ({"score": (GAUSSIAN, UNKNOWN), "noise_bounds": {"sigma": (0, 1)}}, ValueError, "tuple"),
        ({"args": Y}, TypeError, r"args=\(x,\)"),
        ({"bounds": 3}, TypeError, "dict or a list"),
        ({"bounds": []}, ValueError, "no parameter"),
        ({"bounds": (0, 1)}, ValueError, r"bounds\[0\] must hold pairs"),
        ({"bounds": [[(0, 1)] * 2]}, ValueError, "one pair"),
        ({"bounds": {"a": (1, 0)}}, ValueError, r"bounds\['a'\] must have low ≤ high"),
        ({"bounds": [(np.nan, 1)]}, ValueError, "low ≤ high"),
        ({"score": MISFIT, "log_prior": sum}, ValueError, "log_prior needs a likelihood"),
        ({"score": MISFIT, "noise_bounds": [(0, 1)]}, ValueError, "score is Misfit"),
        ({"score": UNKNOWN}, ValueError, r"built without, \['sigma'\]"),
        ({"noise_bounds": {"rho": (0, 1)}}, ValueError, r"got \['rho'\]"),
        ({"noise_bounds": [(0, 1)]}, ValueError, "got 1 items"),
        ({"noise_bounds": {"sigma": [(0, 1)] * 2}}, ValueError, "each of the 1 outputs"),
        ({"noise_bounds": {"sigma": (-1, 0)}}, ValueError, "no valid sigma"),
    ],
)
def test_invalid_construction(arguments, error, message):
    with pytest.raises(error, match=message):
        cf.Problem(**{"model": np.copy, "score": GAUSSIAN, "bounds": BOUNDS} | arguments)


@pytest.mark.parametrize(
    "theta", [(4, -1), np.array([4, -1], "f4"), pd.Series({"a": 4, "b": -1}), np.ma.array([4, -1])]
)
def test_theta_in_any_form(theta):
    cost = cf.Problem(np.copy, MISFIT, BOUNDS).compute_cost(theta)
    assert (type(cost), cost) == (float, np.sqrt(18))


@pytest.mark.parametrize(
    ("theta", "message"),
    [
        (np.ones(3), r"expected \(2,\) for a, b"),
        (np.ones((2, 5)), "transpose it"),
        (np.ones((1, 1, 2)), r"\(W, 2\) for a batch"),
        (pd.DataFrame({"b": [1], "a": [2]}), "reindex"),
    ],
)
def test_invalid_theta(theta, message):
    with pytest.raises(ValueError, match=message):
        cf.Problem(np.copy, MISFIT, BOUNDS).compute_cost(theta)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda theta: np.ones(3), {}, r"prediction has shape \(3,\)"),
        (lambda theta: np.nan, {}, "an array of NaN"),
        (lambda theta: np.ones((1, 2)), {}, "vectorized=True"),
        (lambda theta: Y, {"vectorized": True}, "expected a stack"),
        (lambda theta: np.ones((7, 2)), {"vectorized": True}, "one member for each"),
        (lambda theta: np.ones((2, 2)), {"score": (GAUSSIAN,) * 2}, "tuple of 2 predictions"),
        (lambda theta: pd.Series(Y, ["y", "x"]), {}, "another order"),
    ],
)
def test_invalid_prediction_is_never_a_score(model, options, message):
    score = cf.GaussianLikelihood(pd.Series(Y, ["x", "y"]), 1)
    problem = cf.Problem(model, **{"score": score, "bounds": BOUNDS} | options)
    for method in problem.compute_cost, problem.run_model:
        for theta in np.ones(2), np.ones((3, 2)):
            with pytest.raises(ValueError, match=message):
                method(theta)


def test_masked_prediction_is_a_failed_run():
    problem = cf.Problem(lambda theta: np.ma.array(theta, mask=theta > 2), MISFIT, BOUNDS)
    assert problem.compute_cost([Y, 1.5 * Y]).tolist() == [0, np.inf]
    assert_array_equal(problem.run_model([Y, 1.5 * Y]), [Y, [1.5, np.nan]])


@pytest.mark.parametrize(
    "name",
    ["compute_log_posterior", "compute_log_likelihood", "compute_pointwise", "sample_predictive"],
)
def test_misfit_is_no_likelihood(name):
    with pytest.raises(ValueError, match=f"{name} needs a likelihood"):
        getattr(cf.Problem(np.copy, MISFIT, BOUNDS), name)(Y)


def test_custom_likelihood_has_no_draws():
    with pytest.raises(ValueError, match="cannot draw"):
        cf.Problem(np.copy, cf.CustomLikelihood(Y, max), BOUNDS).sample_predictive(Y)


@pytest.mark.parametrize("count", [0, 1, 100])
def test_design_is_a_prefix_of_sobol_points(count):
    expected = stats.qmc.Sobol(2, rng=np.random.default_rng(1)).random(128)[:count] * 4 + [0, -1]
    actual = cf.Problem(np.copy, MISFIT, BOUNDS).sample_parameters(count, seed=1)
    assert_allclose(actual, expected, atol=1e-15, strict=True)


def test_unit_cube_needs_a_uniform_prior_in_finite_bounds():
    problem = cf.Problem(np.copy, GAUSSIAN, BOUNDS)
    assert problem.transform_unit_cube([[0, 1], [0.5, 0]]).tolist() == [[0, 3], [2, -1]]
    with pytest.raises(ValueError, match="u must be between 0 and 1"):
        problem.transform_unit_cube([0, 2])
    with pytest.raises(ValueError, match="ignore log_prior"):
        cf.Problem(np.copy, GAUSSIAN, BOUNDS, log_prior=sum).transform_unit_cube([0, 1])
    with pytest.raises(ValueError, match="finite bounds, which b lacks"):
        cf.Problem(np.copy, GAUSSIAN, BOUNDS | {"b": (0, None)}).sample_parameters(3)
