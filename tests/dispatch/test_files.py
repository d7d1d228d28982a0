"""Ensembles that are read from files, block by block."""

import contextlib
import tracemalloc

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import calib_fast as cf
from calib_fast._dispatch.pairs import compute, partitions, result
from calib_fast._validation import models
from tests import reference


@pytest.fixture(params=["memmap", "hdf5", "hdf5 in chunks", "zarr"])
def store_array(request, tmp_path):
    with contextlib.ExitStack() as files:
        if request.param.startswith("hdf5"):
            file = files.enter_context(request.getfixturevalue("h5py").File(tmp_path / "a.h5", "w"))

        def write_array(array):
            chunks = tuple(length // 3 + 1 for length in array.shape)
            if request.param == "memmap":
                np.save(tmp_path / "a.npy", array)
                return np.load(tmp_path / "a.npy", mmap_mode="r")
            if request.param == "zarr":
                return zarr.array(array, chunks=chunks, store=str(tmp_path / "a.zarr"))
            return file.create_dataset(
                "a", data=array, chunks=chunks if "chunks" in request.param else None
            )

        yield write_array


@pytest.fixture
def small_buffers(monkeypatch):
    for module, name, value in (
        (models, "_READ_VALUES", 300),
        (models, "_MAX_READ_VALUES", 3000),
        (partitions, "BUFFER_VALUES", 2000),
        (partitions, "_CACHED_VALUES", 1),
        (partitions, "_MIN_PARTITION_SIZE", 16),
        (compute, "BUFFER_VALUES", 2000),
    ):
        monkeypatch.setattr(module, name, value)


@pytest.mark.usefixtures("small_buffers")
@pytest.mark.parametrize(
    ("metric", "dtype"),
    [*zip(reference.METRICS, ["f4", "u1", ">f8", "i2", "f8", "f4"], strict=True)],
)
def test_files_match_arrays(rng, store_array, tmp_path, metric, dtype):
    observed, array = rng.uniform(1, 9, (70, 2)), rng.uniform(1, 99, (61, 70, 2)).astype(dtype)
    observed[5, 1], stored = np.nan, store_array(array)
    misfit = cf.Misfit(observed, metric, **reference.draw_metric_arguments(rng, metric, (70, 2)))
    assert_array_equal(misfit(stored), misfit(array))
    assert_array_equal(misfit.per_output(stored), misfit.per_output(array))
    assert_array_equal(misfit.nearest(stored, 3), misfit.nearest(array, 3))
    loglike, sigma = cf.StudentTLikelihood(observed, dof=3), rng.uniform(1, 2, (61, 1, 1))
    assert_array_equal(loglike(stored, sigma=sigma), loglike(array, sigma=sigma))
    expected, out = misfit.pairwise(array), np.memmap(tmp_path / "d", float, "w+", shape=(61, 61))
    assert misfit.pairwise(stored, out=out) is out
    assert_allclose(out, expected, rtol=1e-12)
    assert_allclose(misfit.pairwise(array[:2], stored), expected[:2], rtol=1e-12, atol=1e-12)


@pytest.mark.usefixtures("small_buffers")
@pytest.mark.parametrize("top", [2, 9])
def test_grids_in_files(rng, store_array, top):
    grids = rng.integers(top, size=(50, 4, 9, 11), dtype="u1")
    stored = store_array(grids)
    assert_array_equal(cf.pairwise_distances(stored), cf.pairwise_distances(grids))
    assert_allclose(*(cf.landmark_mds(x, n_landmarks=20) for x in (stored, grids)), atol=1e-9)


class CountingDataset:
    """A chunked dataset that counts every value of every chunk that a read touches."""

    def __init__(self, array, chunks):
        self.array, self.chunks, self.shape, self.dtype = array, chunks, array.shape, array.dtype
        self.decoded = 0

    def __getitem__(self, key):
        spans = [range(n)[k] for n, k in zip(self.shape, (*key, slice(None)), strict=False)]
        touched = [
            (s[-1] // c - s[0] // c + 1) * c for s, c in zip(spans, self.chunks, strict=True)
        ]
        self.decoded += np.prod(touched)
        return self.array[key].copy()


@pytest.mark.parametrize("chunks", [(1, 50_000), (10, 20_000), (100, 1000)])
def test_each_value_is_read_once_in_little_memory(rng, chunks):
    stored = CountingDataset(np.broadcast_to(rng.random(1_000_000, "f4"), (100, 1_000_000)), chunks)
    cf.pairwise_distances(stored.array[:, :999].copy())  # compile first
    tracemalloc.start()
    assert not cf.pairwise_distances(stored).any()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stored.decoded == stored.array.size
    assert peak < stored.array.nbytes / 4


def test_out_overlapping_input_file_raises(tmp_path):
    whole = np.memmap(tmp_path / "a", float, "w+", shape=(2, 20, 20))
    whole[:] = np.arange(20)[:, None]
    ensemble = np.memmap(tmp_path / "a", float, "r", shape=(20, 20))
    with pytest.raises(ValueError, match="out overlaps ensemble"):
        cf.pairwise_distances(ensemble, out=whole[0])
    assert cf.pairwise_distances(ensemble, metric="l1", out=whole[1])[0, 1] == 20


@pytest.mark.usefixtures("small_buffers")
@pytest.mark.parametrize("mode", ["c", "r+"])
def test_memory_map_edits_are_preserved(tmp_path, mode):
    np.zeros((99, 999)).tofile(tmp_path / "a")
    edited = np.memmap(tmp_path / "a", float, mode, shape=(99, 999))
    edited[:, 0] = 1
    assert (cf.distance(np.zeros(999), edited) == 1).all()
    assert edited.sum() == 99


def test_offsets_past_two_to_31(tmp_path, monkeypatch):
    """Only the last block is computed, so the file of 20 GB stays sparse."""
    size, last = 70_000, slice(69_900, 70_000)

    def iterate_last_block(self, block_size):
        yield self.make_block(last.start, last.start, block_size)

    monkeypatch.setattr(result.Result, "iterate_blocks", iterate_last_block)
    out = np.memmap(tmp_path / "d", float, "w+", shape=size * (size - 1) // 2)
    ensemble = np.arange(size)[:, None] ** 2.0
    cf.pairwise_distances(ensemble, condensed=True, out=out)
    assert_array_equal(out[-4951:], [0, *cf.pairwise_distances(ensemble[last], condensed=True)])
    (tmp_path / "d").unlink()


@pytest.mark.usefixtures("small_buffers")
def test_stack_in_tall_chunks_is_decoded_once(rng):
    stored = CountingDataset(rng.random((60, 2000), "f4"), (30, 50))
    loglike, sigma = cf.GaussianLikelihood(np.zeros(2000)), rng.random((60, 1))
    assert_array_equal(loglike(stored, sigma=sigma), loglike(stored.array, sigma=sigma))
    assert stored.decoded == stored.array.size


def test_duplicates_beside_tiny_value_cost_only_few_more_reads(rng):
    stored = CountingDataset(np.tile(rng.random((100, 5000)), (2, 1)), (200, 100))
    stored.array[3, 3] = 1e-300
    assert np.sum(cf.pairwise_distances(stored, condensed=True) == 0) == 99
    assert stored.decoded <= 5 * stored.array.size


def test_hdf5_datasets_are_read_on_calling_thread(h5py, run_python):
    """h5py holds its lock while it walks a file."""
    run_python("""
    import faulthandler
    import h5py, numpy as np
    import calib_fast as cf

    def check_dataset(name, dataset):
        assert (cf.distance(np.zeros(4), dataset, "l1") == 4).all()
        assert not cf.pairwise_distances(dataset).any()

    with h5py.File("runs.h5", "w") as file:
        file["prior"] = np.ones((200, 4))
        check_dataset("prior", file["prior"])
        faulthandler.dump_traceback_later(30, exit=True)
        file.visititems(check_dataset)
    """)


def test_lazy_dataarray_and_rectilinear_zarr_report_their_chunks(tmp_path):
    values = np.arange(24.0).reshape(6, 4)
    dataset = xr.DataArray(values, dims=("member", "cell"), name="head")
    dataset.to_zarr(tmp_path, encoding={"head": {"chunks": (3, 2)}}, consolidated=False)
    lazy = xr.open_zarr(tmp_path, chunks=None, consolidated=False)["head"]
    with zarr.config.set({"array.rectilinear_chunks": True}):
        rectilinear = zarr.create_array({}, shape=(6, 4), chunks=[[1, 2, 3], [4]], dtype="f8")
        rectilinear[:] = values
        for stored, chunks in (lazy, (3, 2)), (lazy.T, (2, 3)), (rectilinear, (3, 4)):
            assert models.validate_sliceable(stored, "ensemble").chunk_shape == chunks
        for stored in lazy, rectilinear:
            assert_array_equal(cf.pairwise_distances(stored), cf.pairwise_distances(values))


def test_out_may_not_be_memory_of_dataarray():
    values = np.eye(50)
    with pytest.raises(ValueError, match="overlaps"):
        cf.pairwise_distances(xr.DataArray(values), out=values)
