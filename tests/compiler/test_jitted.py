"""Prepared objects inside the user's own compiled code."""

import sys

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import calib_fast as cf

Y = np.random.default_rng(0).uniform(1, 2, (37, 2))
Y[5] = np.nan
GLOBAL = cf.GaussianLikelihood(Y, [1.0, 2.0])


@numba.njit
def chebyshev(observed, predicted):
    return np.abs(observed - predicted).max()


@numba.njit
def laplace(y, f, scale=1.0):
    return -abs(y - f) / scale


LAYERS = ["omp", "workqueue"] if sys.platform == "linux" else ["workqueue"]
OBJECTS = {
    "l1": cf.Misfit(Y, "l1"),
    "least squares": cf.Misfit(Y, "RelativeLS"),
    "mahalanobis": cf.Misfit(Y, "mahalanobis", covariance=np.eye(37) + 1),
    "callable": cf.Misfit(Y, chebyshev),
    "log-normal": cf.LogNormalLikelihood(Y, 0.5),
    "t": cf.StudentTLikelihood(Y, dof=3, covariance=cf.AR1(1, 0.5)),
    "custom": cf.CustomLikelihood(Y, laplace),
}


@pytest.fixture
def stack(rng):
    models = rng.uniform(1, 2, (50, 37, 2))
    models[1, 0, 0], models[2, 36, 1], models[3, 5], models[4] = np.nan, np.inf, np.nan, 1e200
    return models


@numba.njit(fastmath=True)
def score_all(prepared, stack):
    return np.array([prepared(model) for model in stack])


@pytest.mark.parametrize("kind", OBJECTS)
def test_as_argument_under_fastmath(stack, kind):
    # Compiled code goes first, so that the library's pieces first compile under the user's flags.
    assert_array_equal(score_all(OBJECTS[kind], stack), [OBJECTS[kind](model) for model in stack])
    with pytest.raises(ValueError, match=r"\(36, 2\).*\(37, 2\)"):
        score_all(OBJECTS[kind], stack[:, 1:].copy())


def test_argument_global_and_closure_in_prange(stack):
    closure = OBJECTS["l1"]

    @numba.njit(parallel=True, fastmath=True)
    def scores(argument, stack):
        out = np.empty((3, len(stack)))
        for k in numba.prange(len(stack)):
            out[0, k], out[1, k], out[2, k] = (
                argument(stack[k]),
                GLOBAL(stack[k]),
                closure(stack[k]),
            )
        return out

    other = cf.GaussianLikelihood(Y + 1, 3.0)
    assert_array_equal(scores(other, stack), [other(stack), GLOBAL(stack), closure(stack)])


def test_frozen_object_is_kept_alive():
    misfit = cf.Misfit(np.full(100_000, 2.0), "l1")
    frozen = numba.njit(lambda x: misfit(x))
    assert frozen(np.ones(100_000)) == 100_000
    misfit = None
    litter = [np.zeros(100_100) for _ in range(20)]
    assert frozen(np.ones(100_000)) == 100_000 + litter[0][0]


def test_noise_at_call(stack):
    t, custom, f = OBJECTS["t"], OBJECTS["custom"], stack[0]

    def calls(t, custom, f, sigmas):
        return [
            t(f, sigma=2.0),
            t(f, sigmas, dof=7),
            t(f, rho=sigmas / 4, sigma=f),
            t(f, sigma=-1.0),
            t(f, rho=1),
            custom(f, 2.0),
        ]

    arguments = t, custom, f, np.array([1.0, 3.0])
    assert numba.njit(calls)(*arguments) == calls(*arguments)


def test_invalid_noise_at_call(stack):
    with pytest.raises(ValueError, match="lacks a sigma"):
        score_all(cf.GaussianLikelihood(Y), stack)
    with pytest.raises(ValueError, match="sigma must broadcast"):
        numba.njit(lambda f: GLOBAL(f, sigma=np.ones(3)))(stack[0])


def test_other_dtypes_and_layouts(stack):
    call = numba.njit(lambda f: GLOBAL(f))
    for model in np.asfortranarray(stack[0]), stack[0].astype("f4")[::-1]:
        assert call(model) == GLOBAL(model)
    with pytest.raises(TypeError, match="real numbers"):
        call(stack[0].astype(complex))


def test_python_callable_cannot_be_compiled(stack):
    with pytest.raises(TypeError, match="@njit too"):
        score_all(cf.Misfit(Y, lambda y, f: 0.0), stack)


def test_cached_function_never_sees_stale_observations(run_python):
    script = """
    import os, warnings
    import numba, numpy as np
    import calib_fast as cf

    warnings.filterwarnings("ignore", "Cannot cache")
    misfit = cf.Misfit([float(os.environ["OBSERVED"])])

    @numba.njit(cache=True)
    def with_global(x):
        return misfit(x)

    @numba.njit(cache=True)
    def through_another(x):
        return with_global(x)

    @numba.njit(cache=True)
    def with_argument(prepared, x):
        return prepared(x)

    x = np.zeros(1)
    print(with_global(x), through_another(x), with_argument(misfit, x))
    print(len(with_argument.stats.cache_hits))
    """
    assert run_python(script, OBSERVED=1).split() == ["1.0", "1.0", "1.0", "0"]
    assert run_python(script, OBSERVED=2).split() == ["2.0", "2.0", "2.0", "1"]


@pytest.mark.parametrize("layer", LAYERS)
def test_large_calls_inside_prange(run_python, layer):
    script = """
    import numba, numpy as np
    import calib_fast as cf

    misfit = cf.Misfit(np.zeros(10**6))

    @numba.njit(parallel=True)
    def total(x):
        value = 0.0
        for _ in numba.prange(8):
            value += misfit(x)
        return value

    assert total(np.ones(10**6)) == 8000
    """
    run_python(script, NUMBA_THREADING_LAYER=layer)


def test_cached_function_never_sees_stale_density(run_python, tmp_path):
    script = """
    import warnings
    import numba, numpy as np
    import calib_fast as cf

    warnings.filterwarnings("ignore", "Cannot cache")

    @numba.njit(cache=True)
    def call(loglike):
        return loglike(np.zeros(1))

    assert call(cf.CustomLikelihood([2.0], numba.njit(lambda y, f: f - y))) == -2
    """
    run_python(script, NUMBA_CACHE_DIR=tmp_path)
    assert not list(tmp_path.rglob("script.call*"))


def test_invalid_shape_inside_prange_is_never_silent(stack):
    @numba.njit(parallel=True)
    def scores(stack):
        out = np.zeros(len(stack))
        for k in numba.prange(len(stack)):
            out[k] = GLOBAL(stack[k, k % 2 :])
        return out

    with pytest.warns(RuntimeWarning, match="inside prange failed"):
        found = scores(stack)
    assert_array_equal(found, np.where(np.arange(50) % 2, np.nan, GLOBAL(stack)))


def test_invalid_shape_in_helper_under_prange_is_never_score(run_python):
    script = """
    import numba, numpy as np, pytest
    import calib_fast as cf

    compute_score = numba.njit(lambda misfit, length: misfit(np.ones(length)))

    @numba.njit(parallel=True)
    def compute_scores(misfit, lengths):
        scores = np.zeros(len(lengths))
        for k in numba.prange(len(lengths)):
            scores[k] = compute_score(misfit, lengths[k])
        return scores

    misfit = cf.Misfit(np.zeros(3), "l1")
    with pytest.warns(RuntimeWarning, match="inside prange failed"):
        scores = compute_scores(misfit, np.array([3, 3, 3, 2]))  # the last is another thread's
    np.testing.assert_array_equal(scores, [3, 3, 3, np.nan])
    with pytest.raises(ValueError, match=r"shape \\(2,\\)"):
        compute_score(misfit, 2)
    """
    run_python(script, NUMBA_NUM_THREADS=2, NUMBA_THREADING_LAYER="workqueue")


def test_caller_can_catch_invalid_shape():
    @numba.njit
    def score_or_default(predicted):
        try:
            return GLOBAL(predicted)
        except Exception:
            return 7.0

    assert [score_or_default(Y[1:]), score_or_default(Y)] == [7, GLOBAL(Y)]


def test_two_dispatchers_of_one_function_are_distinct():
    def compute_scaled(observed, predicted):
        return scale * predicted[0]

    call = numba.njit(lambda misfit: misfit(np.ones(1)))
    for scale in 1.0, 2.0:
        assert call(cf.Misfit([0.0], numba.njit(compute_scaled))) == scale


def test_nan_from_fastmath_function_is_failed_run():
    stack = np.array([[-1.0], [-2.0]])
    misfit = cf.Misfit([0.0], numba.njit(fastmath=True)(lambda y, f: np.sqrt(f[0] + y[0])))
    assert [misfit(stack[0]), *misfit(stack), misfit.pairwise(stack)[0, 1]] == [np.inf] * 4
    loglike = cf.CustomLikelihood([0.0], numba.njit(fastmath=True)(lambda y, f: np.sqrt(f)))
    assert [loglike(stack[0]), *loglike(stack)] == [-np.inf] * 3


def test_user_function_keeps_its_own_error_model():
    def compute_log_density(y, f):
        return -abs(y - f) / f

    with pytest.raises(ZeroDivisionError):
        cf.CustomLikelihood([1.0], numba.njit(compute_log_density))([0.0])
    like_numpy = numba.njit(error_model="numpy")(compute_log_density)
    assert cf.CustomLikelihood([1.0], like_numpy)([0.0]) == -np.inf


@pytest.mark.parametrize("make_score", [cf.Misfit, cf.CustomLikelihood])
def test_function_in_object_mode_is_called_from_python(make_score):
    function = numba.jit(forceobj=True)(lambda y, f: float(np.sum(np.abs(y - f))))
    assert make_score(np.zeros(3), function)(np.ones(3)) == 3
