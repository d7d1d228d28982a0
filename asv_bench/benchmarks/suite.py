"""The benchmarks as asv runs them."""

from . import busy
from .cases import CASES
from .timing import LIBRARY, compare_timings


class Headline:
    params = ([str(case) for case in CASES],)
    param_names = ("case",)

    def setup(self, name):
        self.sides = next(case for case in CASES if str(case) == name).sides()
        self.sides[LIBRARY]()

    def time_calib_fast(self, name):
        self.sides[LIBRARY]()

    def track_speedup(self, name):
        seconds, _, peer_seconds = compare_timings(self.sides)
        return peer_seconds / seconds

    track_speedup.unit = "times the fastest peer"


class BusyMachine:
    params = (list(busy.WORK),)
    param_names = ("work",)

    def track_speedup(self, name):
        return busy.measure_speedups(name)[1]

    track_speedup.unit = "times its own speed on one thread"
