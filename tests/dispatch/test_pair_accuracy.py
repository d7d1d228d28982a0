"""A pair's distance depends on no third model, and on no cell that every model lacks."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

import calib_fast as cf
from calib_fast._dispatch.pairs import accuracy, partitions
from tests import reference

N = 130
SCALINGS = {
    "weights": {"metric": "WeightedLS", "weights": 1e4, "output_weights": [1, 1e-3]},
    "ar1": {"metric": "mahalanobis", "covariance": cf.AR1(0.01, [0.5, -0.3])},
    "banded": {
        "metric": "mahalanobis",
        "covariance": np.eye(N) + np.eye(N, k=1) / 3 + np.eye(N, k=-1) / 3,
    },
    "dense": {"metric": "mahalanobis", "covariance": (np.eye(N) + 0.01) / 7},
}


@pytest.fixture(params=["whole", "partitioned"])
def partition_size(request, monkeypatch):
    if request.param == "partitioned":
        for name, value in (
            ("BUFFER_VALUES", 2000),
            ("_CACHED_VALUES", 1),
            ("_MIN_PARTITION_SIZE", 16),
        ):
            monkeypatch.setattr(partitions, name, value)
        monkeypatch.setattr(accuracy, "_BATCH_VALUES", 2000)


def compute_each_pair(models, options):
    """From each pair's own difference, by the kernels that score against data."""
    return np.array([cf.distance(model, models, **options) for model in models])


@pytest.mark.usefixtures("partition_size")
@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("magnitude", [1e9, 1e20, 1e307])
@pytest.mark.parametrize("diverged", [slice(1), slice(0, None, 5), slice(50)], ids=str)
def test_diverged_runs_do_not_affect_other_pairs(rng, scaling, magnitude, diverged):
    models, options = rng.normal(size=(60, N, 2)), SCALINGS[scaling]
    models[diverged, rng.integers(N) :] = magnitude
    expected = compute_each_pair(models, options)
    assert_allclose(cf.pairwise_distances(models, **options), expected, rtol=1e-12)
    assert_allclose(
        cf.pairwise_distances(models, models[::-1], **options), expected[:, ::-1], rtol=1e-12
    )
    condensed = cf.pairwise_distances(models, condensed=True, **options)
    assert_allclose(condensed, squareform(expected, checks=False), rtol=1e-12)


@pytest.mark.usefixtures("partition_size")
@pytest.mark.parametrize("scaling", SCALINGS)
def test_near_duplicates_at_any_separation(rng, scaling):
    models = np.tile(rng.normal(size=(30, N, 2)), (2, 1, 1))
    models[30:] += np.geomspace(1e-16, 1, 30)[:, None, None] * rng.normal(size=(30, N, 2))
    expected = compute_each_pair(models, SCALINGS[scaling])
    assert_allclose(cf.pairwise_distances(models, **SCALINGS[scaling]), expected, rtol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
def test_weighted_drop_in_with_distant_clusters(rng, metric):
    points, weights = rng.normal(size=(300, 9)), rng.random(9)
    points[::2] += 1e7
    assert_allclose(
        cf.spatial.pdist(points, metric, w=weights), pdist(points, metric, w=weights), rtol=1e-12
    )


def test_few_diverged_runs_cause_no_recomputation_of_rest(rng, monkeypatch):
    monkeypatch.setattr(accuracy, "recompute_pairs", None)
    models = rng.normal(size=(300, 40))
    models[:60] *= 1e20
    assert cf.pairwise_distances(models, metric="WeightedLS", weights=2.0).all(
        where=~np.eye(300, dtype=bool)
    )


@pytest.mark.usefixtures("partition_size")
@pytest.mark.parametrize("scaling", SCALINGS)
def test_inactive_cells_are_left_out_like_missing_observations(rng, scaling):
    models, options = rng.normal(size=(25, N, 2)), SCALINGS[scaling]
    models[:, rng.random((N, 2)) < 0.2] = models[:, :20, 0] = np.nan
    expected = compute_each_pair(models, options)
    misfit = cf.Misfit(np.ones((N, 2)), **options)
    for ensemble in models, da.from_array(models, (9, 50, 2)):
        assert_allclose(cf.pairwise_distances(ensemble, **options), expected, rtol=1e-12)
        assert_allclose(misfit.pairwise(ensemble[:3], ensemble), expected[:3], rtol=1e-12)
    assert_allclose(
        cf.landmark_mds(models, **options), cf.mds(expected), atol=1e-8 * expected.max()
    )


def test_weights_may_be_nan_at_inactive_cells(rng):
    models = rng.normal(size=(20, 6))
    models[:, 2] = np.nan
    actual = cf.pairwise_distances(models, metric="WeightedLS", weights=1 / models.var(axis=0))
    active = np.delete(models, 2, axis=1)
    assert_allclose(actual, reference.compute_pairs(*[active / active.std(axis=0)] * 2), rtol=1e-12)


@pytest.mark.parametrize("convert", [np.asarray, lambda array: da.from_array(array, (7, 4))])
@pytest.mark.parametrize("row", [0, 13])
def test_failed_run_beside_inactive_cells_is_listed_alone(rng, convert, row):
    models = rng.normal(size=(20, 6))
    models[:, 2] = models[row, 4] = np.nan
    with pytest.raises(ValueError, match=rf"failed runs.* rows \[{row}\]"):
        np.asarray(cf.pairwise_distances(convert(models)))
    for lacks_active_cells in models[:1], models * np.nan:
        with pytest.raises(ValueError, match="failed runs"):
            np.asarray(cf.pairwise_distances(convert(lacks_active_cells)))


def test_asymmetric_callable_needs_other():
    def compute_relative_error(first, second):
        return abs(first - second)[0] / first[0]

    models = np.array([[1.0], [4.0]])
    with pytest.raises(
        ValueError, match=r"symmetric.*3.0 from row 0 to row 1 and 0.75 back.*other"
    ):
        cf.pairwise_distances(models, metric=compute_relative_error)
    both_ways = cf.pairwise_distances(models, models, metric=compute_relative_error)
    assert_array_equal(both_ways, [[0, 3], [0.75, 0]])


def test_ensemble_without_active_observed_cell_raises_value_error(monkeypatch):
    monkeypatch.setattr("calib_fast._dispatch.pairs.lazy._CHUNK_VALUES", 2)
    models = np.array([[np.nan, 1, np.nan], [np.nan, 5, np.nan]])
    for ensemble in models, da.from_array(models, (2, 1)):
        with pytest.raises(ValueError, match="failed runs"):
            np.asarray(cf.Misfit([1, np.nan, 2]).pairwise(ensemble))
        assert_array_equal(cf.pairwise_distances(ensemble, condensed=True), [4])
