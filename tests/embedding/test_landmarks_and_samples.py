"""Landmarks, and the samples that represent very many points."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist

import calib_fast as cf
from tests import reference


@pytest.fixture
def points(rng, monkeypatch):
    monkeypatch.setattr("calib_fast._runtime.sampling.MAX_POINTS", 600)
    return rng.normal(size=(2500, 3)) * [4, 2, 1]


def test_landmarks_keep_euclidean_distances_of_their_own_rank(rng):
    ensemble = rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 40)) + 1e3
    space = cf.landmark_mds(ensemble, 4, n_landmarks=800)
    assert_allclose(pdist(space), pdist(ensemble), rtol=1e-7)
    assert not space[:, 3].any()
    assert_allclose(space.eigenvalues[:3], cf.mds(pdist(ensemble), 3).eigenvalues, rtol=1e-9)
    assert (space.coordinates.max(axis=0) >= -space.coordinates.min(axis=0)).all()
    assert "1,500 members, fitted on a sample of 800" in repr(space)


@pytest.mark.parametrize("metric", reference.METRICS)
def test_landmarks_are_mds_and_its_transform(rng, metric):
    ensemble, options = (
        rng.normal(size=(90, 7, 2)),
        reference.draw_metric_arguments(rng, metric, (7, 2)),
    )
    if metric == "relative_least_squares":
        options["reference"] = np.r_[np.nan, 1:14].reshape(7, 2)
    distances = cf.pairwise_distances(ensemble, metric=metric, **options)
    whole = cf.landmark_mds(ensemble, metric=metric, **options)
    assert whole.sample is None
    assert_allclose(whole, cf.mds(distances), atol=1e-9)
    space = cf.landmark_mds(ensemble, n_landmarks=20, metric=metric, **options)
    # Gower's formula about the landmarks' weighted mean, then the principal axes of all members.
    weights, squares = space._gram.weights / 20, distances[:, space.sample] ** 2
    products = -0.5 * (squares - weights @ squares[space.sample]) @ (np.eye(20) - weights[:, None])
    roots = np.sqrt(weights)
    values, vectors = np.linalg.eigh(roots[:, None] * products[space.sample] * roots)
    projected = products * roots @ vectors[:, -2:] / np.sqrt(values[-2:])
    left, lengths, _ = np.linalg.svd(projected - projected.mean(axis=0), full_matrices=False)
    assert_allclose(np.abs(space), np.abs(left * lengths), atol=1e-9)
    assert_allclose(space.eigenvalues, lengths**2, rtol=1e-9)
    unpickled = pickle.loads(pickle.dumps(space))
    assert_allclose(unpickled.transform(ensemble), space, atol=1e-9)
    assert_allclose(unpickled.transform(ensemble[3]), space[3], atol=1e-9)


def test_invalid_landmarks(rng):
    ensemble = rng.normal(size=(50, 2))
    with pytest.raises(ValueError, match="n_components must be between 1 and 5"):
        cf.landmark_mds(ensemble, 6, n_landmarks=5)
    with pytest.raises(TypeError, match=r"landmark_mds.*'landmarks'"):
        cf.landmark_mds(ensemble, landmarks=5)
    space = cf.landmark_mds(pd.DataFrame(ensemble, columns=["a", "b"]), n_landmarks=5)
    with pytest.raises(ValueError, match="of members have the labels in another order"):
        space.transform(pd.Series([1, 2], ["b", "a"]))
    for row in space.sample[3], np.setdiff1d(range(50), space.sample)[-1]:
        with pytest.raises(ValueError, match=rf"ensemble has failed runs.*\[{row}\]"):
            cf.landmark_mds(
                np.where(np.arange(50)[:, None] == row, np.nan, ensemble), n_landmarks=5
            )


@pytest.mark.parametrize("center", [False, True])
def test_sampled_feature_space(points, center):
    features = cf.feature_space(points, center=center)
    fitted = cf.feature_space(points[features.sample], center=center)
    assert (len(features.sample), fitted.sample) == (600, None)
    assert features.bandwidth == fitted.bandwidth
    assert_allclose(np.abs(features), np.abs(fitted.transform(points)), atol=1e-9)
    assert_allclose(features.transform(points), features, atol=1e-12)
    assert_allclose(np.square(features).sum(axis=0), features.eigenvalues, rtol=0.1)
    assert_array_equal(features, cf.feature_space(points, center=center))
    assert features.sample.tolist() != cf.feature_space(points, seed=1).sample.tolist()


def test_sampled_selection_labels_every_member(points):
    space = cf.landmark_mds(points, 3)
    chosen = cf.select_models(space, 5, among=range(500, 2500))
    assert set(chosen.indices) < set(chosen.sample) < set(range(500, 2500))
    assert "fitted on a sample of 600" in repr(chosen)
    costs = cdist(points[chosen.indices], points[500:])
    assert_array_equal(chosen.labels, [*[-1] * 500, *costs.argmin(axis=0)])
    assert chosen.cost == pytest.approx(costs.min(axis=0).sum())
    exact = cf.select_models(pdist(points[500:]), 5)
    assert exact.sample is None
    assert chosen.cost < 1.03 * exact.cost


@pytest.mark.parametrize("seed", range(4))
def test_every_failed_run_is_listed(rng, seed):
    ensemble = rng.normal(size=(5000, 2))
    ensemble[[1500, 3000, 4999]] = np.nan
    with pytest.raises(ValueError, match=r"\[1500, 3000, 4999\]"):
        cf.landmark_mds(ensemble, seed=seed)


def test_sampling_begins_past_twenty_thousand(rng):
    line = rng.random((20_001, 1))
    assert cf.feature_space(line[1:], 1, bandwidth=9.0).sample is None
    assert len(cf.feature_space(line, 1, bandwidth=9.0).sample) == 20_000


@pytest.mark.parametrize("metric", ["euclidean", "l1"])
@pytest.mark.parametrize("seed", range(3))
def test_landmarks_find_rare_groups_at_different_distances(rng, metric, seed):
    ensemble = rng.normal(size=(3000, 10))
    ensemble[:2, 9] += 500
    ensemble[2, 0] += 1e5
    expected = cf.mds(cf.pairwise_distances(ensemble, metric=metric), 3).eigenvalues
    space = cf.landmark_mds(ensemble, 3, n_landmarks=400, metric=metric, seed=seed)
    assert_allclose(space.eigenvalues[:2], expected[:2], rtol=0.01)
    assert {0, 1, 2} <= set(space.sample)


def test_landmark_eigenvalues_are_those_of_all_members(rng):
    ensemble = rng.normal(size=(3000, 100)).cumsum(axis=1)
    space, exact = cf.landmark_mds(ensemble, 3, n_landmarks=300), cf.mds(pdist(ensemble), 3)
    assert_allclose(space.eigenvalues, exact.eigenvalues, rtol=0.005)
    assert_allclose(np.square(space).sum(axis=0), space.eigenvalues)
    assert_allclose(
        space.explained, exact.eigenvalues / ensemble.var(axis=0).sum() / 3000, rtol=0.05
    )


def test_landmarks_with_diverged_or_identical_members(rng):
    ensemble = rng.normal(size=(500, 3))
    with pytest.raises(ValueError, match="row 0 of members is too far"):
        cf.landmark_mds(ensemble, n_landmarks=50).transform(np.full(3, 1e200))
    ensemble[-1] = 1e200
    assert cf.landmark_mds(ensemble, n_landmarks=50)[-1, 0] == pytest.approx(
        3**0.5 * 1e200, rel=0.01
    )
    ensemble[-1] = 1.7e308
    with pytest.raises(ValueError, match="infinite distances, most of them from row 499"):
        cf.landmark_mds(ensemble, n_landmarks=50)
    assert not cf.landmark_mds(np.ones((500, 3)), n_landmarks=50).coordinates.any()


def test_landmark_mds_rejects_distance_matrix(rng):
    with pytest.raises(ValueError, match=r"looks like a distance matrix.*use mds"):
        cf.landmark_mds(cf.pairwise_distances(rng.normal(size=(90, 4))))


def test_sampled_selection_finds_rare_distant_member(points):
    remote = np.setdiff1d(range(len(points)), cf.select_models(cf.landmark_mds(points), 3).sample)[
        0
    ]
    points[remote] = 1e5
    assert remote in cf.select_models(cf.landmark_mds(points), 3).indices
