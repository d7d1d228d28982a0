import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import calib_fast as cf
from tests import reference
from tests.reference import METRICS

SHAPES = [(1,), (7,), (33,), (131,), (5, 2), (41, 5), (3, 37), (9, 32)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_matches_reference(rng, metric, has_missing, shape):
    observed, stack = rng.normal(size=shape), rng.normal(size=(4, *shape))
    arguments = reference.draw_metric_arguments(rng, metric, shape)
    if has_missing:
        missing = rng.random(shape) < 0.3
        missing.flat[0] = False
        observed[missing], stack[1, missing], stack[2, missing] = np.nan, np.nan, np.inf
        arguments["output_weights"] = rng.uniform(0, 3, observed[0].size)
    misfit = cf.Misfit(observed, metric, **arguments)
    expected = [reference.compute_distance(observed, model, metric, **arguments) for model in stack]

    assert_allclose(misfit(stack), expected, rtol=1e-12)
    assert_array_equal([misfit(model) for model in stack], misfit(stack))
    assert type(misfit(stack[0])) is float
    assert misfit.n_observations == np.isfinite(observed).sum()
    assert cf.distance(observed, stack[0], metric, **arguments) == misfit(stack[0])
    terms = misfit.per_output(stack)
    assert_allclose(
        terms.sum(axis=1) ** (0.5 if metric == "euclidean" else 1), expected, rtol=1e-12
    )
    assert_array_equal(misfit.per_output(stack[0]), terms[0])


def test_root_is_taken_per_output():
    assert cf.distance([[3, 4]], [[0, 0]], "least_squares") == 7
    assert cf.distance([[3, 4]], [[0, 0]]) == 5
    assert_array_equal(cf.Misfit([[3, 4]], output_weights=[4, 1]).per_output([[0, 0]]), [36, 16])


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("CityBlock", "l1"),
        ("MANHATTAN", "l1"),
        ("LS", "least_squares"),
        ("RelativeLS", "relative_least_squares"),
    ],
)
def test_aliases(alias, name):
    assert cf.Misfit([1.0], alias).metric == name
    assert cf.Misfit([1.0], "WeightedLS", weights=1).metric == "weighted_least_squares"


def test_identities(rng):
    y, f = rng.normal(size=(2, 23, 3))
    plain = cf.distance(y, f, "LS")
    assert cf.distance(y, f, "WeightedLS", weights=2.5) == pytest.approx(
        2.5**0.5 * plain, rel=1e-14
    )
    relative = cf.distance(y, f, "RelativeLS")
    assert cf.distance(y, f, "WeightedLS", weights=y**-2) == pytest.approx(relative, rel=1e-14)
    assert cf.distance(y, f, "mahalanobis", covariance=np.eye(23)) == pytest.approx(
        plain, rel=1e-14
    )


def test_covariance_for_each_output(rng):
    y, f = rng.normal(size=(2, 11, 3))
    y[2, 1] = y[:, 2] = np.nan
    matrices = np.array([reference.draw_covariance(rng, 11) for _ in range(3)])
    expected = reference.compute_distance(y, f, "mahalanobis", covariance=matrices)
    matrices[1, 2] = matrices[2] = np.nan  # rows that are not in use
    assert cf.distance(y, f, "mahalanobis", covariance=matrices) == pytest.approx(
        expected, rel=1e-12
    )


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("metric", METRICS)
def test_failed_run_is_infinite_even_under_zero_weight(rng, metric, failure):
    observed, stack = rng.normal(size=(19, 2)), rng.normal(size=(3, 19, 2))
    arguments = reference.draw_metric_arguments(rng, metric, observed.shape)
    misfit = cf.Misfit(observed, metric, output_weights=[1, 0], **arguments)
    expected = misfit(stack)
    stack[1, 18, 1], expected[1] = failure, np.inf
    assert_array_equal(misfit(stack), expected)
    assert misfit(stack[1]) == np.inf
    assert_array_equal(np.isinf(misfit.per_output(stack[1])), [False, True])


@pytest.mark.parametrize("scale", [1e-300, 1e-200, 1e-160, 1e160, 1e200, 1e300])
def test_neither_overflows_nor_underflows(scale):
    assert_allclose(cf.distance([3 * scale, 4 * scale], [0, 0]), 5 * scale, rtol=1e-14)
    misfit = cf.Misfit([[3 * scale, 3], [4 * scale, 4]], "LS")
    assert_allclose(misfit(np.zeros((2, 2))), 5 * scale + 5, rtol=1e-14)
    assert_allclose(misfit.per_output(np.zeros((2, 2))), [5 * scale, 5], rtol=1e-14)
    whitened = cf.distance([scale, scale], [0, 0], "mahalanobis", covariance=[[2, 1], [1, 2]])
    assert_allclose(whitened, scale * (2 / 3) ** 0.5, rtol=1e-14)


def test_close_points_far_from_origin():
    assert cf.distance([1e9], [1e9 + 1]) == 1
    assert_allclose(cf.distance([1e9], [1e9 + 1], "WeightedLS", weights=3), 3**0.5, rtol=1e-15)


def test_long_rows_keep_precision():
    n = 5_000_003
    assert_allclose(cf.distance(np.full(n, 0.1), np.zeros(n), "l1"), 0.1 * n, rtol=1e-13)


def test_observed_grid(rng):
    grid, stack = rng.normal(size=(3, 4, 5)), rng.normal(size=(6, 3, 4, 5))
    assert_allclose(cf.distance(grid, stack, "l1"), np.abs(stack - grid).sum(axis=(1, 2, 3)))
    assert_allclose(cf.distance(grid, stack[0]), np.linalg.norm((stack[0] - grid).ravel()))
    with pytest.raises(ValueError, match="shape"):
        cf.distance(grid, stack[0].reshape(3, 5, 4))
    with pytest.raises(ValueError, match="grid"):
        cf.Misfit(grid, "LS")


def test_nearest():
    misfit, ensemble = cf.Misfit([0.0]), [[3], [np.nan], [1], [-1], [2], [1]]
    assert misfit.nearest(ensemble, 2).tolist() == [2, 3]
    assert misfit.nearest(ensemble, threshold=2).tolist() == [2, 3, 5, 4]
    assert misfit.nearest(ensemble, 1, threshold=2).tolist() == [2]
    assert (
        misfit.nearest(ensemble, 6).tolist() == misfit.nearest(ensemble).tolist() == [2, 3, 5, 4, 0]
    )
    assert misfit.nearest(ensemble, 5, threshold=np.inf).tolist() == [2, 3, 5, 4, 0]
    with pytest.raises(ValueError, match="n must be at least 0, got -1"):
        misfit.nearest(ensemble, -1)
    with pytest.raises(TypeError, match="n must be an integer"):
        misfit.nearest(ensemble, 0.5)
    with pytest.raises(ValueError, match="threshold"):
        misfit.nearest(ensemble, threshold=np.nan)


def chebyshev(observed, predicted):
    predicted -= observed  # a metric may scribble on its arguments
    return np.abs(predicted).max()


@pytest.mark.parametrize("metric", [chebyshev, numba.njit(chebyshev)], ids=["python", "compiled"])
def test_callable_metric(rng, metric):
    observed, stack = rng.normal(size=(9, 2)), rng.normal(size=(300, 9, 2))
    observed[4], stack[0, 4, 0], stack[1, 5, 1] = np.nan, np.nan, np.nan
    misfit, untouched = cf.Misfit(observed, metric), stack.copy()
    expected = np.abs(np.delete(stack - observed, 4, axis=1)).max(axis=(1, 2))
    expected[1] = np.inf
    assert_array_equal(misfit(stack), expected)
    assert [misfit(model) for model in stack[:3]] == expected[:3].tolist()
    used = np.delete(stack[2:40], 4, axis=1)
    assert_array_equal(misfit.pairwise(stack[2:40]), np.abs(used - used[:, None]).max(axis=(2, 3)))
    assert_array_equal(stack, untouched)
    for method in misfit.residuals, misfit.gradient, misfit.per_output:
        with pytest.raises(ValueError, match="whole distance"):
            method(stack[0])


def test_exception_in_compiled_metric_reaches_caller():
    @numba.njit
    def picky(observed, predicted):
        if predicted[0] == 1:
            raise ArithmeticError("no ones")
        return 0.0

    stack = np.zeros((5000, 10))
    stack[4321] = 1
    with pytest.raises(ArithmeticError, match="no ones"):
        cf.distance(np.zeros(10), stack, picky)


def test_callable_that_gives_nan_counts_as_failed():
    assert cf.distance([1.0], [2.0], lambda y, f: np.nan) == np.inf
    assert cf.distance([1.0], [2.0], numba.njit(lambda y, f: np.nan)) == np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "canberra"}, "one of euclidean"),
        ({"metric": "WeightedLS"}, "needs weights"),
        ({"metric": "mahalanobis"}, "needs covariance"),
        ({"weights": 1}, "does not use weights"),
        ({"metric": "LS", "covariance": np.eye(2)}, "does not use covariance"),
        ({"metric": chebyshev, "output_weights": [1, 1]}, "does not use output_weights"),
        ({"metric": chebyshev, "observed": [[1, np.nan], [2, 3]]}, "row 0 has missing values"),
        ({"metric": "RelativeLS", "observed": [1, 0]}, "non-zero.*index 1"),
        (
            {"metric": "WeightedLS", "weights": [[1, 1], [-1, 1]]},
            r"weights.*-1.0 at index \(1, 0\)",
        ),
        ({"metric": "WeightedLS", "weights": np.inf}, "weights must be finite"),
        ({"metric": "WeightedLS", "weights": [1, 2, 3]}, r"\(3,\).*\(2, 2\)"),
        ({"output_weights": [1]}, "one per output"),
        ({"output_weights": [1, -2]}, "-2.0 at index 1"),
        ({"output_weights": [1, np.inf]}, "finite"),
        ({"observed": [np.nan, np.nan]}, "all 2 are missing"),
        ({"observed": [1, np.inf]}, "inf at index 1"),
        ({"observed": []}, "n ≥ 1"),
        ({"observed": 3.0}, "must have shape"),
    ],
)
def test_invalid_setup(arguments, message):
    with pytest.raises(ValueError, match=message):
        cf.Misfit(**{"observed": [[1, 2], [3, 4]], **arguments})


@pytest.mark.parametrize("weight", [np.nan, -1, np.inf])
def test_weight_is_ignored_where_missing(weight):
    assert cf.distance([1, np.nan], [3, 0], "WeightedLS", weights=[4, weight]) == 4


def test_compiled_metric_runs_on_several_threads(run_python):
    script = """
    import ctypes, numba, numpy as np
    import calib_fast as cf

    get_thread = ctypes.CFUNCTYPE(ctypes.c_ulong)(("PyThread_get_thread_ident", ctypes.pythonapi))
    metric = numba.njit(lambda y, f: get_thread() + 0 * np.sort(f).sum())
    assert len(set(cf.distance(np.zeros(100), np.ones((200_000, 100)), metric))) == 2
    """
    run_python(script, NUMBA_NUM_THREADS=2)
