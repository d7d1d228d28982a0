"""Measure everything, and write docs/performance.md, its chart and the README's headline rows.

It takes about twenty minutes on two cores, and needs Linux, 12 GB of memory and 4 GB of disk.
"""

import platform
import re
import time
from importlib.metadata import version
from pathlib import Path
from string import Template

from benchmarks import approximation, busy, drawn, growth, limits, serial, startup  # isort: skip

import numba
import numpy as np
import ratios
from benchmarks.cases import CASES
from benchmarks.timing import format_seconds
from matplotlib.figure import Figure
from sweep import sweep_family

from calib_fast._compiler.cpu import LANES
from calib_fast.plot._style import BLUE, VERMILION

HERE, ROOT = Path(__file__).parent, Path(__file__).parents[1]
HEADLINES = [
    "emcee, 64",
    "emcee, block model, 64",
    "differential evolution, block model, 60",
    "prior draws, 20,000",
    "prior draws, block model, 20,000",
    "prior draws, block model (JAX), 20,000",
    "one likelihood, 100",
    "AR(1), value and all gradients, 1,000",
    "dense covariance, 1,700",
    "a stack, 100,000 x 200",
    "L1 pairs, 2,000 x 1,000",
    "Euclidean pairs, 2,000 x 1,000",
    "0/1 facies pairs, 1,000 x 78,000",
    "MDS (approximate peer), 4,000",
    "feature space, 4,000",
    "k-medoids, k = 10, 4,000",
]
SWEEP_SEED, DRAWS = 2027, 20


def format_table(header, rows):
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def describe_machine():
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    packages = "numba", "numpy", "scipy", "scikit-learn", "scikit-bio", "kmedoids"
    return (
        f"{cpu.get('model name')} (family {cpu.get('cpu family')}), {numba.get_num_threads()} "
        f"cores, {64 * LANES}-bit vectors; Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}; {time.strftime('%Y-%m-%d')}"
    )


def draw_chart(measured):
    """For each kind of work, a dot for each size."""
    works = list(dict.fromkeys(case.work for case in CASES))
    ax = Figure(figsize=(7.5, 0.22 * len(works) + 0.9), layout="constrained").add_subplot()
    for case in CASES:
        ratio = measured[str(case)][0]
        ax.plot(
            ratio,
            works.index(case.work),
            "o" if ratio >= 1 else "X",
            color=BLUE if ratio >= 1 else VERMILION,
        )
    ax.axvline(1, color="black", lw=0.8)
    ax.set(
        xscale="log", xlabel="times as fast as the peer; a mark for each size, a cross for a loss"
    )
    ax.set_yticks(range(len(works)), works, fontsize="small")
    ax.set_ylim(len(works) - 0.3, -0.7)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.grid(color="0.9")
    ax.figure.savefig(ROOT / "docs/images/speed.png", dpi=110)


def report_hardware_limits():
    rows = []
    for limit in limits.LIMITS:
        rate, bare = limit.measure()
        rows.append(
            [
                limit.kernel,
                *(f"{x:.0f} {limit.unit}" for x in (rate, bare)),
                f"{100 * rate / bare:.0f} %",
            ]
        )
    return format_table(["kernel", "its rate", "a bare loop's", "share"], rows)


def report_busy_machine():
    rows = [
        [name, *(f"{x:.2f}x" if x else "" for x in busy.measure_speedups(name))]
        for name in busy.WORK
    ]
    header = "work", "over one thread, idle", "over one thread, busy", "over the baseline, busy"
    return format_table(header, rows)


def report_sweep():
    rows = []
    for family in drawn.FAMILIES:
        outcomes = sweep_family(family, DRAWS, SWEEP_SEED)
        worst, losses = outcomes[0], [o.seconds for o in outcomes if o.ratio < 1]
        worst_time = format_seconds(worst.seconds)
        rows.append(
            [
                family.replace("_", " "),
                f"{np.median([o.ratio for o in outcomes]):.1f}x",
                f"{len(losses)}, the longest {format_seconds(max(losses))}" if losses else "0",
                f"{worst.ratio:.2f}x {worst.peer}, in {worst_time}: {worst.label}",
            ]
        )
    return format_table(["family", "median", f"losses in {DRAWS}", "worst"], rows)


def report_startup():
    rows = [
        [
            name,
            f"{cold[0]:.1f} s",
            f"{cold[1]:.0f} ({cold[2]:.0f})",
            f"{warm[0]:.1f} s",
            f"{warm[2]:.0f}",
        ]
        for name in startup.FIRST_USES
        for cold, warm in [startup.measure_first_use(name)]
    ]
    return format_table(
        [
            "first use",
            "empty cache",
            "kernels (with their helpers)",
            "second process",
            "compiled then",
        ],
        rows,
    )


def report_projection():
    fractions = {name: serial.measure_serial_fraction(name) for name in serial.WORK}
    rows = [
        [name, f"{100 * s:.1f} %", f"{1 / (s + (1 - s) / (8 if '8 threads' in name else 64)):.0f}x"]
        for name, s in fractions.items()
    ]
    return format_table(["work", "serial share", "projected gain on 64 cores"], rows)


def report_growth():
    rows = [
        [
            name,
            f"{stage.usual:,}",
            *(f"{format_seconds(s)}, {mb:.0f} MB" for s, mb in (usual, large)),
            f"{large[0] / usual[0]:.0f}x",
            f"{stage.arithmetic}x",
        ]
        for name, stage in growth.STAGES.items()
        for usual, large in [(stage.measure(1), stage.measure(10))]
    ]
    return format_table(
        [
            "stage",
            "usual size",
            "at that size",
            "at ten times it",
            "time grows",
            "arithmetic grows",
        ],
        rows,
    )


def report_approximations():
    errors, excess = approximation.measure_errors()
    rows = [[name, *(f"{x:.1f} %" for x in pair)] for name, pair in errors.items()]
    selection = f"Ten medoids from a sample of 2,000 cost {excess:.1f} % more than those from all."
    return f"{format_table(['approximation', 'coordinates', 'eigenvalues'], rows)}\n\n{selection}"


def main():
    measured = {str(case): ratios.measure_case(case) for case in CASES}
    draw_chart(measured)
    numba_alone, with_library = startup.measure_import_seconds()
    sections = {
        "machine": describe_machine(),
        "hardware": report_hardware_limits(),
        "busy": report_busy_machine(),
        "swept": report_sweep(),
        "start_up": report_startup(),
        "projection": report_projection(),
        "growing": report_growth(),
        "approximations": report_approximations(),
    }
    sections["ratios"] = "\n".join([ratios.HEADER, *(row for _, row in measured.values())])
    sections["importing"] = f"{with_library / numba_alone:.2f}"
    page = Template((HERE / "performance.md.in").read_text()).substitute(sections)
    (ROOT / "docs/performance.md").write_text(page)

    cells = [measured[name][1].strip("| ").split(" | ") for name in HEADLINES]
    headline = format_table(
        ["work", "size", "time", "peer", "speed-up"], [[*c[:4], c[5]] for c in cells]
    )
    readme = (ROOT / "README.md").read_text()
    (ROOT / "README.md").write_text(
        re.sub(r"(?m)^\| work \| size .*\n(\|.*\n)*", headline + "\n", readme)
    )


if __name__ == "__main__":
    main()
