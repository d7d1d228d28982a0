"""Distances, likelihoods and maps of public data with known answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform

import calib_fast as cf
from tests import datasets
from tests.reference import assert_embeds, compute_kernel_matrix, compute_mds_matrix


@pytest.mark.parametrize("name", datasets.NIST_MODELS)
def test_nist_residual_sums(data, name):
    y, x, _, certified, _, squares = datasets.read_nist(data, name)
    predicted = datasets.NIST_MODELS[name](certified, x)
    assert_allclose(cf.distance(y, predicted, "least_squares"), np.sqrt(squares), rtol=1e-9)


def test_libya_from_ensemble_to_feature_space(data):
    libya = datasets.read_libya(data)
    misfit, prior = cf.Misfit(libya["observed"], "least_squares"), libya["prior"]
    assert misfit.nearest(prior, 3).tolist() == [18, 463, 57]
    assert_allclose(
        misfit(prior)[[18, 463, 57]], [1690.5080072, 2063.1188478, 2170.8656845], rtol=1e-10
    )
    distances = misfit.pairwise(prior)
    expected = sum(squareform(pdist(prior[:, :, j])) for j in range(5))
    assert_allclose(distances, expected, rtol=1e-12)
    space = cf.mds(distances, 3)
    assert_embeds(space, compute_mds_matrix(expected))
    assert_embeds(cf.feature_space(space), compute_kernel_matrix(space.coordinates))


def test_flume_images_as_bytes(data):
    images = datasets.read_flume(data)
    distances = cf.pairwise_distances(images)
    assert images.dtype == np.uint8
    assert distances[76, 77] == 0
    assert_allclose(distances, squareform(pdist(images.reshape(136, -1))), rtol=1e-14)


def test_eurodist_as_in_r(data):
    space = cf.mds(datasets.read_eurodist(data))
    assert_allclose(space.eigenvalues, [19538377.0895, 11856555.3340], rtol=1e-11)
    path = data / "eurodist/eurodist_cmdscale_points.csv"
    points = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2))
    assert_allclose(space, points * np.sign(points[0] * space.coordinates[0]), atol=1e-5)
    assert_allclose(
        cf.mds(datasets.read_eurodist(data), 21).eigenvalues[-1], -2251844.33174, rtol=1e-11
    )


def test_pantheon_chi_squared(data):
    magnitudes, covariance, model = datasets.read_pantheon(data)
    predicted = model([0.296255, 23.807423])
    chi2 = cf.distance(magnitudes, predicted, "mahalanobis", covariance=covariance) ** 2
    assert chi2 == pytest.approx(39.297929, abs=1e-6)
    expected = -0.5 * (chi2 + np.linalg.slogdet(2 * np.pi * covariance)[1])
    assert_allclose(
        cf.log_likelihood(magnitudes, predicted, covariance=covariance), expected, rtol=1e-12
    )


def test_hymod_has_missing_year(data):
    discharge = datasets.read_hymod(data)[2]
    misfit = cf.Misfit(discharge, "l1")
    assert misfit.n_observations == 1461
    assert_allclose(misfit(np.zeros(1827)), np.nansum(discharge), rtol=1e-13)


def test_eurodist_fit_and_corrections(data):
    distances = datasets.read_eurodist(data)
    assert_allclose(cf.mds(distances).goodness_of_fit, [0.7537543, 0.8679134], atol=1e-7)
    assert_allclose(cf.mds(distances).spectrum[-1], -2251844.33174, rtol=1e-11)
    assert_allclose(cf.mds(distances, correction="lingoes").additive_constant, 2251844.33174)
    cailliez = cf.mds(distances, correction="cailliez")
    assert_allclose(cailliez.additive_constant, 2132.678495, rtol=1e-9)
    assert_allclose(cailliez.goodness_of_fit, 0.5115564, atol=1e-7)


def test_flume_explained_fractions(data):
    euclidean = cf.mds(cf.pairwise_distances(datasets.read_flume(data)))
    assert_allclose(100 * euclidean.explained, [20.953, 9.999], atol=1e-3)
    spectrum = cf.mds(np.load(data / "flume/mhd.npy")).spectrum
    assert np.round(100 * spectrum[:2] / np.abs(spectrum).sum()).tolist() == [32, 9]
    assert np.sum(spectrum < -1e-10 * spectrum[0]) == 64


def test_libya_quantiles_from_few_models(data, rng):
    libya, levels, counts = datasets.read_libya(data), [0.1, 0.5, 0.9], [5, 10, 20, 50]
    errors = []
    for _ in range(60):
        members = rng.choice(1000, 600, replace=False)
        forecasts = libya["prior_forecast"][members]
        truth = np.quantile(forecasts, levels, axis=0, method="hazen")
        distances = cf.pairwise_distances(libya["prior"][members], metric="least_squares")
        found = [
            [cf.select_models(space, k).quantiles(forecasts, levels) for k in counts]
            for space in (distances, cf.feature_space(cf.mds(distances, 3)))
        ]
        found.append([np.quantile(forecasts[:k], levels, axis=0, method="hazen") for k in counts])
        errors.append(100 * np.abs(found - truth).mean(axis=(2, 3)) / (truth[2] - truth[0]).mean())
    expected = [[13, 11, 9, 5], [16, 11, 9, 6], [20, 14, 11, 7]]
    # Both sides are good to 0.7, and theirs is rounded.
    assert_allclose(np.mean(errors, axis=0), expected, atol=2.5)


def test_libya_truth_is_inside_band_of_nearest(data):
    libya = datasets.read_libya(data)
    misfit = cf.Misfit(libya["observed"], "least_squares")
    matched = misfit.nearest(libya["prior"], 20)
    chosen = cf.select_models(misfit.pairwise(libya["prior"]), 20, among=matched)
    low, high = chosen.quantiles(libya["prior_forecast"], [0.1, 0.9])
    assert np.all((low <= libya["true_forecast"]) & (libya["true_forecast"] <= high))


@pytest.mark.parametrize(("factor", "least", "most"), [(1, 0, 6), (1.1, 192, 200), (0.9, 174, 200)])
def test_libya_coverage(data, factor, least, most):
    prior = datasets.read_libya(data)["prior"]
    found = [
        cf.prior_coverage(cf.Misfit(factor * model, "least_squares"), prior[:800], noise=0).covered
        for model in prior[800:]
    ]
    assert least <= found.count(False) <= most  # about 1 %, and at least 99 and 93 %, of 200


def test_petab_log_likelihoods_and_chi2(data):
    cases = pd.read_csv(data / "petab/cases.csv").groupby(["case", "log_likelihood", "chi2"])
    assert len(cases) == 67
    for (name, log_likelihood, chi2), case in cases:
        actual = np.zeros(2)
        for distribution, rows in case.groupby("distribution"):
            family = cf.GaussianLikelihood if distribution == "normal" else cf.LogNormalLikelihood
            loglike = family(rows.observed, rows.sigma * np.log(10) ** ("log10" in distribution))
            actual += loglike(rows.predicted), np.square(loglike.residuals(rows.predicted)).sum()
        assert_allclose(actual, [log_likelihood, chi2], rtol=1e-9, atol=1e-9, err_msg=name)
