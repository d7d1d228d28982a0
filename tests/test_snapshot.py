import json

import numpy as np
import pytest

from tests import snapshot


@pytest.mark.parametrize("shape", snapshot.SHAPES, ids=str)
@pytest.mark.parametrize("has_missing", [False, True])
def test_outputs_match_stored_snapshot(shape, has_missing):
    stored, suffix = json.loads(snapshot.PATH.read_text()), f"{shape} {has_missing}"
    actual = snapshot.compute_snapshot(suffix)
    assert list(actual) == [name for name in stored if name.endswith(suffix)]
    for name, values in actual.items():
        errors = np.abs(np.subtract(values, stored[name]))
        assert (errors <= 1e-12 * np.array(stored[name])[:, :1]).all(), (name, errors)
