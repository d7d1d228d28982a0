import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

import calib_fast as cf
from tests.reference import compute_kernel_matrix


def make_space_and_costs(kind, points):
    distances = squareform(pdist(points, "cityblock"))
    if kind == "mds":
        space = cf.mds(distances, 1)
        return space, squareform(pdist(space))
    if kind == "kernel":
        return cf.feature_space(points, 1), 2 - 2 * compute_kernel_matrix(points)
    return (squareform(distances) if kind == "condensed" else distances), distances


KINDS = ["square", "condensed", "mds", "kernel"]


@pytest.mark.parametrize(("count", "k"), [(2, 1), (9, 9), (70, 1), (131, 4), (257, 40)])
@pytest.mark.parametrize("has_subset", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_no_swap_lowers_cost(rng, kind, has_subset, count, k):
    space, costs = make_space_and_costs(kind, rng.normal(size=(count + 5 * has_subset, 3)))
    among = rng.permutation(len(costs))[:count]
    chosen = cf.select_models(space, k, among=among if has_subset else None)
    members = np.sort(among)
    assert_array_equal(np.flatnonzero(chosen.labels >= 0), members)
    assert_array_equal(chosen.indices, np.intersect1d(chosen.indices, members))
    medoid_costs = costs[chosen.indices][:, members]
    assert_array_equal(chosen.labels[members], medoid_costs.argmin(axis=0))
    assert_allclose(chosen.weights, np.bincount(medoid_costs.argmin(axis=0)) / count)
    assert_allclose(chosen.cost, medoid_costs.min(axis=0).sum(), rtol=1e-10, atol=1e-12)
    for slot in range(k):
        others = np.delete(medoid_costs, slot, axis=0).min(axis=0, initial=np.inf)
        swapped = np.minimum(costs[np.ix_(members, members)], others).sum(axis=1)
        assert swapped.min() >= chosen.cost * (1 - 1e-10)


def test_small_problems_reach_optimum(rng):
    for _ in range(20):
        costs = squareform(rng.random(14 * 13 // 2))
        best = min(costs[list(m)].min(axis=0).sum() for m in itertools.combinations(range(14), 3))
        assert cf.select_models(costs, 3).cost == pytest.approx(best)


def test_seeds_are_reproducible_and_costs_agree(rng, monkeypatch):
    distances = pdist(rng.normal(size=(500, 20)).cumsum(axis=1))
    costs = [cf.select_models(distances, 10, seed=seed).cost for seed in [*range(20), 0]]
    assert max(costs) < 1.01 * min(costs)
    assert costs[0] == costs[-1]
    monkeypatch.setattr("calib_fast.analysis.selection.choose._MAX_STARTS", 1)
    assert np.ptp([cf.select_models(distances, 10, seed=s).cost for s in range(20)]) > np.ptp(costs)


@pytest.mark.parametrize("k", [1, 3, 5, 12])
@pytest.mark.parametrize("kind", KINDS)
def test_duplicates(kind, k):
    chosen = cf.select_models(make_space_and_costs(kind, np.arange(12)[:, None] % 3)[0], k)
    assert_array_equal(chosen.labels[chosen.indices], np.arange(k))
    assert (chosen.cost < 1e-12) == (k >= 3)


@pytest.mark.parametrize("scale", [1e-300, 1e305])
def test_any_scale(rng, scale):
    distances = pdist(rng.random((90, 2)))
    unscaled = cf.select_models(distances, 4)
    for space in distances * scale, cf.mds(distances * scale):
        assert_array_equal(cf.select_models(space, 4).indices, unscaled.indices)
        assert_allclose(cf.select_models(space, 4).cost, unscaled.cost * scale)


def test_narrow_kernel_still_labels_by_nearness(rng):
    points = rng.normal(size=(50, 2))
    chosen = cf.select_models(cf.feature_space(points, bandwidth=1e-9), 3)
    assert_array_equal(chosen.labels, squareform(pdist(points))[chosen.indices].argmin(axis=0))


def test_among_in_any_form(rng):
    distances, mask = pdist(rng.random((30, 2))), np.arange(30) >= 20
    for among in mask, range(20, 30), set(range(20, 30)), np.arange(29, 19, -1, dtype="u1"):
        assert_array_equal(cf.select_models(distances, 10, among=among).indices, range(20, 30))


@pytest.mark.parametrize(
    ("k", "among", "message"),
    [
        (0, None, "n_models must be between 1 and 3"),
        (3, [0, 1], "n_models must be between 1 and 2"),
        (1, [], "no members"),
        (1, [0, 3], "between 0 and 2, got 3"),
        (1, [-1], "between 0 and 2"),
        (1, [1, 1], "member 1 more than once"),
        (1, [True, False], r"mask of shape \(3,\)"),
        (1, [0.5], "integers"),
    ],
)
def test_invalid_arguments(k, among, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cf.select_models([3, 4, 5], k, among=among)


@pytest.mark.parametrize("shape", [(), (4,), (3, 2)])
def test_quantiles_are_hazens_of_repeated_responses(rng, shape):
    chosen = cf.select_models(pdist(rng.random((60, 2))), 7, among=range(45))
    responses, q = rng.normal(size=(60, *shape)).round(1), np.linspace(0, 1, 101)
    repeated = responses[chosen.indices[chosen.labels[:45]]]
    responses[np.setdiff1d(range(60), chosen.indices)] = np.nan  # never simulated
    for levels in q, 0.3:
        expected = np.quantile(repeated, levels, axis=0, method="hazen")
        for given in responses, responses[chosen.indices]:
            assert_allclose(chosen.quantiles(given, levels), expected, atol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("responses", "q", "message"),
    [
        ([1, 2], [10, 90], "between 0 and 1"),
        ([1, 2], np.nan, "between 0 and 1"),
        ([1, 2, 3, 4], 0.5, "2 chosen models, or for all 3"),
        ([1, np.nan], 0.5, r"members \[2\] have NaN"),
    ],
)
def test_invalid_quantiles(responses, q, message):
    with pytest.raises(ValueError, match=message):
        cf.select_models([1, 9, 9], 2, among=[0, 2]).quantiles(responses, q)


def test_reordered_members_raise(rng):
    distances, responses = pdist(rng.random((30, 2))), pd.Series(rng.random(30))
    chosen = cf.select_models(distances, 4)
    for given in responses, responses[chosen.indices]:
        assert chosen.quantiles(given, 0.3) == chosen.quantiles(responses.to_numpy(), 0.3)
        with pytest.raises(ValueError, match="another order"):
            chosen.quantiles(given[::-1], 0.3)
    with pytest.raises(ValueError, match="another order"):
        cf.select_models(distances, 4, among=(responses > 0.5)[::-1])


@pytest.mark.parametrize("make_space", [np.asarray, squareform, lambda d: cf.mds(d, 6)])
def test_tied_members_are_shared_evenly(make_space):
    design = np.array(list(itertools.product([0.0, 1.0], repeat=6)))
    distances = squareform(pdist(design))
    chosen = cf.select_models(make_space(distances), 5)
    is_nearest = distances[chosen.indices] == distances[chosen.indices].min(axis=0)
    assert (is_nearest.sum(axis=0) > 1).any()
    assert_allclose(chosen.weights, (is_nearest / is_nearest.sum(axis=0)).mean(axis=1))


def test_quantiles_with_shared_member():
    chosen = cf.select_models(pdist([[0], [0], [0], [1], [2], [2], [2]]), 2)
    assert_allclose(chosen.weights, [0.5, 0.5])
    assert_allclose(chosen.quantiles([10, 20], [0, 3 / 7, 0.5, 4 / 7, 1]), [10, 10, 15, 20, 20])
