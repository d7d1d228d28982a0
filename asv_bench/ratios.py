"""Print the table of speed-ups: ``python ratios.py [word]`` keeps the rows that hold the word."""

import sys

from benchmarks.cases import CASES
from benchmarks.timing import compare_timings, format_seconds

HEADER = """\
| work | size | calib_fast | fastest peer | its time | speed-up | goal |
|---|---|---|---|---|---|---|"""


def measure_case(case):
    """The speed-up, and its row of the table."""
    seconds, peer, peer_seconds = compare_timings(case.sides())
    ratio = peer_seconds / seconds
    goal = f"{case.target:.3g}x" + ("" if ratio >= case.target else " **missed**")
    shown = f"{ratio:.0f}x" if ratio >= 20 else f"{ratio:.2f}x" if ratio < 2 else f"{ratio:.1f}x"
    cells = (
        case.work,
        case.size,
        format_seconds(seconds),
        peer,
        format_seconds(peer_seconds),
        shown,
        goal,
    )
    return ratio, f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(HEADER)
    for case in CASES:
        if any(word in str(case) for word in sys.argv[1:] or [""]):
            print(measure_case(case)[1], flush=True)
