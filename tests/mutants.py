"""Break the library and see a test fail: ``python -m tests.mutants [kernels | checks]``.

Each kernel gets a fault from the list below, and each `raise` and `require` is taken out in turn.
"""

import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
# fmt: off
KERNEL_FAULTS = [
    ("scoring/reduce", "while index < size:", "while index < size - 1:", "misfit"),
    ("scoring/reduce", "other += m", "other += WIDTH", "misfit"),
    ("scoring/residuals", "source.log_jacobian + log_jacobian", "log_jacobian", "contract -k ar1"),
    ("scoring/stacks", "(task * row_count,", "(task * row_count + 1,", "contract -k large"),
    ("scoring/distance", "UNDERFLOW_THRESHOLD < value <", "value <", "contract -k underflow"),
    ("scoring/likelihood", "value if value == value else -math.inf", "value", "contract -k failed"),
    ("scoring/moments", "gradient * (1 / m)", "gradient", "contract -k kge"),
    ("scoring/gradients", "position * m", "position", "contract -k student"),
    ("scoring/calls", " and shape[0] == len(data.observed)", "", "inputs -k shapes"),
    ("scoring/binding", "size if layout.member_count > 1 else 0", "0", "noise_models"),
    ("scoring/custom", "count - k, WIDTH)", "count - k - 1, WIDTH)", "noise_models -k custom"),
    ("scoring/jitted", "if not is_model_shape(data, predicted.shape):", "if False:", "jitted"),
    ("scoring/one_off", "j * count + i", "i * count + j", "contract -k every_path"),
    ("batches", "<= item(bounds, len(theta) + k)", "<= math.inf", "batches -k scipy"),
    ("transposition", "row_start + row_step, 0", "row_start + 1, 0", "batches -k memory_order"),
    ("../_compiler/pool", "_wait_for_helper(helper)\n", "pass\n", "threads -k every_task"),
    ("../covariance/ar1_kernels", "value**lag", "value", "contract -k ar1"),
    ("../covariance/banded", "while k < i - 1:", "while k < i - 2:", "gaussian -k wide_banded"),
    ("../covariance/dense", "in range(stop):", "in range(stop - 1):", "contract -k dense"),
    ("pairs/pack", "if r < count:", "if r < count - 1:", "pairwise -k tiles"),
    ("pairs/pack", "size < _TINY, size, 0.0", "size < _TINY, 0.0, 0.0", "pairwise -k tiny"),
    ("pairs/bits", "stop - k, WIDTH)", "stop - k - 1, WIDTH)", "pairwise -k facies"),
    ("pairs/microkernel", "if start else state", "if False else state", "pairwise -k tiles"),
    ("pairs/macrokernel", "target.mirror[j + r] + i", "target.mirror[j] + i", "pairwise -k tiles"),
    ("pairs/target", "target.mirror[j] + i", "target.mirror[i] + j", "pairwise -k reference"),
    ("spaces/product", "i + r + 1)", "i + r + 2)", "embedding -k full_eigh"),
    ("spaces/scan", "minimum(upper, lower) < 0.0", "minimum(upper, lower) < -9.0", "embedding"),
    ("spaces/projection", "out[i, axis] +=", "out[i, axis] =", "embedding -k transform"),
    ("spaces/rbf", "count = len(values) - index", "count = len(values) - index - 1", "embedding"),
    ("spaces/medoids", "idle[task] = cost, 0", "idle[task] = cost, 1", "selection -k no_swap"),
    ("spaces/entries", "source.origins.shape[1] + i", "source.axes.shape[1] + i", "embedding"),
    ("elementary", "_LOG2_LOW = -4.2", "_LOG2_LOW = -4.3", "elementary"),
]
# fmt: on


def pytest_runtest_call(item):
    """As a plugin, note which lines each test makes an exception pass through."""

    def note(code, offset, error):
        if "/calib_fast/" in code.co_filename:
            line = next(line for start, stop, line in code.co_lines() if start <= offset < stop)
            with open(os.environ["RAISES"], "a") as log:
                print(json.dumps([code.co_filename, line, item.nodeid]), file=log)

    if sys.monitoring.get_tool(4) is None:
        sys.monitoring.use_tool_id(4, "mutants")
    sys.monitoring.register_callback(4, sys.monitoring.events.RAISE, note)
    sys.monitoring.set_events(4, sys.monitoring.events.RAISE)


def find_checks(path):
    for node in ast.walk(ast.parse(path.read_text())):
        text = ast.unparse(node) if isinstance(node, ast.Raise | ast.Expr) else ""
        if text.startswith(("raise ", "require(")) and "NotImplemented" not in text:
            yield range(node.lineno, node.end_lineno + 1), node.col_offset


def remove_checks(log):
    """A mutant for each check outside the kernels, with the tests that set it off."""
    raised = [json.loads(line) for line in log.read_text().splitlines()]
    for path in sorted(ROOT.glob("calib_fast/**/*.py")):
        for span, indent in () if "_kernels" in path.parts else find_checks(path):
            lines = path.read_text().splitlines(keepends=True)
            lines[span.start - 1 : span.stop - 1] = [" " * indent + "pass\n"]
            tests = {test for file, line, test in raised if file == str(path) and line in span}
            yield f"{path.name}:{span.start}", path, "".join(lines), sorted(tests)[:12]


def break_kernels():
    for name, old, new, tests in KERNEL_FAULTS:
        path = (ROOT / f"calib_fast/_kernels/{name}.py").resolve()
        source = path.read_text()
        assert old in source, name
        file, *options = tests.split()
        yield (
            f"{name}: {new}",
            path,
            source.replace(old, new, 1),
            [next(ROOT.glob(f"tests/**/test_{file}.py")).relative_to(ROOT), *options],
        )


def does_survive(mutant):
    _, path, source, tests = mutant
    with tempfile.TemporaryDirectory() as copy:
        for directory in "calib_fast", "tests":
            shutil.copytree(ROOT / directory, f"{copy}/{directory}")  # with its cache
        shutil.copy(ROOT / "pyproject.toml", copy)
        Path(copy, path.relative_to(ROOT)).write_text(source)
        command = sys.executable, "-m", "pytest", "-xq", *tests
        # Any status but "a test failed", or a crash, would mean that the tests did not run.
        return not tests or subprocess.run(
            command, cwd=copy, capture_output=True
        ).returncode not in (1, -6, -11)


if __name__ == "__main__":
    mutants = list(break_kernels()) if "checks" not in sys.argv else []
    if "kernels" not in sys.argv:
        if not (log := Path(os.environ.setdefault("RAISES", tempfile.mkdtemp() + "/log"))).exists():
            subprocess.run(
                [sys.executable, "-m", "pytest", "-qn2", "-p", "tests.mutants"], cwd=ROOT
            )
        mutants += remove_checks(log)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        survivors = [
            m[0] for m, alive in zip(mutants, pool.map(does_survive, mutants), strict=True) if alive
        ]
    print(f"{len(survivors)} of {len(mutants)} survived", *survivors, sep="\n")
    sys.exit(bool(survivors))
