import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform

import calib_fast as cf
from calib_fast._dispatch.pairs import compute, partitions, small, tiled
from tests import reference
from tests.reference import METRICS


@pytest.fixture(params=["usual", "tiny blocks"])
def block_sizes(request, monkeypatch):
    """Results must not depend on the block sizes."""
    if request.param == "tiny blocks":
        for name, value in {
            "_ROW_BLOCK_SIZE": 11,
            "_CACHED_VALUES": 1,
            "_MIN_PARTITION_SIZE": 7,
            "BUFFER_VALUES": 600,
        }.items():
            monkeypatch.setattr(partitions, name, value)
        monkeypatch.setattr(small, "_MAX_SMALL_WORK", 0)
        monkeypatch.setattr(compute, "BUFFER_VALUES", 100)


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize(
    ("count", "shape"), [(3, (13,)), (29, (1,)), (27, (37,)), (26, (43, 3)), (5, (4, 2))], ids=str
)
@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_matches_reference(rng, metric, has_missing, count, shape):
    observed, ensemble = rng.normal(size=shape), rng.normal(size=(count, *shape))
    ensemble[-1] = ensemble[0]
    arguments = reference.draw_metric_arguments(rng, metric, shape)
    if has_missing and observed.size > 1:
        observed.flat[1::4] = ensemble[1].flat[1::4] = np.nan
        arguments["output_weights"] = rng.uniform(0, 3, observed[0].size)
    misfit = cf.Misfit(observed, metric, **arguments)
    expected = reference.compute_pairs(ensemble, ensemble, metric, data=observed, **arguments)
    close = {"rtol": 1e-12, "atol": 1e-14 * expected.max()}

    square = misfit.pairwise(ensemble)
    assert_allclose(square, expected, **close)
    assert_array_equal(square, square.T)
    assert not square.diagonal().any()
    assert square[0, -1] == 0
    assert_array_equal(misfit.pairwise(ensemble, condensed=True), squareform(square))
    rectangle = misfit.pairwise(ensemble[:14], ensemble[1:])
    assert_allclose(rectangle, expected[:14, 1:], **close)
    assert rectangle[0, -1] == 0
    if not has_missing:
        arguments["reference"] = observed if metric == "relative_least_squares" else None
        assert_array_equal(cf.pairwise_distances(ensemble, metric=metric, **arguments), square)


@pytest.mark.parametrize(("count", "n"), [(97, 5), (211, 1100), (1601, 3), (12, 70_001)])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_matches_scipy_across_tiles(rng, metric, count, n):
    x = rng.normal(size=(count, n))
    expected = pdist(x, metric)
    assert_allclose(cf.pairwise_distances(x, metric=metric, condensed=True), expected, rtol=1e-12)
    assert_allclose(cf.pairwise_distances(x, metric=metric), squareform(expected), rtol=1e-12)
    for other in x[:1], x[:10], x[3:]:
        assert_allclose(
            cf.pairwise_distances(x, other, metric=metric), cdist(x, other, metric), rtol=1e-12
        )
        assert_allclose(
            cf.pairwise_distances(other, x, metric=metric), cdist(other, x, metric), rtol=1e-12
        )


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize("order", "CF")
def test_grids(rng, order):
    grids = np.asarray(rng.integers(0, 256, (15, 3, 9, 11), np.uint8), order=order)
    for metric in "euclidean", "cityblock":
        expected = squareform(pdist(grids.reshape(15, -1).astype(float), metric))
        assert_array_equal(cf.pairwise_distances(grids, metric=metric), expected)


@pytest.mark.usefixtures("block_sizes")
def test_callable_metric_on_grids(rng):
    grids = rng.normal(size=(9, 2, 3, 4))

    def compare_top_layers(a, b):
        return np.abs(a[0] - b[0]).sum()

    expected = pdist(grids[:, 0].reshape(9, -1), "cityblock")
    assert_allclose(
        cf.pairwise_distances(grids, metric=compare_top_layers, condensed=True), expected
    )
    assert_allclose(cf.pairwise_distances(grids, metric=compare_top_layers), squareform(expected))
    assert_allclose(
        cf.pairwise_distances(grids[:2], grids, metric=compare_top_layers), squareform(expected)[:2]
    )


def test_near_duplicates_with_large_spread_and_offset(rng):
    x = 1e9 + 1e3 * rng.normal(size=(20, 30))
    x[1] = x[0] + 1e-6
    assert_allclose(cf.pairwise_distances(x), reference.compute_pairs(x, x), rtol=1e-12)
    weights = rng.uniform(1, 2, 30)
    expected = reference.compute_pairs(x, x, "weighted_least_squares", weights=weights)
    scaled = cf.pairwise_distances(x, metric="WeightedLS", weights=weights)
    assert_allclose(scaled, expected, rtol=1e-12, atol=1e-14 * expected.max())


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize("metric", ["euclidean", "least_squares", "l1"])
def test_huge_and_tiny_models_together(rng, metric):
    x = rng.normal(size=(15, 9, 2)) * np.repeat([1e-300, 1e-170, 1, 1e170, 1e300], 3)[:, None, None]
    expected = reference.compute_pairs(x, x, metric)
    assert_allclose(cf.pairwise_distances(x, metric=metric), expected, rtol=1e-12)
    assert_allclose(
        cf.pairwise_distances(x, metric=metric, condensed=True), squareform(expected), rtol=1e-12
    )
    assert_allclose(cf.pairwise_distances(x[2:], x, metric=metric), expected[2:], rtol=1e-12)


@pytest.mark.parametrize("weight", [1e-300, 1e300])
def test_extreme_output_weights(rng, weight):
    x = rng.normal(size=(12, 5, 2)) * weight**0.1
    expected = reference.compute_pairs(x, x, output_weights=[weight, weight])
    assert_allclose(cf.pairwise_distances(x, output_weights=[weight, weight]), expected, rtol=1e-12)


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("metric", [*METRICS, lambda a, b: 0.0])
def test_failed_runs_are_listed(rng, metric, count):
    misfit = cf.Misfit(np.ones(9), metric, **reference.draw_metric_arguments(rng, metric, (9,)))
    good, bad = rng.normal(size=(2, count, 9))
    bad[0, 8], bad[2, 0] = np.nan, -np.inf
    with pytest.raises(ValueError, match=r"ensemble has failed runs .* rows \[0, 2\]"):
        misfit.pairwise(bad)
    with pytest.raises(ValueError, match=r"other has failed runs .* rows \[0, 2\]"):
        misfit.pairwise(good, bad)
    with pytest.raises(ValueError, match=r"rows \[0\]"):
        misfit.pairwise(bad[:1], condensed=True)


def test_no_models_or_one():
    assert cf.pairwise_distances(np.empty((0, 3))).shape == (0, 0)
    assert cf.pairwise_distances(np.ones((2, 3)), np.empty((0, 3))).shape == (2, 0)
    assert cf.pairwise_distances([[1, 2]]).tolist() == [[0]]
    assert cf.pairwise_distances([[1, 2]], condensed=True).shape == (0,)


def test_out(rng):
    x, out = rng.normal(size=(30, 30)), np.full((30, 30), np.nan)
    assert cf.pairwise_distances(x, out=out) is out
    assert_allclose(out, squareform(pdist(x)))


@pytest.mark.parametrize(
    ("make_out", "message"),
    [
        (lambda x: np.ones((30, 29)), "shape"),
        (lambda x: np.ones((30, 30), np.float32), "dtype"),
        (lambda x: np.ones((30, 30), order="F"), "C-contiguous"),
        (lambda x: np.frombuffer(bytes(7200)).reshape(30, 30), "writeable"),
        (lambda x: x, "overlaps"),
    ],
)
def test_invalid_out_raises_and_is_unmodified(rng, make_out, message):
    x = rng.normal(size=(30, 30))
    out = make_out(x)
    before = out.copy()
    with pytest.raises(ValueError, match=message):
        cf.pairwise_distances(x, out=out)
    assert_array_equal(out, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "RelativeLS"}, "reference="),
        ({"reference": [1, 1]}, "uses reference"),
        ({"metric": "RelativeLS", "reference": [1, 1, 1]}, r"\(3, 2\).*\(3,\)"),
        ({"other": np.ones((2, 3))}, r"other has shape \(2, 3\)"),
        ({"other": np.ones((2, 2)), "condensed": True}, "condensed"),
        ({"ensemble": [1, 2, 3]}, r"\(L, n\)"),
        ({"ensemble": np.ones((3, 0))}, "n ≥ 1"),
    ],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        cf.pairwise_distances(**{"ensemble": np.ones((3, 2)), **arguments})


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i8", "f4", "f8"])
@pytest.mark.parametrize("outlier", [1, 2, 0.5, -1])
def test_facies_grids(rng, dtype, outlier, monkeypatch):
    grids = rng.integers(2, size=(53, 19, 31)).astype(dtype)
    grids[40, 18, 30] = np.array(outlier).astype(dtype)
    flat, terms, reduce_pairs = grids.reshape(53, -1).astype(float), set(), tiled.reduce_pairs
    monkeypatch.setattr(
        tiled, "reduce_pairs", lambda *a: terms.add(a[0].accumulate) or reduce_pairs(*a)
    )
    for metric in "euclidean", "cityblock":
        assert_array_equal(cf.pairwise_distances(grids, metric=metric), cdist(flat, flat, metric))
    assert_array_equal(cf.pairwise_distances(grids[3:], grids[:49]), cdist(flat[3:], flat[:49]))
    if np.isin(flat, [0, 1]).all():
        assert terms == {tiled.accumulate_bits}


def test_failed_run_among_facies_grids(rng):
    grids = rng.integers(2, size=(53, 600)) * 1.0
    grids[50, 599] = np.nan
    with pytest.raises(ValueError, match=r"rows \[50\]"):
        cf.pairwise_distances(grids)


def test_partly_binary_models_are_bitwise_identical_in_any_layout(rng):
    grids = np.column_stack([rng.integers(2, size=(500, 16_000)), rng.random((500, 99))])
    assert_array_equal(
        cf.pairwise_distances(grids), cf.pairwise_distances(np.asfortranarray(grids))
    )


def test_only_tiny_models(rng):
    x = rng.normal(size=(150, 3))
    assert_allclose(
        cf.pairwise_distances(x * 1e-200, condensed=True), pdist(x) * 1e-200, rtol=1e-11
    )


@pytest.mark.parametrize("count", [3, 300])
def test_cosine_of_zero_model_raises_value_error(rng, count):
    models = rng.random((count, 50))
    models[2] = 0
    assert cf.distance(models[0], models[2], "cosine") == np.inf
    with pytest.raises(ValueError, match="all 0, as row 2 of ensemble"):
        cf.pairwise_distances(models, metric="cosine")


def test_chebyshev_with_output_weights(rng):
    models, weights = rng.normal(size=(70, 150, 2)) + 1e6, np.array([0.3, 2.0])
    expected = (abs(models - models[:, None]) * weights).max(axis=(2, 3))
    actual = cf.pairwise_distances(models, metric="chebyshev", output_weights=weights)
    assert_allclose(actual, expected, rtol=1e-12)
