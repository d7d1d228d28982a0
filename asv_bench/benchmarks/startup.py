"""What a new process waits for, with an empty cache and with a full one."""

import os
import subprocess
import sys
import tempfile

FIRST_USES = {
    "first likelihood": "cf.GaussianLikelihood(x[0], 1.0)(x[1])",
    "distances, MDS, feature space": "cf.feature_space(cf.mds(cf.pairwise_distances(x), 3))",
    "those, a stack, transform and selection": (
        "d = cf.pairwise_distances(x); s = cf.mds(d, 3); cf.feature_space(s); "
        "s.transform(cf.distance(x[0], x)); cf.select_models(d, 10)"
    ),
}
_TIMED = """
import time, numpy as np, calib_fast as cf
from numba.core import event
x = np.random.default_rng(0).normal(size=(1000, 200)).cumsum(axis=1)
with event.install_recorder("numba:compile") as log:
    started = time.perf_counter()
    {work}
    seconds = time.perf_counter() - started
functions = [e.data["dispatcher"] for _, e in log.buffer if e.is_start]
print(seconds, sum("nogil" in f.targetoptions for f in functions), len(functions))
"""


def _run_script(source, **environment):
    command = sys.executable, "-c", source
    return [
        float(x) for x in subprocess.check_output(command, env=os.environ | environment).split()
    ]


def measure_first_use(name):
    """Seconds, kernels compiled, and those with their helpers: in one process, then in a second."""
    with tempfile.TemporaryDirectory() as cache:
        source = _TIMED.format(work=FIRST_USES[name])
        return [_run_script(source, NUMBA_CACHE_DIR=cache) for _ in range(2)]


def measure_import_seconds():
    """Of numba and of calib_fast, which includes it."""
    source = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    rounds = [[_run_script(source.format(m))[0] for m in ("numba", "calib_fast")] for _ in range(9)]
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


class Startup:
    params, param_names = (list(FIRST_USES),), ("work",)

    def track_empty_cache(self, name):
        return measure_first_use(name)[0][0]

    track_empty_cache.unit = "seconds"
