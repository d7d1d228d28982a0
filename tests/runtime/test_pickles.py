import copy
import io
import json
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import calib_fast as cf
from calib_fast._runtime.serialization import FORMAT
from tests import pickled
from tests.compiler.test_jitted import OBJECTS


@pytest.mark.parametrize(
    "path", sorted(pickled.DIRECTORY.glob("*.pickle")), ids=lambda path: path.stem
)
def test_stored_pickles_open_whole(path):
    stored = pickle.loads(path.read_bytes())
    expected = json.loads(path.with_suffix(".json").read_text())
    for objects in stored, pickle.loads(pickle.dumps(stored)):
        actual = pickled.list_answers(objects)
        for name, values in expected.items():
            assert_allclose(actual[name], values, rtol=1e-12, atol=1e-12, err_msg=name)
        assert all(map(repr, objects.values()))
    with pytest.raises(ValueError, match="columns"):
        stored["labelled"](pd.DataFrame(pickled.PREDICTED[:6], columns=["gas", "oil"]))


def test_format_1_opens_before_package_is_imported(run_python):
    path = pickled.DIRECTORY / "format_1.pickle"
    run_python(f"import pickle, pathlib; pickle.loads(pathlib.Path({str(path)!r}).read_bytes())")


def test_there_is_stored_pickle_for_each_format():
    names = {path.name for path in pickled.DIRECTORY.glob("*.pickle")}
    assert names == {f"format_{number}.pickle" for number in range(1, FORMAT + 1)}


def test_pickles_name_only_public_classes_and_numpy():
    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.startswith("numpy") or (module == "calib_fast" and name in cf.__all__)
            return super().find_class(module, name)

    objects = pickled.build_scores() | pickled.build_results()
    assert Strict(io.BytesIO(pickle.dumps(objects))).load().keys() == objects.keys()


@pytest.mark.parametrize("kind", OBJECTS)
def test_round_trip_after_use(kind):
    prepared, predicted = OBJECTS[kind], np.full((37, 2), 1.5)
    expected = prepared(predicted)
    assert (
        pickle.loads(pickle.dumps(prepared))(predicted)
        == expected
        == copy.deepcopy(prepared)(predicted)
    )


def test_pickles_are_small():
    y = np.ones((200, 5))
    for loglike, doubles in (
        (cf.GaussianLikelihood(y, 2), 1000),
        (cf.GaussianLikelihood(y, covariance=np.eye(200) + 1), 2000 + 20_100),
    ):
        loglike(y)
        assert len(pickle.dumps(loglike)) < 8 * doubles + 700


def test_later_format_raises():
    with pytest.raises(ValueError, match="upgrade calib_fast"):
        cf.Misfit.__new__(cf.Misfit).__setstate__({"format": 99})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("pool", [*multiprocessing.get_all_start_methods(), "threads", "joblib"])
def test_pools(rng, pool):
    loglike, batches = cf.GaussianLikelihood(np.zeros(200), 2), rng.normal(size=(4, 2000, 200))
    expected = [loglike(batch).tolist() for batch in batches]
    if pool == "joblib":
        results = joblib.Parallel(2)(joblib.delayed(loglike)(batch) for batch in batches)
        joblib.externals.loky.get_reusable_executor().shutdown()
    elif pool == "threads":
        with ThreadPoolExecutor(2) as executor:
            results = list(executor.map(loglike, batches))
    else:
        with multiprocessing.get_context(pool).Pool(2) as workers:
            results = workers.map_async(loglike, batches).get(120)
    assert [result.tolist() for result in results] == expected


class Tempered(cf.GaussianLikelihood):
    def __init__(self, observed, power):
        super().__init__(observed, 1.0)
        self._power = power

    def __call__(self, predicted):
        return self._power * super().__call__(predicted)


def test_subclass_keeps_its_attributes_and_its_call():
    tempered, predicted = Tempered([0.0], 0.5), np.ones(1)
    expected = tempered(predicted)
    assert pickle.loads(pickle.dumps(tempered))(predicted) == expected
    with pytest.raises(TypeError, match="Tempered has a __call__ of its own"):
        numba.njit(lambda loglike: loglike(predicted))(tempered)
