"""What this machine can do at most, measured with kernels that do nothing else."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numba
import numpy as np

import calib_fast as cf
from calib_fast._compiler.cpu import LANES, LINE
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import load, prefetch
from calib_fast._compiler.tasks import Tasks
from calib_fast._compiler.vector import fma, lane_indices, reduce_sum, splat
from calib_fast._kernels.spaces.entries import load_squared_distance
from calib_fast._kernels.spaces.product import multiply_off_diagonal
from calib_fast._validation.distances import Distances

from . import ensembles, scoring
from .timing import LIBRARY, compare_timings

CHAINS = 8 * LANES  # enough independent registers to hide the latency of two pipes
HALF, QUARTER = CHAINS // 2, CHAINS // 4  # with these, 14 of the 16 registers that AVX2 has


@Tasks
@inline
def _run_arithmetic(task, steps, factor, out):
    products, sums, more_sums = lane_indices(CHAINS), lane_indices(HALF), lane_indices(QUARTER)
    for _ in range(steps):
        products, sums, more_sums = fma(products, factor, factor), sums + factor, more_sums - factor
    out[task] = reduce_sum(products) + reduce_sum(sums) + reduce_sum(more_sums)


def make_arithmetic_loop(operations, tasks=64):
    """That many operations in registers, on every core: multiply-adds and additions."""
    steps, out = int(operations / tasks / (CHAINS + HALF + QUARTER)), np.empty(tasks)
    return {"registers": lambda: _run_arithmetic(tasks, 1e7, steps, 0.5, out, is_measured=True)}


@Tasks
@inline
def _read_values(task, values, ahead, out):
    sums, length = splat(0.0, CHAINS), len(values) // len(out)
    for index in range(task * length, (task + 1) * length - CHAINS + 1, CHAINS):
        for line in range(0, CHAINS if ahead else 0, LINE):
            prefetch(values, index + line + ahead)
        sums = sums + load(values, index, CHAINS, CHAINS)
    out[task] = reduce_sum(sums)


def make_read_loop(size, threads=None):
    """One read of `size` bytes, from whichever level of memory holds them."""
    values, out = np.ones(int(size) // 8), np.empty(threads or numba.get_num_threads())
    read = partial(_read_values, len(out), 1e7, values, is_measured=True)
    return {f"ahead {k}": partial(read, k, out) for k in (0, 1024)}


def make_mds_pass_case(count):
    source = Distances.validate(cf.pairwise_distances(ensembles.draw_walks(count, 9))).source(1.0)
    return {
        LIBRARY: partial(multiply_off_diagonal, load_squared_distance, source, np.ones((4, count)))
    }


class Limit(NamedTuple):
    """A kernel, the least work that it must do, and a bare loop that does only that."""

    kernel: str
    make_case: Callable
    amount: float
    unit: str
    bare: Callable

    def measure(self):
        """The kernel's rate and the bare loop's, in billions per second."""
        seconds, _, bare = compare_timings(
            {LIBRARY: self.make_case()[LIBRARY]} | self.bare(self.amount), rounds=5
        )
        return self.amount / seconds / 1e9, self.amount / bare / 1e9


TERMS, ONE_CORE = 2000 * 1999 / 2 * 1000, partial(make_read_loop, threads=1)
LIMITS = [
    Limit(
        "Euclidean pairs, 2,000 x 1,000",
        partial(ensembles.make_euclidean_pairs_case, 2000, 1000),
        2 * TERMS,
        "Gop/s",
        make_arithmetic_loop,
    ),
    Limit(
        "L1 pairs, 2,000 x 1,000",
        partial(ensembles.make_scipy_pairs_case, 2000, 1000, "cityblock"),
        3 * TERMS,
        "Gop/s",
        make_arithmetic_loop,
    ),
    Limit(
        "a stack, 100,000 x 200",
        partial(scoring.make_stack_case, 100_000, 200, "cdist"),
        160e6,
        "GB/s",
        make_read_loop,
    ),
    Limit(
        "a stack, 200 x 100,000",
        partial(scoring.make_stack_case, 200, 100_000, "cdist"),
        160e6,
        "GB/s",
        make_read_loop,
    ),
    Limit(
        "one likelihood, 1,000,000, on one core",
        partial(scoring.make_one_likelihood_case, 10**6),
        24e6,
        "GB/s",
        ONE_CORE,
    ),
    Limit(
        "dense covariance, 1,700",
        partial(scoring.make_dense_covariance_case, 1700),
        4 * 1700**2,
        "GB/s",
        make_read_loop,
    ),
    Limit(
        "one pass of MDS, 9,000",
        partial(make_mds_pass_case, 9000),
        4 * 9000**2,
        "GB/s",
        make_read_loop,
    ),
]
