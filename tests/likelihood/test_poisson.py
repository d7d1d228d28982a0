import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import calib_fast as cf


def test_terms_match_exact_arithmetic():
    counts = np.array([*range(40), 1000, 5000])
    means = counts * 1.001 + 0.01
    with localcontext(prec=60):
        expected = [
            float(y * Decimal(f).ln() - Decimal(f) - Decimal(math.factorial(y)).ln())
            for y, f in zip(counts.tolist(), means, strict=True)
        ]
    assert_allclose(cf.PoissonLikelihood(counts).pointwise(means), expected, rtol=3e-15)


def test_large_counts_tend_to_normal_density():
    expected = stats.norm.logpdf(1e16, 1e16 + 1e8, 1e8)
    assert cf.PoissonLikelihood([1e16])([1e16 + 1e8]) == pytest.approx(expected, abs=1e-7)


def test_zero_and_negative_means():
    loglike = cf.PoissonLikelihood([0, 1])
    assert_array_equal(loglike([[0, 1], [1, 0], [-1, 1], [1, -1]]), [-1, *[-np.inf] * 3])
    assert_array_equal(loglike.pointwise([2, 0]), [-2, -np.inf])
    assert_array_equal(loglike.gradient([0, 1]), [-1, 0])
    assert np.isnan(loglike.sample([-1, 1], seed=0)).all()


def test_squared_residuals_sum_to_deviance(rng):
    counts, means = rng.poisson(3, 50), rng.uniform(1, 5, 50)
    residuals = cf.PoissonLikelihood(counts).residuals(means)
    ratios = stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, means)
    assert_allclose(residuals, np.sign(counts - means) * np.sqrt(2 * ratios), rtol=1e-9)


def test_sample_has_poisson_moments():
    draws = cf.PoissonLikelihood(np.ones(50_000)).sample(np.full(50_000, 4.0), seed=0)
    assert_array_equal(draws, draws.round())
    assert_allclose([draws.mean(), draws.var()], 4, rtol=0.02)


@pytest.mark.parametrize("count", [-1, 0.5])
def test_invalid_count_raises_value_error(count):
    with pytest.raises(ValueError, match=r"observed must be whole.*index"):
        cf.PoissonLikelihood([1, count])
