"""Every public name has an example in its docstring, and all examples run."""

import doctest
import inspect

import numpy as np
import pytest

import calib_fast as cf
from calib_fast.likelihood.base import Likelihood

PUBLIC = {name: getattr(cf, name) for name in cf.__all__ if not inspect.ismodule(getattr(cf, name))}
PUBLIC |= {f"plot.{name}": getattr(cf.plot, name) for name in cf.plot.__all__}
PUBLIC |= {f"spatial.{name}": getattr(cf.spatial, name) for name in ("pdist", "cdist")}
PUBLIC["Likelihood"] = Likelihood


@pytest.mark.parametrize("name", PUBLIC)
def test_examples(name):
    # Classes claim the package as their module, so a search by module would skip their methods.
    tests = doctest.DocTestFinder().find(PUBLIC[name], name, False, {"np": np, "cf": cf})
    results = [doctest.DocTestRunner().run(test) for test in tests]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
