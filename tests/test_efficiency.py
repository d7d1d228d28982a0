"""NSE and KGE beyond the contract: transforms, components, extremes and invalid input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import calib_fast as cf
from tests import reference

SCORES = "nse", "kge", "kge_prime"


def draw_flows(rng, *shape):
    observed = rng.lognormal(0, 1, shape) * (rng.random(shape) < 0.9)  # with dry days
    return observed, observed * rng.lognormal(0, 0.3, shape) + 0.01


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("output_count", [3, 40])
def test_outputs_and_components_match_numpy(rng, score, output_count):
    y, f = draw_flows(rng, 50, output_count)
    y[rng.random(y.shape) < 0.2] = np.nan
    efficiency, pairs = cf.Efficiency(y, score), list(zip(y.T, f.T, strict=True))
    expected = [reference.compute_efficiency(*pair, score) for pair in pairs]
    assert_allclose(efficiency.per_output(f), expected, atol=1e-14)
    components = efficiency.compute_components(f)
    expected = [reference.compute_components(*pair, score) for pair in pairs]
    assert_allclose(np.transpose([*vars(components).values()]), expected, atol=1e-14)


def test_failed_output_has_nan_components(rng):
    y, f = draw_flows(rng, 50, 2)
    y[0], f[3, 1] = np.nan, np.inf
    efficiency = cf.Efficiency(y)
    assert_array_equal(efficiency.per_output([f]) == -np.inf, [[False, True]], strict=True)
    assert_array_equal(np.isnan([*vars(efficiency.compute_components(f)).values()]), [[0, 1]] * 3)


@pytest.mark.parametrize(
    ("score", "transform"), [("kge", "sqrt"), ("nse", "log"), ("kge", "inverse")]
)
def test_transforms(rng, score, transform):
    y, f = draw_flows(rng, 30, 2)
    y[4, 1], y[:, 0] = np.nan, 1000 * y[:, 0]

    def compute_expected(f):
        pairs = zip(y.T, f.T, strict=True)
        return np.mean([reference.compute_efficiency(*pair, score, transform) for pair in pairs])

    efficiency, direction = (
        cf.Efficiency(y, score, transform=transform),
        f * rng.normal(size=f.shape),
    )
    value, gradients = efficiency.compute_value_and_gradient(f)
    assert_allclose(value, compute_expected(f), rtol=1e-13)
    change = compute_expected(f + 1e-6 * direction) - compute_expected(f - 1e-6 * direction)
    assert_allclose(np.vdot(gradients.predicted, direction), change / 2e-6, rtol=1e-6)
    for invalid in -1000, np.inf:
        assert efficiency.compute_value_and_gradient(np.full_like(f, invalid))[0] == -np.inf


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("scale", [1e-300, 1, -1e300])
def test_perfect_and_constant_predictions_at_any_scale(rng, score, scale):
    y = scale * draw_flows(rng, 1000)[0]
    efficiency = cf.Efficiency(y, score)
    assert efficiency(y) == 1
    assert_allclose(
        efficiency(np.full(1000, y.mean())), 0 if score == "nse" else 1 - 2**0.5, atol=1e-14
    )
    if score != "nse":
        assert_allclose(efficiency(np.zeros(1000)), 1 - 3**0.5)
        assert_allclose(efficiency(np.full(1000, 0.3 * y.mean())), 1 - 2.49**0.5)


@pytest.mark.parametrize(("offset", "spread"), [(0, 1e-9), (50, 1e-5)])
def test_nearly_constant_prediction_keeps_its_correlation(rng, offset, spread):
    y, f = draw_flows(rng, 1000)
    f = offset + spread * f
    assert_allclose(cf.Efficiency(y)(f), reference.compute_efficiency(y, f, "kge"), rtol=1e-10)


@pytest.mark.parametrize(
    ("observed", "options", "message"),
    [
        ([1, 2], {"score": "r2"}, "metrics of Misfit"),
        ([1, 2], {"transform": "exp"}, "transform must be"),
        ([1, 2], {"transform": "log"}, "'sqrt' or 'inverse'"),
        ([1, -2], {"transform": "sqrt"}, "non-negative.*-2.0 at index 1"),
        ([1, 2, -999], {"transform": "inverse"}, "hundredth.*-999.0 at index 2"),
        ([0.1] * 7, {"score": "nse"}, "constant"),
        ([[1, np.nan], [2, np.nan]], {}, "all missing, in output 1"),
        ([0.1, 0.2, -0.3], {}, "mean of 0"),
        (np.ones((2, 2, 2)), {}, "grid"),
    ],
)
def test_invalid_construction(observed, options, message):
    with pytest.raises(ValueError, match=message):
        cf.Efficiency(observed, **options)


def test_nse_is_exact_far_from_the_origin(rng):
    y, f = (1e9 + flows for flows in draw_flows(rng, 100))
    efficiency, expected = cf.Efficiency(y, "nse"), reference.compute_efficiency(y, f, "nse")
    assert_allclose([efficiency(f), 1 - np.sum(efficiency.residuals(f) ** 2)], expected, rtol=1e-12)


def test_overflow_is_a_failed_run():
    components = cf.Efficiency([1, 2, 3]).compute_components([1e200, 2e200, 3e200])
    assert np.isnan([*vars(components).values()]).all()


@pytest.mark.parametrize("first", [0, 0.1])
def test_dry_day_leaves_the_gradient_of_roots_finite(first):
    score = cf.Efficiency([first, 2, 4, 8], "nse", transform="sqrt")
    problem = cf.Problem(lambda theta: theta * [0, 1, 2, 4], score, [(0.1, 5)])
    fit = optimize.minimize(problem.compute_cost_and_gradient, [1], jac=True, bounds=problem.bounds)
    assert_allclose(fit.x, 2, rtol=1e-4)


def test_problem_minimizes_one_minus_the_efficiency(rng):
    y, x = draw_flows(rng, 60)
    nse, kge = (
        cf.Problem(np.polyval, cf.Efficiency(y, s), [(-9, 9)] * 2, args=(x,)) for s in SCORES[:2]
    )
    fit = optimize.least_squares(nse.compute_residuals, [1, 0], nse.compute_jacobian)
    line, covariance = np.polyfit(x, y, 1, cov=True)
    assert_allclose(fit.x, line)
    assert_allclose(nse.compute_cost(fit.x), 2 * fit.cost)
    assert_allclose(nse.estimate_covariance(fit.x), covariance)
    best = optimize.minimize(kge.compute_cost_and_gradient, line, jac=True)
    assert_allclose(best.fun, 1 - np.corrcoef(x, y)[0, 1], rtol=1e-6)  # a line can match α and β
    assert_array_equal(kge.compute_cost([best.x, [10, 0]]), [best.fun, np.inf])
    with pytest.raises(ValueError, match="the score is 'kge'"):
        kge.compute_residuals(line)
