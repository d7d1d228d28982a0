"""Time and peak memory of each stage, at a usual size and at ten times it."""

import contextlib
import ctypes
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import h5py
import numpy as np
import zarr

import calib_fast as cf

from .ensembles import draw_walks


def measure_time_and_memory(work):
    """The better of two runs, and how far they raised the resident memory beyond their result."""

    def read_megabytes(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 977

    ctypes.CDLL(None).malloc_trim(0)  # or the work could hide in memory that was freed earlier
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds = read_megabytes("VmRSS"), []
    for _ in range(2):
        started = time.perf_counter()
        size = getattr(work(), "nbytes", 0)
        seconds.append(time.perf_counter() - started)
    return min(seconds), max(read_megabytes("VmHWM") - before - size / 1e6, 0)


def draw_grids(n_cells):
    return np.random.default_rng(0).random((200, n_cells), np.float32)


@contextlib.contextmanager
def store_array(kind, array):
    """In a temporary file, and so in the page cache. Each call opens it anew."""
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/ensemble"
        if kind == "memory map":
            array.tofile(path)
            yield lambda: np.memmap(path, array.dtype, "r", shape=array.shape)
        elif kind == "HDF5":
            with h5py.File(path, "w") as file:
                file["x"] = array
                yield lambda: file["x"]
        elif kind == "in memory":
            yield lambda: array
        else:
            zarr.create_array(path, data=array, chunks=(len(array), 20_000), compressors=None)
            yield lambda: (zarr.open_array if kind == "Zarr" else da.from_zarr)(path)


def make_file_setup(kind, call):
    @contextlib.contextmanager
    def prepare(n_cells):
        with store_array(kind, array := draw_grids(n_cells)) as open_array:
            function = cf.Misfit(array[0]) if call == "stack" else cf.pairwise_distances
            yield lambda: np.asarray(function(open_array()))

    return prepare


def make_memory_setup(make, function):
    @contextlib.contextmanager
    def prepare(count):
        argument = make(count)
        yield lambda: function(argument)

    return prepare


def draw_models(count):
    return draw_walks(count, 100)


def draw_distances(count):
    return cf.pairwise_distances(draw_models(count), metric="l1")


def draw_points(count):
    return cf.landmark_mds(draw_walks(count, 10), 3)


def run_pipeline(ensemble):
    return cf.select_models(cf.feature_space(cf.landmark_mds(ensemble, 3)), 10)


class Stage(NamedTuple):
    prepare: Callable
    usual: int
    arithmetic: int
    """How many times as much there is at ten times the size."""

    def measure(self, factor):
        with self.prepare(self.usual * factor) as work:
            if factor == 1:
                work()  # compiles
            return measure_time_and_memory(work)


STAGES = {
    "pairs, L x 100": Stage(make_memory_setup(draw_models, cf.pairwise_distances), 3_000, 100),
    "`mds`, L": Stage(make_memory_setup(draw_distances, lambda d: cf.mds(d, 3)), 3_000, 100),
    "`feature_space`, L": Stage(make_memory_setup(draw_points, cf.feature_space), 2_000, 100),
    "`select_models`, L": Stage(
        make_memory_setup(draw_distances, lambda d: cf.select_models(d, 10)), 2_000, 100
    ),
    "`landmark_mds`, L x 100": Stage(
        make_memory_setup(draw_models, lambda x: cf.landmark_mds(x, 3)), 100_000, 10
    ),
    "landmarks to selection, L x 100": Stage(
        make_memory_setup(draw_models, run_pipeline), 100_000, 10
    ),
    **{
        f"{call}, 200 x n float32, {kind}": Stage(make_file_setup(kind, call), 500_000, 10)
        for call, kinds in {
            "pairs": ("in memory", "memory map", "HDF5", "Zarr", "Dask on Zarr"),
            "stack": ("in memory", "memory map", "HDF5"),
        }.items()
        for kind in kinds
    },
}


class Growth:
    params, param_names = (list(STAGES), [1, 10]), ("stage", "times the usual size")

    def track_seconds(self, name, factor):
        return STAGES[name].measure(factor)[0]

    def track_peak_memory(self, name, factor):
        return STAGES[name].measure(factor)[1]

    track_seconds.unit, track_peak_memory.unit = "seconds", "MB beyond input and result"
