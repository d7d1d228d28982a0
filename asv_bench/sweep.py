"""Look for slow corners: time work of random shapes beside its peers, and list it worst first.

NUMBA_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 sweeps one thread, and NUMBA_CPU_NAME=haswell
NUMBA_CPU_FEATURES= OPENBLAS_CORETYPE=Haswell sweeps AVX2.
"""

import argparse
from typing import NamedTuple

from benchmarks import drawn  # first, since the package sets up BLAS  # isort: skip

import numpy as np
from benchmarks.timing import compare_timings, format_seconds


class Outcome(NamedTuple):
    ratio: float
    label: str
    seconds: float
    peer: str

    def __str__(self):
        return f"{self.ratio:6.2f}x {self.peer:<13}{format_seconds(self.seconds):>9}  {self.label}"


def sweep_family(family, count, seed):
    outcomes, index = [], list(drawn.FAMILIES).index(family)
    for draw in range(count):
        label, sides = drawn.FAMILIES[family](np.random.default_rng([seed, index, draw]))
        seconds, peer, peer_seconds = compare_timings(sides, rounds=2, turn=0.02)
        outcomes.append(Outcome(peer_seconds / seconds, label, seconds, peer))
    return sorted(outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="by default, all")
    parser.add_argument("--count", type=int, default=30, help="draws from each family")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=8, help="how many of the worst to list")
    arguments = parser.parse_args()
    for family in drawn.FAMILIES:
        if family in arguments.families or not arguments.families:
            outcomes = sweep_family(family, arguments.count, arguments.seed)
            median = np.median([outcome.ratio for outcome in outcomes])
            print(
                f"{family}: median {median:.2f}x",
                *outcomes[: arguments.show],
                sep="\n",
                flush=True,
            )
