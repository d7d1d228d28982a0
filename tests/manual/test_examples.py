import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(run_python):
    def run(name):
        source = (EXAMPLES / f"{name}.py").read_text(encoding="utf-8")
        return run_python(source, MPLBACKEND="agg", PYTHONWARNINGS="error")

    return run


def test_flowrate(run_example):
    printed = run_example("flowrate")
    heads = [float(head) for head in re.findall(r"Hl = ([\d.]+)", printed)]
    assert heads == pytest.approx([750] * 4, abs=3)
    assert "consistent" in printed


@pytest.mark.parametrize(("name", "n_parameters"), [("unknown_noise", 4), ("metropolis", 3)])
def test_samplers_recover_true_parameters(run_example, name, n_parameters):
    estimates = re.findall(r"= (\S+) \+/- (\S+), truly (\S+)", run_example(name))
    assert len(estimates) == n_parameters
    for mean, spread, truth in (map(float, row) for row in estimates):
        assert abs(mean - truth) < 3 * spread < truth / 2


def test_channels(run_example, tmp_path):
    errors = {
        name: float(x) for name, x in re.findall(r"  (.+?) +(\S+) %", run_example("channels"))
    }
    assert len(errors) == 5
    assert errors["distances"] < 0.85 * min(errors["at random"], errors["cell by cell"])
    assert {path.name for path in tmp_path.glob("*.png")} == {"channels.png", "forecast.png"}
