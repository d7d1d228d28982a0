"""The fraction of a call that is spent outside parallel tasks."""

import time
from functools import partial
from unittest import mock

from calib_fast._compiler.tasks import Tasks
from calib_fast._compiler.threads import run_serially

from . import decisions, ensembles, scoring
from .timing import LIBRARY

WORK = {
    "a stack, 100,000 x 200": partial(scoring.make_stack_case, 100_000, 200, "cdist"),
    "L1 pairs, 4,000 x 1,000": partial(ensembles.make_scipy_pairs_case, 4000, 1000, "cityblock"),
    "0/1 facies pairs, 1,000 x 78,000": partial(ensembles.make_facies_pairs_case, 1000, 78_000),
    "MDS, 10,000": partial(ensembles.make_mds_case, 10_000, "ClassicalMDS"),
    "feature space, 10,000": partial(ensembles.make_feature_space_case, 10_000),
    "k-medoids, 4,000 (at most 8 threads)": partial(decisions.make_k_medoids_case, 4000),
}


def measure_serial_fraction(name):
    """From a profile on one thread."""
    work, run_tasks, inside = WORK[name]()[LIBRARY], Tasks.__call__, []

    def run_timed(*arguments, **options):
        started = time.perf_counter()
        run_tasks(*arguments, **options)
        inside.append(time.perf_counter() - started)

    work()
    with run_serially(), mock.patch.object(Tasks, "__call__", run_timed):
        started = time.perf_counter()
        work()
        return 1 - sum(inside) / (time.perf_counter() - started)
