import collections

import numpy as np
import pytest
from scipy import signal, stats

import calib_fast as cf


def count_fit_verdicts(draw, trials, degree=2, sigma=1.0):
    """Fit a polynomial to noise, many times, and count the verdicts."""
    counts = collections.Counter()
    for _ in range(trials):
        y = draw()
        basis = np.linalg.qr(np.vander(np.linspace(-1, 1, len(y)), degree + 1))[0]
        fitted = (degree + 1) * y[0].size
        counts[
            cf.GaussianLikelihood(y, sigma)
            .diagnose(basis @ (basis.T @ y), n_parameters=fitted)
            .verdict
        ] += 1
    return counts


@pytest.mark.parametrize("shape", [(40,), (100, 3)])
def test_false_positive_rate(rng, shape):
    false_positives = 4000 - count_fit_verdicts(lambda: rng.normal(size=shape), 4000)["consistent"]
    assert 20 <= false_positives <= 60  # 40, give or take three standard deviations


@pytest.mark.parametrize("fault", ["overfit", "underfit", "correlated", "non-normal"])
def test_power_against_each_fault(rng, fault):
    def standardize(y):
        return y / y.std()  # so that χ² passes, and the later tests get their turn

    draws = {
        "overfit": lambda: 0.7 * rng.normal(size=200),
        "underfit": lambda: rng.normal(size=200) + 1.5 * np.sin(np.arange(200) / 5),
        "correlated": lambda: standardize(signal.lfilter([1], [1, -0.5], rng.normal(size=200))),
        "non-normal": lambda: standardize(rng.exponential(size=200)),
    }
    assert count_fit_verdicts(draws[fault], 200)[fault] >= 190


def test_numbers_and_report(rng):
    y = rng.normal(size=(50, 3))
    y[:5, 0] = y[:, 2] = np.nan
    report = cf.GaussianLikelihood(y).diagnose(np.zeros((50, 3)), sigma=1.1, n_parameters=4)
    e = y[~np.isnan(y)] / 1.1
    assert (report.dof, report.chi2) == (91, pytest.approx(e @ e))
    assert report.reduced_chi2 == pytest.approx(e @ e / 91)
    assert report.p_value == pytest.approx(
        2 * min(stats.chi2.cdf(e @ e, 91), stats.chi2.sf(e @ e, 91))
    )
    assert report.normality_p_value == pytest.approx(stats.shapiro(e).pvalue)
    d = y[:, 1] - y[:, 1].mean()
    assert report.autocorrelation[1] == pytest.approx(d[1:] @ d[:-1] / (d @ d))
    assert report.bias[:2] == pytest.approx(np.nanmean(y[:, :2], axis=0) / 1.1)
    z = np.abs(report.bias[:2] * np.sqrt([45, 50])).max()
    assert report.bias_p_value == pytest.approx(1 - (1 - 2 * stats.norm.sf(z)) ** 2)
    assert np.isnan(report.autocorrelation[2])
    assert "means nothing if sigma was fitted" in str(report)


def test_edge_cases(rng):
    assert (
        cf.GaussianLikelihood([1, 2, 3], 1).diagnose([1, 2, 3], n_parameters=1).verdict == "overfit"
    )
    assert cf.GaussianLikelihood([1], 1).diagnose([0], n_parameters=0).verdict == "consistent"
    many = cf.LogNormalLikelihood(rng.lognormal(size=20_000), 1)
    assert many.diagnose(np.ones(20_000), n_parameters=0).verdict == "consistent"
    loglike = cf.GaussianLikelihood([1, 2, 3], 1)
    for predicted, fitted, message in (
        ([1, 2, 3], 3, "n_parameters"),
        ([[1, 2, 3]], 1, "one prediction"),
        ([1, 2, np.nan], 1, "failed run"),
    ):
        with pytest.raises(ValueError, match=message):
            loglike.diagnose(predicted, n_parameters=fitted)


@pytest.mark.parametrize("model", ["smooth", "rough"])
def test_many_fitted_parameters_are_not_correlated(rng, model):
    waves = np.cos(np.outer(np.arange(400) + 0.5, np.arange(160)) * np.pi / 400)
    basis = np.linalg.qr(waves if model == "smooth" else rng.normal(size=waves.shape))[0]
    verdicts = [
        cf.GaussianLikelihood(y, 1).diagnose(basis @ (y @ basis), n_parameters=160).verdict
        for y in rng.normal(size=(300, 400))
    ]
    assert verdicts.count("correlated") <= 3


def test_correlation_comes_before_shape_and_whitening_removes_it(rng):
    y = signal.lfilter([1], [1, -0.8], 0.6 * rng.laplace(scale=0.5**0.5, size=3000))
    sigma = y.std()
    assert cf.GaussianLikelihood(y, sigma).diagnose(0 * y, n_parameters=0).verdict == "correlated"
    whitened = cf.GaussianLikelihood(y, covariance=cf.AR1(sigma, 0.8))
    assert whitened.diagnose(0 * y, n_parameters=0).verdict == "non-normal"


def count_verdicts(datasets):
    return collections.Counter(
        cf.GaussianLikelihood(y, 1).diagnose(np.zeros(y.shape), n_parameters=0).verdict
        for y in datasets
    )


def test_false_positive_rate_with_unequal_lengths_and_missing_rows(rng):
    datasets = rng.normal(size=(2000, 200, 8))
    datasets[:, 6:, 2:] = datasets[:, rng.random(200) < 0.5, 1] = np.nan
    assert 7 <= 2000 - count_verdicts(datasets)["consistent"] <= 33  # 20 ± 3 standard deviations


def test_fitted_short_outputs_are_not_correlated(rng):
    lengths, counts = [300] + [6] * 10, collections.Counter()
    bases = [np.linalg.qr(np.vander(np.linspace(-1, 1, n), 3))[0] for n in lengths]
    for _ in range(500):
        observed, fitted = np.full((2, 300, 11), np.nan)
        for output, basis in enumerate(bases):
            noise = observed[: len(basis), output] = rng.normal(size=len(basis))
            fitted[: len(basis), output] = basis @ (noise @ basis)
        counts[cf.GaussianLikelihood(observed, 1).diagnose(fitted, n_parameters=33).verdict] += 1
    assert counts["consistent"] >= 489


def test_unequal_leverages_are_not_non_normal(rng):
    """The worst case: half of the observations each have a parameter of their own."""
    verdicts = [
        cf.GaussianLikelihood(y, 1).diagnose(y * (np.arange(100) % 2), n_parameters=50).verdict
        for y in rng.normal(size=(500, 100))
    ]
    assert verdicts.count("non-normal") <= 10


def test_power_against_bias_in_one_output(rng):
    datasets = rng.normal([0, 0.55, 0], size=(200, 100, 3))
    datasets /= np.sqrt(np.mean(datasets**2, axis=(1, 2), keepdims=True))  # so that χ² passes
    assert count_verdicts(datasets)["biased"] >= 185


def test_autocorrelation_pairs_only_adjacent_rows(rng):
    y = signal.lfilter([0.6], [1, -0.8], rng.normal(size=30_000)) + 5
    y[np.arange(30_000) % 10 >= 2] = np.nan
    report = cf.GaussianLikelihood(y, 1).diagnose(np.zeros(30_000), n_parameters=0)
    assert report.autocorrelation[0] == pytest.approx(0.8, abs=0.03)


def test_output_on_coarser_grid_is_still_tested(rng):
    y = np.full(3000, np.nan)
    y[::3] = signal.lfilter([1], [1, -0.5], rng.normal(size=1000))
    assert count_verdicts([y / np.nanstd(y)]) == {"correlated": 1}
