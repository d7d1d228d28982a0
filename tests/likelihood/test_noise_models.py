"""Every likelihood, with its noise fixed or sampled, against scipy.stats."""

import contextlib
import itertools
import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import calib_fast as cf
from tests import reference

FAMILIES = {
    "normal": cf.GaussianLikelihood,
    "log-normal": cf.LogNormalLikelihood,
    "t": cf.StudentTLikelihood,
}
SEQUENTIAL = {"conditioning": "sequential"}
MODELS = list(itertools.product(FAMILIES, ["independent", "ar1"]))


def compute_expected_terms(family, observed, predicted, sigma, rho=0.0, dof=None):
    """Each observation's log-density given those before it, from a dense Cholesky factor."""
    shape = np.shape(observed)
    y, f = (np.reshape(a, (shape[0], -1)) for a in (observed, predicted))
    sigma, rho = np.broadcast_to(sigma, shape).reshape(y.shape), np.broadcast_to(rho, y.shape[1])
    terms = np.zeros(y.shape)
    for j, used in enumerate(~np.isnan(y.T)):
        covariance = reference.ar1_covariance(sigma[:, j], rho[j], len(y))[np.ix_(used, used)]
        factor = np.linalg.cholesky(covariance)
        a, b = y[used, j], f[used, j]
        e = np.linalg.solve(factor, np.log(a / b) if family == "log-normal" else a - b)
        density = stats.t(dof) if family == "t" else stats.norm
        jacobian = factor.diagonal() * (a if family == "log-normal" else 1)
        terms[used, j] = density.logpdf(e) - np.log(jacobian)
    return terms.reshape(shape)


def build(family, observed, errors, sigma=None, rho=None, dof=None):
    noise = {"covariance": cf.AR1(sigma, rho)} if errors == "ar1" else {"sigma": sigma}
    return FAMILIES[family](observed, **noise, **({"dof": dof} if family == "t" else {}))


def select_parameters(family, errors, sigma, rho, dof):
    optional = ({"rho": rho} if errors == "ar1" else {}) | ({"dof": dof} if family == "t" else {})
    return {"sigma": sigma, **optional}


@pytest.mark.parametrize(
    ("shape", "sigma_shape", "has_missing"),
    [
        ((1,), (), 0),
        ((67,), (), 0),
        ((67,), (67,), 0.4),
        ((23, 3), (3,), 0),
        ((23, 3), (23, 1), 0.4),
        ((23, 3), (23, 3), 0.4),
    ],
    ids=str,
)
@pytest.mark.parametrize(("family", "errors"), MODELS)
def test_constructor_and_call_time_parameters(rng, family, errors, shape, sigma_shape, has_missing):
    observed, stack = rng.uniform(1, 3, shape), rng.uniform(1, 3, (4, *shape))
    missing = rng.random(shape) < has_missing
    observed[missing], stack[0, missing] = np.nan, np.nan
    noise = select_parameters(
        family, errors, rng.uniform(0.5, 2, sigma_shape), rng.uniform(-0.9, 0.9, shape[1:]), 3.5
    )
    terms = np.array([compute_expected_terms(family, observed, model, **noise) for model in stack])
    totals = terms.reshape(4, -1).sum(axis=1)
    others = select_parameters(family, errors, 9.0, 0.1, 20)
    for loglike, given in (
        (build(family, observed, errors, **noise), {}),
        (build(family, observed, errors), noise),
        (build(family, observed, errors, **others), noise),
    ):
        assert_allclose(loglike(stack, **given), totals, rtol=1e-12)
        assert_array_equal([loglike(model, **given) for model in stack], loglike(stack, **given))
        assert_allclose(
            loglike.pointwise(stack, **given, **SEQUENTIAL), terms, rtol=1e-11, atol=1e-13
        )
        assert_allclose(
            loglike.pointwise(stack[0], **given, **SEQUENTIAL), terms[0], rtol=1e-11, atol=1e-13
        )


@pytest.mark.parametrize("shape", [(19,), (19, 2)])
@pytest.mark.parametrize(("family", "errors"), MODELS)
def test_per_member_and_invalid_parameters(rng, family, errors, shape):
    observed, stack = rng.uniform(1, 3, shape), rng.uniform(1, 3, (9, *shape))
    observed[4] = np.nan
    each = (9, 1, *shape[1:])
    noise = select_parameters(
        family,
        errors,
        rng.uniform(0.5, 2, each),
        rng.uniform(-0.9, 0.9, each),
        rng.uniform(1, 90, (9, 1, 1)[: len(each)]),
    )
    loglike = build(family, observed, errors)

    def of_walker(k):
        return {name: np.squeeze(values[k]) for name, values in noise.items()}

    expected = [
        compute_expected_terms(family, observed, stack[k], **of_walker(k)).sum() for k in range(9)
    ]
    assert_allclose(loglike(stack, **noise), expected, rtol=1e-12)
    impossible = {
        "sigma": [0, -1, np.nan, np.inf],
        "rho": [1, -1.5, np.nan],
        "dof": [0, -2, np.nan],
    }
    for name in noise:
        for value in impossible[name]:
            corrupted = noise | {name: noise[name].copy()}
            corrupted[name][2].flat[0] = value
            expected = np.where(np.arange(9) == 2, -np.inf, expected)
            assert_allclose(loglike(stack, **corrupted), expected, rtol=1e-12)
            assert_allclose(
                loglike.pointwise(stack, **corrupted, **SEQUENTIAL).reshape(9, -1).sum(axis=1),
                expected,
                rtol=1e-12,
            )
            assert np.isnan(loglike.gradient(stack, **corrupted)[2].flat[0])
            assert loglike(stack[2], **of_walker(2) | {name: value}) == -np.inf


def test_call_time_sigma_is_ignored_where_missing():
    loglike = cf.GaussianLikelihood([1.0, np.nan])
    assert loglike([1, 1], sigma=[2, -1]) == pytest.approx(stats.norm.logpdf(0, scale=2))
    assert loglike.residuals([0, 1], sigma=[2, np.nan]).tolist() == [0.5, 0]


@pytest.mark.parametrize(
    ("observed", "sigma", "spellings"),
    [
        ((4,), (4,), r"\(4, 1\).*\(1, 4\)"),
        ((4, 2), (4, 2), r"\(4, 1, 2\).*\(1, 4, 2\)"),
        ((4, 2), (4, 1), r"\(4, 1, 1\).*\(1, 4, 1\)"),
    ],
)
def test_ambiguous_parameter_shape_raises(observed, sigma, spellings):
    with pytest.raises(ValueError, match=f"ambiguous.*{spellings}"):
        cf.GaussianLikelihood(np.zeros(observed))(np.zeros((4, *observed)), sigma=np.ones(sigma))


def test_per_member_and_per_observation_shapes(rng):
    y, sigma, stack = rng.normal(size=4), rng.uniform(1, 2, 4), rng.normal(size=(4, 4))
    for spelled in sigma[:, None], sigma[None]:
        assert_allclose(
            cf.GaussianLikelihood(y)(stack, sigma=spelled),
            stats.norm.logpdf(y, stack, spelled).sum(1),
        )


@pytest.mark.parametrize(
    ("loglike", "given", "message"),
    [
        (cf.GaussianLikelihood([1, 2]), {}, "needs sigma="),
        (cf.GaussianLikelihood([1, 2], covariance=cf.AR1(1)), {}, "needs rho="),
        (cf.GaussianLikelihood([1, 2], covariance=cf.AR1()), {"rho": 0.5}, "needs sigma="),
        (cf.StudentTLikelihood([1, 2], 1), {"sigma": 1.0}, "needs dof="),
        (cf.GaussianLikelihood([1, 2], covariance=np.eye(2)), {"sigma": 1.0}, "already sets it"),
        (cf.GaussianLikelihood([1, 2], 1), {"rho": 0.5}, "AR1"),
        (cf.GaussianLikelihood([1, 2], 1), {"dof": 3}, "StudentT"),
        (cf.GaussianLikelihood([1, 2]), {"sigma": np.ones(3)}, r"sigma has shape \(3,\)"),
        (
            cf.GaussianLikelihood([1, 2], covariance=cf.AR1(1)),
            {"rho": np.zeros(2)},
            "rho has shape",
        ),
        (cf.StudentTLikelihood([1, 2], 1), {"dof": np.ones(2)}, "dof has shape"),
    ],
)
def test_invalid_call(loglike, given, message):
    accepted = {"sigma": 1.0, "rho": 0.0, "dof": 1.0}
    for names in itertools.chain.from_iterable(
        itertools.combinations(accepted, k) for k in range(4)
    ):
        with contextlib.suppress(ValueError):  # warm up every compiled call there is
            loglike(np.ones(2), **{name: accepted[name] for name in names})
    for predicted in np.ones(2), np.ones((3, 2)):
        with pytest.raises(ValueError, match=message):
            loglike(predicted, **given)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cf.AR1(1, 1), "rho must be strictly between"),
        (lambda: cf.AR1(0, 0.5), "sigma must be positive"),
        (lambda: cf.GaussianLikelihood([1, 2], covariance=cf.AR1([1, -1], 0)), "sigma.*index 1"),
        (lambda: cf.GaussianLikelihood([1, 2], covariance=cf.AR1(1, [0, 0])), "rho has shape"),
        (lambda: cf.GaussianLikelihood([1, 2], 1, covariance=cf.AR1(rho=0)), "not both"),
        (lambda: cf.Misfit([1, 2], "mahalanobis", covariance=cf.AR1(1)), "both sigma and rho"),
        (lambda: cf.LogNormalLikelihood([1, 0], 1), "positive.*index 1"),
        (lambda: cf.StudentTLikelihood([1], 1, dof=0), "dof must be positive"),
        (lambda: cf.StudentTLikelihood([1], dof=3, covariance=[[1]]), "must be an AR1"),
    ],
)
def test_invalid_setup(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_log_normal(rng):
    y, f = rng.uniform(1, 9, (2, 12))
    assert_allclose(cf.LogNormalLikelihood(y, 0.3)(f), stats.lognorm.logpdf(y, 0.3, scale=f).sum())
    covariance = reference.draw_covariance(rng, 12)
    expected = stats.multivariate_normal(np.log(f), covariance).logpdf(np.log(y)) - np.log(y).sum()
    assert_allclose(cf.LogNormalLikelihood(y, covariance=covariance)(f), expected, rtol=1e-12)
    assert cf.LogNormalLikelihood([1, 1], 1)([[1, 0], [-1, 1]]).tolist() == [-np.inf, -np.inf]


def test_student_at_extremes(rng):
    y = rng.normal(size=9)
    for dof in 1e14, np.inf:
        assert_allclose(
            cf.StudentTLikelihood(y, 2, dof=dof)(0 * y), cf.log_likelihood(y, 0 * y, 2), rtol=1e-13
        )
    cauchy = cf.StudentTLikelihood([1e200], 1, dof=1)
    assert_allclose([cauchy([0]), *cauchy.pointwise([0])], -math.log(math.pi) - 400 * math.log(10))
    assert_allclose(cauchy.gradient([0]), 2e-200)
    assert not hasattr(cauchy, "diagnose")


@pytest.mark.parametrize("structure", ["ar1", "banded"])
def test_structured_mahalanobis(rng, structure):
    observed, stack = rng.normal(size=(130, 2)), rng.normal(size=(11, 130, 2))
    observed[[0, 5, 6, 70], 0], stack[-1] = np.nan, stack[0]
    dense = reference.ar1_covariance(1.5, -0.4, 130)
    dense = dense if structure == "ar1" else np.triu(np.tril(dense, 1), -1)
    misfit = cf.Misfit(
        observed, "mahalanobis", covariance=cf.AR1(1.5, -0.4) if structure == "ar1" else dense
    )
    expected = reference.compute_pairs(
        [observed, *stack], stack, "mahalanobis", data=observed, covariance=dense
    )
    assert_allclose(misfit(stack), expected[0], rtol=1e-12)
    assert_allclose(misfit.pairwise(stack), expected[1:], rtol=1e-12)


def laplace(y, f, scale, power):
    return -(abs(y - f) ** power) / scale - np.log(2 * scale) if scale > 0 else np.nan


@pytest.mark.parametrize("density", [laplace, numba.njit(laplace)], ids=["python", "compiled"])
def test_custom_likelihood(rng, density):
    observed, stack = rng.normal(size=(300, 2)), rng.normal(size=(12, 300, 2))
    observed[3, 0], stack[0, 3, 0], stack[1, 299, 1] = np.nan, np.inf, np.inf
    scales = rng.uniform(1, 2, (12, 1, 1))
    loglike = cf.CustomLikelihood(observed, density)
    for scale in 1.5, scales:
        terms = np.where(
            np.isnan(observed), 0, stats.laplace.logpdf(observed, stack.clip(-9, 9), scale)
        )
        terms[1, :, 1] = -np.inf
        assert_allclose(loglike.pointwise(stack, scale, 1), terms, rtol=1e-13)
        assert_allclose(loglike(stack, scale, 1), terms.sum(axis=(1, 2)), rtol=1e-13)
    assert [loglike(model, 1.5, 1) for model in stack] == loglike(stack, 1.5, 1).tolist()
    assert loglike(stack[2].tolist(), 1.5, 1) == loglike(stack[2], 1.5, 1)
    assert loglike(stack[2], -1.0, 1) == loglike.pointwise(stack[2], -1.0, 1)[0, 0] == -np.inf
    with pytest.raises(ValueError, match="shape"):
        loglike(stack[0, 1:], 1.5, 1)
    with pytest.raises(TypeError, match="must be a function"):
        cf.CustomLikelihood(observed, "laplace")


@pytest.mark.parametrize("shape", [(40,), (20, 2)])
def test_stack_is_bitwise_identical_on_every_path(rng, shape):
    loglike = cf.GaussianLikelihood(rng.normal(size=shape), covariance=cf.AR1(2, 0.3))
    stack, each = rng.normal(size=(9000, *shape)), rng.uniform(0.1, 0.9, (9000, 1, *shape[1:]))
    for given in {}, {"sigma": each, "rho": each}, {"sigma": each[:1]}, {"sigma": stack[0] ** 2}:
        few = {name: value[:7] if len(value) == 9000 else value for name, value in given.items()}
        assert_array_equal(loglike(stack, **given)[:7], loglike(stack[:7], **few))
        assert_array_equal(loglike(stack, **given), loglike(np.asfortranarray(stack), **given))


def test_column_beside_flat_stack_is_always_per_member():
    loglike = cf.GaussianLikelihood(np.zeros(4))
    with pytest.raises(ValueError, match=r"shape \(4, 1\).*\(3, 1\) for each member"):
        loglike(np.zeros((3, 4)), sigma=np.ones((4, 1)))
    with pytest.raises(ValueError, match=r"ambiguous.*\(4, 1, 1\).*\(1, 4, 1\)"):
        loglike(np.zeros((4, 4, 1)), sigma=np.ones((4, 1)))


def test_pointwise_agrees_with_call_at_end_of_range():
    for loglike, noise in (
        (cf.GaussianLikelihood([1, 2]), {"sigma": 1e-320}),
        (cf.GaussianLikelihood([1e300, 1e300], covariance=cf.AR1(1e-20, 0.5)), {}),
        (cf.StudentTLikelihood([1, 2], 1), {"dof": 5e-324}),
    ):
        assert_allclose(loglike.pointwise([1, 0], **noise).sum(), loglike([1, 0], **noise))


@pytest.mark.parametrize("density", [laplace, numba.njit(laplace)], ids=["python", "compiled"])
def test_custom_parameters_for_each_member(rng, density):
    observed, stack, powers = rng.normal(size=(9, 2)), rng.normal(size=(3, 9, 2)), [1.0, 2.0, 3.0]
    loglike = cf.CustomLikelihood(observed, density)
    expected = [loglike(model, 2.0, power) for model, power in zip(stack, powers, strict=True)]
    assert_array_equal(loglike(stack, 2.0, [[power] for power in powers]), expected)
    with pytest.raises(ValueError, match=r"reshape it to \(3, 1\)"):
        loglike(stack, 2.0, np.array(powers))


@pytest.mark.parametrize(("family", "errors"), MODELS)
def test_failed_output_does_not_affect_others(rng, family, errors):
    observed, predicted = rng.uniform(1, 3, (2, 19, 2))
    loglike, noise = (
        build(family, observed, errors),
        select_parameters(family, errors, 1.5, 0.5, 4.0),
    )
    expected = loglike.pointwise(predicted, **noise, **SEQUENTIAL)
    predicted[7, 1], expected[:, 1] = np.nan, -np.inf
    assert_array_equal(loglike.pointwise(predicted, **noise, **SEQUENTIAL), expected)
    assert_array_equal(np.isnan(loglike.sample(predicted, **noise)), np.isinf(expected))


def test_ar1_of_million_observations():
    loglike, n = cf.GaussianLikelihood(np.ones(10**6), covariance=cf.AR1(1, 0.6)), 10**6
    expected = stats.norm.logpdf(1) + (n - 1) * stats.norm.logpdf(0.4, scale=0.8)
    assert_allclose(loglike(np.zeros(n)), expected, rtol=1e-12)
