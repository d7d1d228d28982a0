"""A mask is never dropped, whatever container or file it comes in."""

import collections
import contextlib

import astropy.nddata
import astropy.table
import astropy.units
import dask.array as da
import netCDF4
import numba
import numpy as np
import pint
import polars as pl
import pytest
import xarray as xr
import zarr
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform

import calib_fast as cf

FILL = -99
OBSERVED = [1.0, 2.0, 4.0]
IN_MEMORY = {
    "numpy": lambda array: array,
    "deque": lambda array: collections.deque(array),
    "list of lists": lambda array: [list(row) if row.ndim else row for row in array],
    "astropy": lambda array: Masked(array.data, mask=array.mask),
    "astropy quantity": lambda array: Masked(array.data * astropy.units.m, mask=array.mask),
    "astropy column": astropy.table.MaskedColumn,
    "astropy nddata": lambda array: astropy.nddata.NDDataArray(array.data, mask=array.mask),
    "packed xarray": lambda array: xr.DataArray(
        (2 * array - 2).filled(FILL),
        attrs={"_FillValue": str(FILL), "scale_factor": 0.5, "add_offset": 1},
    ),
    "pint": lambda array: pint.Quantity(array, "m"),
    "polars": lambda array: (
        pl.Series(array.tolist()) if array.ndim == 1 else pl.DataFrame(array.tolist(), orient="row")
    ),
    "dask": lambda array: da.from_array(array, asarray=False),
    "list of dask": lambda array: list(da.from_array(array, asarray=False)),
    "undecoded xarray": lambda array: xr.DataArray(array.data, attrs={"missing_value": FILL}),
    "undecoded xarray on dask": lambda array: xr.DataArray(
        array.data, attrs={"_FillValue": FILL}
    ).chunk(),
}
IN_FILES = [
    "netCDF4",
    "packed netCDF4",
    "lazy xarray",
    "undecoded lazy xarray",
    "zarr 2",
    "zarr 3",
    "hdf5",
]


@pytest.fixture(params=[*IN_MEMORY, *IN_FILES])
def make_masked(request, tmp_path):
    """Turns integers into a container that is masked where they are FILL."""
    kind, path = request.param, tmp_path / "values"

    def make_container(values):
        array = np.ma.masked_equal(np.array(values, "i2"), FILL)
        if kind in IN_MEMORY:
            return IN_MEMORY[kind](array)
        if kind == "hdf5":
            file = files.enter_context(request.getfixturevalue("h5py").File(path, "w"))
            file.create_dataset("head", data=array.data).attrs["_FillValue"] = FILL
            return file["head"]
        if kind.startswith("zarr"):
            encoding = {"head": {"_FillValue": float(FILL)}}
            dataset = xr.DataArray(array.astype(float), name="head")
            dataset.to_zarr(path, encoding=encoding, consolidated=False, zarr_format=int(kind[-1]))
            return zarr.open_group(path)["head"]
        with netCDF4.Dataset(path, "w") as file:
            axes = [file.createDimension(f"axis{k}", n) for k, n in enumerate(array.shape)]
            variable = file.createVariable("head", "i2", axes, fill_value=FILL)
            if kind == "packed netCDF4":
                variable.scale_factor = 0.5
            variable[:] = array
        if "xarray" in kind:
            return files.enter_context(xr.open_dataarray(path, decode_cf="undecoded" not in kind))
        return files.enter_context(netCDF4.Dataset(path))["head"]

    with contextlib.ExitStack() as files:
        yield make_container


def test_masked_observation_is_missing(make_masked):
    misfit = cf.Misfit(make_masked([1, FILL, 3]), "l1")
    assert misfit(OBSERVED) == 1
    assert misfit.observed_mask.tolist() == [True, False, True]


def test_masked_prediction_or_sigma_is_failed_run(make_masked):
    masked = make_masked([1, FILL, 3])
    assert cf.distance(OBSERVED, masked) == np.inf
    assert cf.GaussianLikelihood(OBSERVED)(OBSERVED, sigma=masked) == -np.inf


def test_masked_member_is_failed_run(make_masked):
    misfit, ensemble = cf.Misfit(OBSERVED, "l1"), make_masked([[1, 2, 3], [1, FILL, 3]])
    assert_array_equal(misfit(ensemble), [1, np.inf])
    assert_array_equal(misfit.residuals(ensemble), [[0, 0, 1], [np.nan] * 3])
    with pytest.raises(ValueError, match=r"failed runs.*rows \[1\]"):
        np.asarray(cf.pairwise_distances(ensemble))


def test_cell_masked_in_every_member_is_inactive(make_masked):
    ensemble = make_masked([[1, FILL, 3], [4, FILL, 7], [1, FILL, 4]])
    expected = pdist([[1, 3], [4, 7], [1, 4]])
    assert_allclose(cf.pairwise_distances(ensemble, condensed=True), expected)
    assert_allclose(pdist(cf.landmark_mds(ensemble)), expected)


def test_masked_parameter_of_compiled_density_is_nan():
    loglike = cf.CustomLikelihood([1.0], numba.njit(lambda y, f, table: -table[0]))
    assert loglike([1.0], np.array([2.0])) == -2
    assert loglike([1.0], np.ma.array([2.0], mask=True)) == -np.inf


def test_polars_date_column_raises_type_error():
    frame = pl.DataFrame({"day": np.array([1, 2], "M8[ms]"), "flow": [1.0, 2.0]})
    with pytest.raises(TypeError, match="observed must hold real numbers, got column 'day'"):
        cf.Misfit(frame)


@pytest.mark.usefixtures("h5py")  # scikit-bio imports it
def test_scikit_bio_distance_matrix_keeps_its_names(rng):
    import pandas as pd
    import skbio

    distances = squareform(pdist(rng.normal(size=(4, 3))))
    matrix = skbio.DistanceMatrix(distances, list("abcd"))
    assert_array_equal(cf.mds(matrix), cf.mds(distances))
    with pytest.raises(ValueError, match="another order"):
        cf.mds(matrix).transform(pd.Series(distances[0], list("bacd")))


def test_null_in_boolean_column_is_mask():
    assert cf.Misfit(pl.Series([True, None])).observed_mask.tolist() == [True, False]


def test_netcdf_offset_is_added_in_double_precision(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        variable = file.createVariable("head", "f4", [file.createDimension("x", 2)] * 2)
        variable.add_offset = np.float64(1e9)
        variable[:] = 1e9 + np.array([[0, 1], [3, 5]])
        assert_array_equal(cf.distance([1e9, 1e9 + 1], variable), [0, 5])
