"""Parallel calls against their own serial time, on an idle machine and beside another process."""

import contextlib
import os
import subprocess
import sys
from functools import partial

from calib_fast._compiler.threads import run_serially

from . import ensembles, loops, scoring
from .timing import LIBRARY, measure_mean_seconds

WORK = {
    "emcee, 64 walkers": partial(loops.make_emcee_case, 64),
    "emcee, block model": partial(loops.make_emcee_case, 64, is_block=True),
    "differential evolution": partial(loops.make_evolution_case, 60),
    "2,000 prior draws, block model": partial(loops.make_prior_case, 2_000, is_block=True),
    "a stack, 256 x 1,800": partial(scoring.make_stack_case, 256, 1_800, "tuned NumPy"),
    "L1 pairs, 1,000 x 100": partial(ensembles.make_scipy_pairs_case, 1_000, 100, "cityblock"),
    "MDS, 1,000": partial(ensembles.make_mds_case, 1_000, "SciPy eigsh"),
    "feature space, 1,000": partial(ensembles.make_feature_space_case, 1_000),
}


@contextlib.contextmanager
def occupy_one_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
        try:
            yield
        finally:
            process.kill()


def measure_speedups(name):
    """Over one thread when idle, then when busy; and when busy, over any baseline."""
    sides = WORK[name]()
    timed = {"parallel": sides[LIBRARY], "serial": run_serially()(sides[LIBRARY])}
    idle = measure_mean_seconds(timed)
    with occupy_one_core():
        busy = measure_mean_seconds(timed | {k: sides[k] for k in sides.keys() & {"baseline"}})
    gains = [seconds["serial"] / seconds["parallel"] for seconds in (idle, busy)]
    return *gains, busy["baseline"] / busy["parallel"] if "baseline" in busy else None
