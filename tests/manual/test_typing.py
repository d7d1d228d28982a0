"""What a user's type checker sees."""

from pathlib import Path

import mypy.api

import calib_fast as cf

PROGRAM = """
from typing import assert_type
import numpy as np
import calib_fast as cf

y = np.zeros((3,))
assert_type(cf.Misfit(y)(y), float)
assert_type(cf.GaussianLikelihood(y)([1.0, 2.0, 3.0], sigma=2.0), float)
assert_type(cf.CustomLikelihood(y, max)(y), float)
assert_type(cf.distance(y, y, "l1"), float)
assert_type(cf.log_likelihood(y, y, 1.0), float)
cf.Misfit(y)(np.zeros((2, 3))).argmin()
cf.Misfit(y)(cf.pairwise_distances(y)).argmin()
assert_type(cf.select_models(cf.feature_space(cf.mds(y)), 2).cost, float)
"""


def test_one_prediction_is_float(tmp_path, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(Path(cf.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    report, _, status = mypy.api.run(["--strict", "--follow-imports=silent", "-c", PROGRAM])
    assert status == 0, report
