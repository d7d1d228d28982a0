import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import calib_fast as cf


def make_curves(rng, count):
    """Smooth, so that noise takes a curve far from all of them."""
    return rng.normal(size=(count, 3)) @ np.cos(np.outer([0, 1, 2], np.linspace(0, 3, 30)))


def count_rejections(rng, trials, corrupt=lambda y: y, noise=0, copies=1):
    tests = (
        cf.prior_coverage(
            cf.Misfit(corrupt(make_curves(rng, 1)[0])),
            np.repeat(make_curves(rng, 199), copies, axis=0),
            noise=noise,
            seed=rng,
        )
        for _ in range(trials)
    )
    return sum(not test.covered for test in tests)


@pytest.mark.parametrize("count", [40, 500])
def test_score_and_p_value_match_definition(rng, count, monkeypatch):
    monkeypatch.setattr("calib_fast.analysis._isolation._DISTANCE_BATCH_SIZE", 100_000)
    points = rng.normal(size=(count + 1, 4))
    distances, k = cdist(points, points[1:], "cityblock"), round(count**0.5)
    np.fill_diagonal(distances[1:], np.inf)
    means = np.sort(distances)[:, :k].mean(axis=1)
    floor = np.quantile(means[1:], 0.99) / 4
    scores = means / np.maximum(means[1:][np.argsort(distances)[:, :k]].mean(axis=1), floor)
    actual = cf.prior_coverage(cf.Misfit(points[0], "l1"), points[1:], noise=0)
    assert actual.score == pytest.approx(scores[0])
    assert actual.p_value == np.mean(scores >= scores[0])


@pytest.mark.parametrize(("noise", "copies"), [(0, 1), (0.5, 1), (0, 4), (0.01, 4)])
def test_false_positive_rate(rng, noise, copies):
    rejections = count_rejections(
        rng, 1500, lambda y: y + noise * rng.normal(size=30), noise, copies
    )
    assert 3 <= rejections <= 27  # 15, give or take three standard deviations


def test_noisy_data_is_rejected_without_noise_argument(rng):
    assert count_rejections(rng, 50, lambda y: y + 2 * rng.normal(size=30)) >= 48


@pytest.mark.parametrize(("noise", "copies"), [(0, 1), (0.5, 1), (0, 4)])
def test_power(rng, noise, copies):
    wiggle = 2.5 * np.sin(np.arange(30))
    assert (
        count_rejections(
            rng, 100, lambda y: y + wiggle + noise * rng.normal(size=30), noise, copies
        )
        >= 95
    )


@pytest.mark.parametrize("distinct", [1, 3, 20, 200])
def test_duplicates_and_ties_count_as_covered(rng, distinct):
    ensemble = np.resize(make_curves(rng, distinct), (200, 30))
    assert cf.prior_coverage(cf.Misfit(ensemble[0]), ensemble, noise=0).p_value == 1
    far = cf.Misfit(ensemble[0] + 99)
    assert not cf.prior_coverage(far, ensemble, noise=0.1)
    assert cf.prior_coverage(far, ensemble, noise=0).covered is (False if distinct > 98 else None)


@pytest.mark.parametrize("distinct", [9, 10, 50])
def test_repeated_scenarios_with_noise(rng, distinct):
    ensemble = np.resize(5 * rng.normal(size=(distinct, 20)), (600, 20))
    observed = ensemble[0] + rng.normal(size=20)
    assert cf.prior_coverage(cf.Misfit(observed), ensemble, noise=1)
    assert not cf.prior_coverage(cf.Misfit(observed + 4), ensemble, noise=1)


@pytest.mark.parametrize(("count", "covered"), [(2, None), (98, None), (99, False)])
def test_too_few_members(rng, count, covered):
    far = cf.Misfit(np.full(30, 99))
    assert cf.prior_coverage(far, make_curves(rng, count), noise=0).covered is covered


def test_likelihood_noise_with_missing_values_and_grids(rng):
    ensemble = make_curves(rng, 300)
    observed = ensemble[0] + rng.normal(size=30)
    grids = cf.Misfit(observed.reshape(2, 3, 5)), ensemble.reshape(-1, 2, 3, 5)
    assert cf.prior_coverage(*grids, noise=1) == cf.prior_coverage(
        cf.Misfit(observed), ensemble, noise=1
    )
    observed[4] = ensemble[7, 4] = np.nan
    by_sigma, by_likelihood = (
        cf.prior_coverage(cf.Misfit(observed), ensemble, noise=noise)
        for noise in (1, cf.GaussianLikelihood(observed, 1))
    )
    assert by_sigma == by_likelihood
    assert by_sigma.covered
    assert by_sigma != cf.prior_coverage(cf.Misfit(observed), ensemble, noise=1, seed=1)


@pytest.mark.parametrize(
    ("ensemble", "noise", "message"),
    [
        ([[1], [np.nan], [2]], 0, r"failed runs.*\[1\]"),
        ([[1]], 0, "at least 2"),
        ([[1], [2]], -1, "noise must be finite and non-negative"),
        ([[1], [2]], cf.GaussianLikelihood([1, 2], 1), "noise is for 2 observations"),
        ([[1], [2]], cf.GaussianLikelihood([1]), "all its parameters"),
        ([[1], [0]], cf.LogNormalLikelihood([1], 1), r"domain of the noise, a LogNormal.*\(1, 0\)"),
        ([[1], [2]], cf.CustomLikelihood([1], max), "that can sample"),
    ],
)
def test_invalid_arguments(ensemble, noise, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cf.prior_coverage(cf.Misfit([0]), ensemble, noise=noise)


def test_invalid_misfit_and_unknown_truth_value_raise():
    with pytest.raises(TypeError, match="must be a Misfit"):
        cf.prior_coverage([0], [[1], [2]], noise=0)
    with pytest.raises(ValueError, match="unknown with fewer than 99"):
        bool(cf.prior_coverage(cf.Misfit([0]), [[1], [2]], noise=0))


def make_wells(rng, count):
    """Three large wells and a small one."""
    return np.stack([scale * make_curves(rng, count) for scale in (100, 100, 100, 1)], axis=-1)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_false_positive_rate_over_several_outputs(rng, noise):
    rejections = 0
    for _ in range(1000):
        (truth,), ensemble = np.split(make_wells(rng, 200), [1])
        misfit = cf.Misfit(truth + noise * rng.normal(size=truth.shape))
        rejections += not cf.prior_coverage(misfit, ensemble, noise=noise, seed=rng)
    assert 2 <= rejections <= 19  # 10, give or take three standard deviations


def test_power_against_one_small_output(rng):
    failures = []
    for _ in range(100):
        (observed,), ensemble = np.split(make_wells(rng, 200), [1])
        observed[:, 3] = ensemble[:, :, 3].max(axis=0) + 3
        misfit = cf.Misfit(pd.DataFrame(observed, columns=list("abcd")))
        coverage = cf.prior_coverage(misfit, ensemble, noise=0.1, seed=rng)
        assert coverage.p_value <= coverage.output_p_values.min()
        failures.append("in outputs [d]" in repr(coverage) and not coverage.covered)
    assert sum(failures) >= 95


def test_output_p_values_of_one_output_and_of_callable(rng):
    ensemble = make_wells(rng, 30)
    single = cf.prior_coverage(cf.Misfit(ensemble[0, :, 0]), ensemble[1:, :, 0], noise=0)
    assert single.output_p_values.tolist() == [single.p_value]
    misfit = cf.Misfit(ensemble[0], lambda y, f: np.abs(y - f).max())
    assert np.isnan(cf.prior_coverage(misfit, ensemble[1:], noise=0).output_p_values).all()


def test_point_mass_keeps_its_weight(rng):
    ensemble = 5 + make_curves(rng, 300)
    ensemble[:90] = 0
    results = [
        cf.prior_coverage(cf.Misfit(rng.normal(size=30)), ensemble, noise=1, seed=rng)
        for _ in range(300)
    ]
    assert sum(not result for result in results) <= 9
    assert not cf.prior_coverage(cf.Misfit(3 * rng.normal(size=30)), ensemble, noise=1)


@pytest.mark.parametrize("make_seed", [int, np.random.default_rng, np.random.SeedSequence])
def test_noise_is_independent_of_ensemble_drawn_with_same_seed(rng, make_seed):
    ensemble = np.random.default_rng(0).normal(0, 1, (300, 100))
    overdispersed = cf.Misfit(rng.normal(0, 2.1, 100))
    assert not cf.prior_coverage(overdispersed, ensemble, noise=1, seed=make_seed(0))


def test_infinite_distances_are_no_tie(rng):
    members = rng.normal(size=(200, 5))
    assert not cf.prior_coverage(cf.Misfit(np.full(5, 1.7e308)), members, noise=0)
    members[7] = 1.7e308
    with pytest.raises(ValueError, match="row 7, are at infinite distances"):
        cf.prior_coverage(cf.Misfit(np.zeros(5)), members, noise=0)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("dry_count", [30, 150, 285])
def test_point_mass_does_not_cover_distant_data(rng, noise, dry_count):
    for _ in range(10):
        ensemble = rng.normal(size=(300, 10, 2)) * [1, 1000]
        ensemble[:dry_count, :, 0] = 0
        observed = np.column_stack([np.full(10, 30), 1000 * rng.normal(size=10)])
        assert not cf.prior_coverage(cf.Misfit(observed), ensemble, noise=noise)
        assert (
            cf.prior_coverage(cf.Misfit(observed[:, 0]), ensemble[..., 0], noise=noise).covered
            is not True
        )


def test_observation_at_inactive_cell_is_named():
    with pytest.raises(ValueError, match=r"missing where every member .* at index 1"):
        cf.prior_coverage(cf.Misfit([1, 2]), [[0, np.nan], [1, np.nan]], noise=0)
