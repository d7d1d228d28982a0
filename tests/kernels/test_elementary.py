"""The vector exp and log, against the C library's in extended precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from calib_fast._compiler.jit import kernel
from calib_fast._compiler.memory import load, store
from calib_fast._kernels.elementary import exp_minus, log, log1p


@pytest.fixture(scope="module")
def evaluate():
    @kernel
    def all_four(x, out):
        for i in range(0, len(x), 8):
            values, count = load(x, i, len(x) - i, 8), len(x) - i
            store(out[0], i, count, log(values))
            store(out[1], i, count, log1p(values))
            store(out[2], i, count, exp_minus(0.0 - values, 0.0))
            store(out[3], i, count, exp_minus(0.0 - values, 1.0))

    def run(x):
        out = np.empty((4, len(x)))
        all_four(np.array(x, float), out)
        return out

    return run


def test_error_is_few_ulp(rng, evaluate):
    x = np.concatenate(
        [
            10 ** rng.uniform(-323, 308, 5000),
            rng.uniform(0, 3, 5000),
            rng.uniform(0, 700, 5000),
            [1, 1.79e308],
        ]
    )
    exact = x.astype(np.longdouble)
    for got, expected in zip(
        evaluate(x), [np.log(exact), np.log1p(exact), np.exp(-exact), np.expm1(-exact)], strict=True
    ):
        assert_allclose(got, expected.astype(float), rtol=9e-16, atol=1e-307)


def test_log_outside_domain_is_nan(evaluate):
    assert np.isnan(evaluate([0.0, -0.0, -1.0, np.inf, -np.inf, np.nan])[0]).all()
    assert evaluate([np.inf])[2:, 0].tolist() == [0, -1]
