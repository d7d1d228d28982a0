"""Labels and units on every argument: equal where both sides have them, or an error."""

import pickle

import astropy.units as u
import numpy as np
import pandas as pd
import pint
import polars as pl
import pytest
import xarray as xr
from scipy.spatial.distance import pdist, squareform

import calib_fast as cf

VALUES = np.array([1.0, 4.0, 9.0, 5.0])
DAYS = pd.date_range("2020-03-27", periods=4)
WELLS = list("abcd")


def make_series(index):
    return pd.Series(VALUES, index)


def make_cftime_index(start, calendar, periods=4):
    return xr.date_range(start, periods=periods, calendar=calendar, use_cftime=True)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (DAYS, DAYS + pd.Timedelta("1D")),
        (DAYS, DAYS + pd.Timedelta("12h")),
        (DAYS, (DAYS + pd.Timedelta("1D")).strftime("%Y-%m-%d")),
        (DAYS, make_cftime_index("2020-03-28", "noleap")),
        (make_cftime_index("2020-02-28", "360_day"), make_cftime_index("2020-03-01", "360_day")),
        (DAYS.tz_localize("UTC"), DAYS.tz_localize("Europe/Paris")),
        (DAYS - DAYS[0], DAYS - DAYS[1]),
        (WELLS, list("bcde")),
        (["1.1", "1.10", "2", "3"], ["1.10", "1.1", "2", "3"]),
        (10**13 + np.arange(4), 1e13 + np.arange(4)[::-1]),
        (DAYS, (DAYS + pd.Timedelta("1D")).strftime("%Y/%m/%d")),
        (list("1234"), list("123x")),
        (["1_2", "b", "c", "d"], ["12", "b", "c", "d"]),
        ([1, 2, 3, 4], [2, 3, 4, 5]),
        ([1, 2, 3, 4], list("2345")),
        ([1, 2, 3, 4], pd.Index([2, 3, 4, 5], "Int64")),
        ([0.0, 1.0, 2.0, 3.0], [1.0, 2.0, 3.0, 4.0]),
        (20200100.0 + np.arange(0, 8, 2), 20200100.0 + np.array([1, 2, 4, 6])),
        (range(4), [1, 0, 2, 3]),
        (pd.MultiIndex.from_product([["a"], DAYS]), pd.MultiIndex.from_product([["b"], DAYS])),
    ],
)
def test_different_labels_of_one_kind_raise_value_error(expected, actual):
    for pair in (expected, actual), (actual, expected):
        with pytest.raises(
            ValueError, match=r"at index \d there is .*, expected .*reindex.*to_numpy"
        ):
            cf.distance(*map(make_series, pair))


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (DAYS.as_unit("s"), DAYS.as_unit("ns")),
        (DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
        (DAYS, DAYS.strftime("%Y-%m-%d")),
        (DAYS, DAYS.to_period("D")),
        (DAYS, make_cftime_index("2020-03-27", "noleap")),
        (DAYS, [5, 6, 7, 8]),
        (WELLS, [well.encode() for well in WELLS]),
        (WELLS, range(4)),
        (WELLS, list("0123")),
        (range(4), [5, 2, 1, 9]),
        ([1, 2, 3, 4], [1.0, 2.0, 3.0, 4.0]),
        ([741.5, 741.6, 741.7, 741.8], [741.5000000001, 741.6, 741.7, 741.8]),
        (0.1 * np.arange(1, 5), [0.1, 0.2, 0.3, 0.4]),
        ([3.1, 3.2, 3.3, 3.4], np.float32([3.1, 3.2, 3.3, 3.4])),
        ([3.1, 3.2, 3.3, 3.4], np.float32([3.1, 3.2, 3.3, 3.4]).astype(float)),
    ],
)
def test_equal_default_or_unrelated_labels_match(expected, actual):
    assert cf.distance(make_series(expected), make_series(actual)) == 0
    assert cf.distance(make_series(actual), make_series(expected)) == 0


FRAME = pd.DataFrame(np.outer([1.0, 2.0, 4.0], VALUES), list("xyz"), WELLS)
SWAPPED = FRAME[list("bacd")]
DISTANCES = pd.DataFrame(squareform(pdist(VALUES[:, None])), WELLS, WELLS)
COVARIANCE = pd.DataFrame(np.eye(4) + 1, WELLS, WELLS)
REVERSED = make_series(WELLS)[::-1]
MISMATCHES = {
    "two ensembles": lambda: cf.Misfit(VALUES).pairwise(FRAME, SWAPPED),
    "two ensembles with a reference": lambda: cf.pairwise_distances(
        FRAME, SWAPPED, metric="RelativeLS", reference=VALUES
    ),
    "list of members": lambda: cf.Misfit(VALUES)([FRAME.iloc[0], SWAPPED.iloc[1]]),
    "polars": lambda: cf.distance(pl.DataFrame(FRAME.to_dict("list")), SWAPPED),
    "polars defaults": lambda: cf.distance(t := pl.DataFrame(np.eye(2)), t[t.columns[::-1]]),
    "sigma and prediction": lambda: cf.GaussianLikelihood(VALUES, REVERSED)(FRAME),
    "call-time sigma": lambda: cf.GaussianLikelihood(VALUES)(FRAME, sigma=REVERSED),
    "sigma of each member": lambda: cf.GaussianLikelihood(VALUES)(FRAME, sigma=FRAME[["a"]][::-1]),
    "parameter of each member": lambda: cf.CustomLikelihood(VALUES, max)(FRAME, FRAME[["a"]][::-1]),
    "weights": lambda: cf.pairwise_distances(FRAME, metric="WeightedLS", weights=REVERSED),
    "covariance": lambda: cf.GaussianLikelihood(VALUES, covariance=COVARIANCE)(SWAPPED),
    "covariance's own axes": lambda: cf.GaussianLikelihood(VALUES, covariance=COVARIANCE[::-1]),
    "AR1 sigma": lambda: cf.GaussianLikelihood(FRAME.iloc[0], covariance=cf.AR1(REVERSED, 0.5)),
    "noise": lambda: cf.prior_coverage(cf.Misfit(VALUES), FRAME, noise=REVERSED),
    "noise likelihood": lambda: cf.prior_coverage(
        cf.Misfit(VALUES), FRAME, noise=cf.GaussianLikelihood(REVERSED, 1)
    ),
    "distance matrix": lambda: cf.mds(DISTANCES.set_axis(list("abce"), axis=1)),
    "among": lambda: cf.select_models(cf.mds(DISTANCES), 1, among=REVERSED > 2),
    "responses": lambda: cf.select_models(DISTANCES, 2).quantiles(REVERSED, 0.5),
    "chosen responses": lambda: cf.select_models(DISTANCES, 4).quantiles(REVERSED, 0.5),
    "responses after a feature space": lambda: cf.select_models(
        pickle.loads(pickle.dumps(cf.feature_space(cf.mds(DISTANCES)))), 2
    ).quantiles(REVERSED, 0.5),
    "responses after landmarks": lambda: cf.select_models(cf.landmark_mds(FRAME), 2).quantiles(
        FRAME[::-1], 0.5
    ),
    "color": lambda: cf.plot.embedding(cf.mds(DISTANCES), color=REVERSED),
}


@pytest.mark.parametrize("case", MISMATCHES)
def test_labels_are_checked_between_any_two_arguments(case):
    with pytest.raises(ValueError, match=r"at index \d there is"):
        MISMATCHES[case]()


def test_labels_that_need_not_match():
    renamed = FRAME.set_axis(list("uvw"))
    assert not cf.pairwise_distances(FRAME, renamed).diagonal().any()
    assert cf.landmark_mds(FRAME).transform(renamed).shape == (3, 2)
    table = pd.DataFrame({"flow": VALUES, "sd": 1.0})
    assert cf.log_likelihood(table[["flow"]], VALUES, table[["sd"]]) == cf.log_likelihood(
        VALUES, VALUES, 1
    )
    chosen = cf.select_models(DISTANCES, 2)
    for index in range(2), chosen.indices, DISTANCES.index[chosen.indices]:
        assert chosen.quantiles(pd.Series([7.0, 7.0], index), 0.5) == 7


def test_swapped_dimensions_with_equal_coordinates_raise_value_error():
    grid = xr.DataArray([[1.0, 2.0], [3.0, 4.0]], [("x", [5, 6]), ("y", [5, 6])])
    with pytest.raises(ValueError, match="transpose"):
        cf.distance(grid, grid.T)


def test_index_that_is_not_pandas():
    coordinates = {"east": ("station", VALUES), "north": ("station", -VALUES)}
    stations = xr.DataArray(VALUES, coordinates, "station")
    stations = stations.set_xindex(("east", "north"), xr.indexes.NDPointIndex)
    assert cf.distance(stations, stations + 1, "l1") == 4
    reordered = xr.DataArray(VALUES, coordinates, "station")[::-1]
    with pytest.raises(ValueError, match="another order"):
        cf.distance(stations, reordered.set_xindex(("east", "north"), xr.indexes.NDPointIndex))


@pytest.fixture(params=["astropy", "pint"])
def make_quantity(request):
    return u.Quantity if request.param == "astropy" else pint.Quantity


UNIT_CASES = {
    "predicted": (lambda y, q: cf.distance(y, q), 1),
    "member of a list": (lambda y, q: cf.distance(VALUES, [y, q]), 1),
    "other": (lambda y, q: cf.pairwise_distances(y[None], q[None]), 1),
    "sigma": (lambda y, q: cf.log_likelihood(y, VALUES, q), 1),
    "sigma and prediction": (lambda y, q: cf.log_likelihood(VALUES, y, q[0]), 1),
    "call-time sigma": (lambda y, q: cf.GaussianLikelihood(VALUES)(y, sigma=q[0]), 1),
    "AR1 sigma": (lambda y, q: cf.log_likelihood(y, VALUES, covariance=cf.AR1(q[0], 0.5)), 1),
    "covariance": (lambda y, q: cf.log_likelihood(y, VALUES, covariance=q * np.eye(4)), 2),
    "weights": (lambda y, q: cf.distance(y, VALUES, "WeightedLS", weights=q), -2),
    "threshold": (lambda y, q: cf.Misfit(y).nearest([VALUES], threshold=q[0]), 1),
    "noise": (lambda y, q: cf.prior_coverage(cf.Misfit(y), np.eye(4), noise=q).p_value, 1),
    "noise likelihood": (
        lambda y, q: (
            cf.prior_coverage(cf.Misfit(y), np.eye(4), noise=cf.GaussianLikelihood(VALUES, q)).score
        ),
        1,
    ),
    "covariance and prediction": (
        lambda y, q: cf.log_likelihood(VALUES, y, covariance=q * np.eye(4)),
        2,
    ),
    "unpickled": (lambda y, q: pickle.loads(pickle.dumps(cf.Misfit(y)))(q), 1),
}


@pytest.mark.parametrize("case", UNIT_CASES)
def test_different_units_raise_value_error(make_quantity, case):
    call, power = UNIT_CASES[case]
    observed = make_quantity(VALUES, "km")
    assert np.array_equal(call(observed, observed**power), call(VALUES, VALUES**power))
    with pytest.raises(ValueError, match="has the unit"):
        call(observed, make_quantity(VALUES, "m") ** power)


def test_units_compare_by_meaning():
    assert cf.distance(VALUES * u.N, pint.Quantity(VALUES, "kg m / s**2")) == 0
    assert cf.distance(VALUES * u.m, VALUES, "WeightedLS", weights=VALUES * u.m**3) == 0
    celsius = pint.Quantity(VALUES, "degC")
    assert np.isfinite(cf.log_likelihood(celsius, celsius, pint.Quantity(1.0, "K")))
    assert np.isfinite(cf.log_likelihood(VALUES * u.ABmag, VALUES * u.ABmag, 1 * u.mag))
    for observed, predicted in (
        (celsius, pint.Quantity(VALUES, "K")),
        (VALUES * u.ABmag, VALUES * u.STmag),
        (xr.DataArray(pint.Quantity(VALUES, "m")), xr.DataArray(pint.Quantity(VALUES, "km"))),
    ):
        with pytest.raises(ValueError, match="has the unit"):
            cf.distance(observed, predicted)
    with pytest.raises(ValueError, match="sigma has the unit '%', expected no unit"):
        cf.LogNormalLikelihood(VALUES * u.m, 5 * u.percent)


@pytest.mark.parametrize(
    "index",
    [
        *(
            pd.date_range("2020-01-01", periods=90, freq=f)
            for f in ("h", "W", "ME", "BME", "YS", "B")
        ),
        pd.date_range("2020-01-01", periods=90, tz="Europe/Paris"),
        pd.date_range("2020-01-01", periods=90, freq="B", tz="Asia/Tokyo"),
        pd.date_range("2020-01-01", periods=90)[::-1],
        pd.period_range("2020", periods=90, freq="Q"),
        make_cftime_index("2020-01-01", "noleap", 90),
    ],
)
def test_ar1_accepts_even_dates_and_rejects_absent_row(index):
    observed = pd.Series(np.zeros(90), index)
    assert cf.GaussianLikelihood(observed, covariance=cf.AR1(1, 0.5)).n_observations == 90
    for uneven in observed.drop(index[40]), observed.iloc[[1, 0, *range(2, 90)]]:
        with pytest.raises(ValueError, match=r"evenly spaced.*reindex"):
            cf.GaussianLikelihood(uneven, covariance=cf.AR1(1, 0.5))


def test_ar1_rejects_single_row():
    with pytest.raises(ValueError, match=r"only one row.*ravel"):
        cf.GaussianLikelihood(VALUES[None], covariance=cf.AR1(1, 0.5))


@pytest.mark.parametrize(
    "dates",
    [
        ["2020-01", "2020-02", "2020-07", "2020-08"],
        ["2020-01-01", "2020-01-11", "2020-01-25", "2020-02-04"],
    ],
)
def test_ar1_rejects_uneven_dates_given_as_text(dates):
    with pytest.raises(ValueError, match="evenly spaced"):
        cf.GaussianLikelihood(make_series(dates), covariance=cf.AR1(1, 0.5))
