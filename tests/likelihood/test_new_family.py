"""A family that is defined outside the package, with a parameter of its own."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calib_fast._compiler.jit import inline
from calib_fast._compiler.vector import where
from calib_fast._kernels.formulas import Family, Parameter
from calib_fast.likelihood.base import Likelihood


class PowerLoss(Likelihood):
    _family = Family(
        inline(lambda e, y, power: where((e != 0.0) | (y > 0.0), -(abs(e) ** power), math.nan)),
        inline(lambda e, y, power: (-power * abs(e) ** power / e, 2.0**e)),
        draw=lambda generator, f, power: f,
        parameters=(Parameter("power", 0.1, 10, "from 0.1 to 10"),),
        has_scale=False,
    )


def test_vector_powers_and_default_normalizer():
    e = np.array([1.0, 2.0, -4.0])
    value, gradients = PowerLoss(e).compute_value_and_gradient(np.zeros(3), power=1.5)
    assert_allclose(value, -(abs(e) ** 1.5).sum(), rtol=1e-15)
    assert_allclose(gradients.predicted, 1.5 * np.sign(e) * abs(e) ** 0.5, rtol=1e-15)
    assert gradients.power == (2**e).sum()


def test_sample_does_not_overwrite_predicted():
    predicted = np.ones(2)
    assert_array_equal(PowerLoss([3, 4], power=2).sample(predicted), [2, 2])
    assert_array_equal(predicted, [1, 1])


def test_sigma_without_scale_raises_type_error():
    with pytest.raises(TypeError, match="no scale"):
        PowerLoss([1, 2], 2.0)
