"""Leave-one-out terms, against the ratio of two joint densities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import calib_fast as cf
from tests import reference


def compute_leave_one_out(residuals, covariance):
    def compute_joint(rows):
        return stats.multivariate_normal(cov=covariance[np.ix_(rows, rows)]).logpdf(residuals[rows])

    rows, terms = np.flatnonzero(~np.isnan(residuals)), np.zeros(len(residuals))
    terms[rows] = [compute_joint(rows) - compute_joint(rows[rows != row]) for row in rows]
    return terms


@pytest.mark.parametrize("structure", ["ar1", "banded", "dense"])
@pytest.mark.parametrize("family", [cf.GaussianLikelihood, cf.LogNormalLikelihood])
def test_terms_condition_on_all_other_observations(rng, structure, family):
    n = 140 if structure == "banded" else 25
    sigma, (observed, predicted) = rng.uniform(0.5, 2, n), rng.uniform(1, 3, (2, n, 2))
    observed[rng.random(n) < 0.3, 1] = np.nan
    matrix = reference.ar1_covariance(sigma, 0.5, n)
    matrix = np.triu(np.tril(matrix, 3), -3) if structure == "banded" else matrix
    loglike = family(
        observed, covariance=cf.AR1(sigma[:, None], 0.5) if structure == "ar1" else matrix
    )
    assert structure in repr(loglike)
    is_log = family is cf.LogNormalLikelihood
    residuals = np.log(observed / predicted) if is_log else observed - predicted
    expected = np.column_stack([compute_leave_one_out(output, matrix) for output in residuals.T])
    expected -= np.nan_to_num(np.log(observed)) * is_log
    assert_allclose(loglike.pointwise(predicted), expected, atol=1e-11)
    assert_allclose(loglike.pointwise([predicted] * 5), [expected] * 5, atol=1e-11)
    assert_array_equal(loglike.observed_mask, ~np.isnan(observed))


def test_parameters_of_each_member_across_blocks(rng, monkeypatch):
    monkeypatch.setattr("calib_fast._validation.models._CONVERTED_VALUES", 30)
    observed, stack = rng.normal(size=12), rng.normal(size=(12, 7)).T
    observed[4:6] = np.nan
    sigma, rho = rng.uniform(0.5, 2, (7, 1)), rng.uniform(-0.9, 0.9, (7, 1))
    expected = [
        compute_leave_one_out(observed - predicted, reference.ar1_covariance(s, r[0], 12))
        for predicted, s, r in zip(stack, sigma, rho, strict=True)
    ]
    loglike = cf.GaussianLikelihood(observed, covariance=cf.AR1())
    assert_allclose(loglike.pointwise(stack, sigma, rho), expected, atol=1e-12)
    custom = cf.CustomLikelihood(observed, lambda y, f, scale: scale * f)
    assert_allclose(custom.pointwise(stack, sigma), sigma * stack * ~np.isnan(observed))


def test_conditioning_without_closed_form_or_unknown_raises_value_error():
    student = cf.StudentTLikelihood([1, 2], dof=3, covariance=cf.AR1(1, 0.5))
    with pytest.raises(ValueError, match="conditioning='sequential'"):
        student.pointwise([1, 2])
    for loglike in student, cf.CustomLikelihood([1, 2], max):
        with pytest.raises(ValueError, match="conditioning must be"):
            loglike.pointwise([1, 2], conditioning="loo")
