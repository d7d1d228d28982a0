import gc
import importlib
import os
import subprocess
import sys
import textwrap
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

_SEEDED = {"derandomize": True, "deadline": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, **_SEEDED)
settings.register_profile("long", max_examples=2000, **_SEEDED)  # --hypothesis-profile=long
settings.load_profile("quick")
os.environ["MPLBACKEND"] = "agg"
gc.set_threshold(500_000)  # the compiler keeps millions of objects, which a collection would scan


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def rng(request):
    """A generator with a fixed seed of the test's own."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("CALIB_FAST_DATA"):
        pytest.skip("CALIB_FAST_DATA does not name the directory of public data")
    return Path(os.environ["CALIB_FAST_DATA"])


@pytest.fixture(scope="session")
def h5py():
    if sys.version_info >= (3, 15):
        return pytest.importorskip("h5py", reason="h5py has no build for Python 3.15")
    return importlib.import_module("h5py")


@pytest.fixture
def run_python(tmp_path):
    """Run a script in a new interpreter, and return its standard output."""
    write_lock = threading.Lock()

    def run_script(source, **environment):
        script, text = tmp_path / "script.py", textwrap.dedent(source)
        with write_lock:  # several threads may run the same script
            if not script.exists() or script.read_text(encoding="utf-8") != text:
                script.write_text(text, encoding="utf-8")
        done = subprocess.run(
            [sys.executable, str(script)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run_script
