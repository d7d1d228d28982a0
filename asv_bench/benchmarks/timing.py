"""Timing several ways to do the same work, fairly."""

import math
import time
import timeit

LIBRARY = "calib_fast"
PAUSE = 0.12  # seconds for the last side's idle threads to stop spinning
THREADLESS = 1e-5  # work as short as this wakes none


def measure_best_seconds(sides, rounds=3, turn=0.15):
    """The best time of each side, which take turns of about `turn` seconds."""
    best = dict.fromkeys(sides, math.inf)
    first = {name: timeit.timeit(work, number=1) for name, work in sides.items()}  # warms up
    for round_ in range(rounds):
        for name, work in sides.items():
            if name != LIBRARY and first[name] > 5 and round_ > 0:
                continue  # noise is small beside this
            time.sleep(PAUSE if max(best.values()) > THREADLESS else 0)
            deadline, calls = time.perf_counter() + turn, 1
            while True:
                seconds = timeit.timeit(work, number=calls)
                best[name] = min(best[name], seconds / calls)
                calls *= 4 if seconds < 1e-3 else 1
                if time.perf_counter() > deadline:
                    break
    return best


def measure_mean_seconds(sides, rounds=5, turn=0.2):
    """As `measure_best_seconds`, but the mean, since the best would hide a descheduled thread."""
    seconds, calls = dict.fromkeys(sides, 0.0), dict.fromkeys(sides, 0)
    for work in sides.values():
        work()
    for _ in range(rounds):
        for name, work in sides.items():
            time.sleep(PAUSE)
            deadline = time.perf_counter() + turn
            while time.perf_counter() < deadline:
                seconds[name] += timeit.timeit(work, number=1)
                calls[name] += 1
    return {name: seconds[name] / calls[name] for name in sides}


def compare_timings(sides, **options):
    """The time of calib_fast, the fastest peer's name, and its time."""
    seconds = measure_best_seconds(sides, **options)
    library_seconds = seconds.pop(LIBRARY)
    peer = min(seconds, key=seconds.get)
    return library_seconds, peer, seconds[peer]


def format_seconds(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"
