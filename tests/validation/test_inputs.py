"""Valid input in any form gives the result of its float64 copy; invalid input raises."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import calib_fast as cf


def make_read_only(array):
    array.flags.writeable = False
    return array


def make_unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), offset=1).reshape(array.shape)


def make_pandas_converter(dtype):
    return lambda a: (pd.Series if a.ndim == 1 else pd.DataFrame)(a).astype(dtype)


FORMS = {
    "list": np.ndarray.tolist,
    **{
        t: lambda a, t=t: a.astype(t)
        for t in ["?", "u1", "i1", "u8", "i4", "f2", "f4", ">f8", "g", "O"]
    },
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": make_read_only,
    "unaligned": make_unaligned,
    "masked": np.ma.array,
    "pandas": make_pandas_converter(float),
    "nullable": make_pandas_converter("Int64"),
    "xarray": xr.DataArray,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_equals_its_float64_copy(rng, form):
    high = 2 if form == "?" else 100
    y, stack = (
        rng.integers(high, size=37).astype(float),
        rng.integers(high, size=(29, 37)).astype(float),
    )
    convert = FORMS[form]
    clean, other = cf.Misfit(y, "l1"), cf.Misfit(convert(y.copy()), "l1")
    assert other(convert(stack[0].copy())) == clean(stack[0])
    assert_array_equal(other(convert(stack.copy())), clean(stack))
    assert_array_equal(other.residuals(convert(stack.copy())), clean.residuals(stack))
    assert_array_equal(
        cf.log_likelihood(y, convert(stack.copy()), 2), cf.log_likelihood(y, stack, 2)
    )
    assert_array_equal(cf.pairwise_distances(convert(stack.copy())), cf.pairwise_distances(stack))
    distances = convert(np.minimum(clean.pairwise(stack), high - 1))
    assert_array_equal(cf.mds(distances), cf.mds(np.array(distances, float)))


def test_exact_number_types():
    assert cf.distance([Fraction(1, 2), 10**30], [0, 10**30]) == 0.5


@pytest.mark.parametrize(
    "bad",
    [
        [1j, 2],
        ["1", "2"],
        np.array([1, 2], "M8[D]"),
        np.array([1, 2], "m8[s]"),
        [1, None],
        pd.Series(["1", "2"]),
    ],
    ids=["complex", "text", "dates", "durations", "none", "pandas text"],
)
def test_non_real_input_raises_type_error(bad):
    with pytest.raises(TypeError, match="observed must hold real numbers"):
        cf.Misfit(bad)
    with pytest.raises(TypeError, match="predicted must hold real numbers"):
        cf.distance([1, 2], bad)


def test_ragged_input():
    with pytest.raises(ValueError, match="pad shorter outputs with NaN"):
        cf.Misfit([[1, 2], [3]])


@pytest.mark.parametrize("observed", [(4,), (4, 1)])
def test_column_is_single_output(observed):
    misfit = cf.Misfit(np.ones(observed))
    assert misfit(np.zeros(4)) == misfit(np.zeros((4, 1))) == 2
    for stack in (3, 4), (3, 4, 1), (4, 4), (1, 4), (0, 4):
        assert_array_equal(misfit(np.zeros(stack)), np.full(stack[0], 2.0), strict=True)


@pytest.mark.parametrize(
    ("observed", "predicted"),
    [
        ((4,), (3,)),
        ((4,), (5,)),
        ((4,), ()),
        ((4,), (1,)),
        ((4,), (2, 2)),
        ((4,), (4, 3)),
        ((4, 2), (2, 4)),
        ((4, 2), (8,)),
        ((4, 2), (4, 1)),
        ((4, 2), (3, 2, 4)),
    ],
)
def test_mismatched_shapes_raise(observed, predicted):
    for prepared in cf.Misfit(np.ones(observed)), cf.GaussianLikelihood(np.ones(observed), 1):
        prepared(np.ones(observed))  # the compiled call must reject it too
        with pytest.raises(
            ValueError, match=f"{re.escape(str(predicted))}.*{re.escape(str(observed))}"
        ):
            prepared(np.ones(predicted))


def test_masks_are_preserved_after_compilation():
    misfit = cf.Misfit(np.ma.array([1, 2, 3], mask=[0, 1, 0]), "l1")
    assert (misfit.n_observations, misfit(np.zeros(3))) == (2, 4)
    excused, failed = (np.ma.array(np.zeros(3), mask=mask) for mask in ([0, 1, 0], [1, 0, 0]))
    assert (misfit(excused), misfit(failed)) == (4, np.inf)
    assert (
        misfit([excused, failed]).tolist()
        == misfit(np.ma.array([excused, failed])).tolist()
        == [4, np.inf]
    )
    assert misfit(pd.array([0, None, 0], "Int64")) == 4
    assert misfit(pd.Series([None, 0, 0], dtype="Float64")) == np.inf


def test_prepared_objects_keep_their_own_copy():
    observed, weights, sigma, covariance = np.ones(2), np.ones(2), np.ones(2), np.eye(2) + 1
    prepared = [
        cf.Misfit(observed, "WeightedLS", weights=weights),
        cf.GaussianLikelihood(observed, sigma),
        cf.GaussianLikelihood(observed, covariance=covariance),
    ]
    expected = [
        2**0.5,
        cf.log_likelihood([1, 1], [0, 0], 1),
        cf.log_likelihood([1, 1], [0, 0], covariance=covariance),
    ]
    assert_array_equal(covariance, np.eye(2) + 1)
    for array in observed, weights, sigma, covariance:
        array *= 3
    assert [each(np.zeros(2)) for each in prepared] == pytest.approx(expected)
    with pytest.raises(ValueError, match="read-only"):
        prepared[0].observed[0] = 5


def test_labels():
    days = pd.date_range("2020-01-01", periods=3)
    frame = pd.DataFrame({"oil": [1.0, 2, 3], "water": [4.0, 5, 6]}, index=days)
    misfit = cf.Misfit(frame)
    assert misfit(frame) == misfit(frame.to_numpy()) == misfit(frame.reset_index(drop=True)) == 0
    for invalid in frame[["water", "oil"]], frame.rename(columns={"oil": "gas"}):
        with pytest.raises(ValueError, match="columns"):
            misfit(invalid)
    for invalid in frame[::-1], [frame, frame[::-1]], xr.DataArray(frame[::-1]):
        with pytest.raises(ValueError, match="another order"):
            misfit(invalid)
    with pytest.raises(ValueError, match="another order"):
        cf.Misfit(frame["oil"])(frame[::-1].T)
    with pytest.raises(ValueError, match="columns of sigma"):
        cf.GaussianLikelihood(frame, pd.Series({"water": 1, "oil": 2}))
    with pytest.raises(ValueError, match="columns"):
        cf.pairwise_distances(frame, frame[["water", "oil"]])


def test_transposed_square_xarray():
    grid = xr.DataArray(np.arange(4.0).reshape(2, 2), dims=("y", "x"))
    with pytest.raises(ValueError, match="transpose"):
        cf.distance(grid, grid.T)


def test_square_stack_or_sigma_along_invalid_axis():
    stack = xr.DataArray(np.eye(3), dims=("member", "time"), coords={"time": [10, 20, 30]})
    for right in stack, stack.to_pandas():
        assert cf.distance(stack[0], right)[0] == 0
        with pytest.raises(ValueError, match="transpose"):
            cf.distance(stack[0], right.T)
    with pytest.raises(ValueError, match="transpose"):
        cf.GaussianLikelihood(stack, sigma=xr.DataArray([1, 2, 3], dims="member"))


def test_labels_that_differ_in_part():
    unnamed, named = pd.DataFrame(np.eye(3)), pd.DataFrame(np.eye(3), columns=list("abc"))
    assert (
        cf.distance(named, unnamed) == cf.distance(unnamed[0], unnamed[0].set_axis([1, 2, 3])) == 0
    )
    with pytest.raises(ValueError, match="another order"):
        cf.distance(unnamed, unnamed[[2, 0, 1]])
    with pytest.raises(ValueError, match="at index 0 there is z, expected a"):
        cf.distance(named.iloc[0], named.set_axis(list("zba"), axis=1))
    with pytest.raises(ValueError, match="columns of output_weights"):
        cf.Misfit(named, output_weights=pd.Series(1, list("abC")))
    with pytest.raises(ValueError, match="columns of other"):
        cf.rbf_kernel(named, named[list("bac")])


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.period_range("2020", periods=3, freq="M"),
        pd.Index(pd.date_range("2020", periods=3).date),
        pd.Index(["a", np.nan, "c"], dtype=object),
        pd.Index(["a", pd.NA, "c"], dtype="string"),
        pd.MultiIndex.from_product([["a"], [1, 2, 3]]),
        pd.CategoricalIndex(["a", "b", "c"]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_any_kind_of_index(index):
    series = pd.Series([1.0, 2, 3], index)
    assert cf.distance(series, series) == 0
    with pytest.raises(ValueError, match="another order"):
        cf.distance(series, series[::-1])


def test_few_models_are_bitwise_identical_in_any_layout(rng):
    x = rng.normal(size=(6, 1000))
    assert_array_equal(cf.pairwise_distances(np.asfortranarray(x)), cf.pairwise_distances(x))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_float32_rounding_is_accepted_in_either_dtype(dtype):
    nearly = np.array([[1, 0.5], [0.5 + 1e-7, 1]], "f4").astype(dtype)
    assert cf.GaussianLikelihood([1, 2], covariance=nearly).n_observations == 2
    assert cf.mds(nearly - np.eye(2, dtype=dtype), 1).coordinates[0] == pytest.approx(0.25)
    with pytest.raises(ValueError, match="symmetric"):
        cf.mds(np.array([[0, 0, 1000], [1.1, 0, 1000], [1000, 1000, 0]], dtype))


def test_invalid_argument_types():
    for n in 1.5, True:
        with pytest.raises(TypeError, match="n must be an integer"):
            cf.Misfit([0]).nearest([[1]], n)
    with pytest.raises(ValueError, match="threshold must be one number"):
        cf.Misfit([0]).nearest([[1]], threshold=[1, 2])
    with pytest.raises(TypeError, match="metric must be a name or a callable"):
        cf.Misfit([0], 2)
