"""The disk cache, on a copy of the package that the tests may corrupt."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import calib_fast as cf

SCRIPT = """
import numpy as np
from numba.core import event
import calib_fast as cf

with event.install_recorder("numba:compile") as log:
    print(cf.distance(np.zeros(2), np.array([3.0, 4.0]), "l1"), bool(log.buffer))
"""
COMPILED, LOADED = "7.0 True", "7.0 False"
CALLEE = "metrics.py"  # not the file that defines the kernel
DOUBLING = b"state[0], abs(e))", b"state[0], abs(e) * 2)"


@pytest.fixture
def package(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(cf.__file__).parent, tmp_path / "calib_fast", ignore=ignore)


@pytest.fixture
def run_script(package, run_python):
    return lambda **environment: run_python(SCRIPT, NUMBA_CACHE_DIR="", **environment).strip()


def truncate_content(content):
    return content[:50]


def zero_block(content):
    """In the machine code, where the pickle still loads."""
    start = content.index(b"\x7fELF") + 1024 if b"\x7fELF" in content else 1024
    return content[:start] + bytes(4096) + content[start + 4096 :]


def test_concurrent_fill_corruption_and_upgrade(package, run_script):
    with ThreadPoolExecutor(3) as pool:
        assert {*pool.map(lambda _: run_script(), range(3))} <= {COMPILED, LOADED}
    assert run_script() == LOADED

    (file,) = package.rglob("*.nbc")
    for corrupt in truncate_content, zero_block:
        file.write_bytes(corrupt(file.read_bytes()))
        assert run_script() == COMPILED
    assert run_script() == LOADED

    (package / CALLEE).write_bytes((package / CALLEE).read_bytes().replace(*DOUBLING))
    assert run_script() == "14.0 True"


def test_no_writable_cache_directory(package, run_script, tmp_path):
    # Root ignores permissions, so create a file wherever a cache directory is expected.
    for directory in package, *filter(Path.is_dir, list(package.rglob("*"))):
        (directory / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    assert run_script(HOME=home, XDG_CACHE_HOME=home) == COMPILED
    assert not list(tmp_path.rglob("*.nbc"))


def test_cache_write_error_is_ignored(package, run_python):
    failing_writes = """
from pathlib import Path

def raise_os_error(*arguments):
    raise OSError(30, "Read-only file system")

Path.write_bytes = raise_os_error
"""
    assert run_python(failing_writes + SCRIPT, NUMBA_CACHE_DIR="").strip() == COMPILED
    assert not list(package.rglob("*.nbc"))


@pytest.mark.parametrize("setting", ["NUMBA_OPT=0", "NUMBA_DEBUGINFO=1", "NUMBA_SLP_VECTORIZE=1"])
def test_kernels_of_other_compiler_settings_are_not_reused(run_script, setting):
    name, value = setting.split("=")
    assert [run_script(**{name: value}), run_script(), run_script(NUMBA_NUM_THREADS=1)] == [
        COMPILED,
        COMPILED,
        LOADED,
    ]


def test_upgrade_under_running_process(package, run_script, run_python):
    upgrade = f"""
import calib_fast
from pathlib import Path

callee = Path({str(package / CALLEE)!r})
callee.write_bytes(callee.read_bytes().replace(*{DOUBLING!r}))
"""
    assert run_python(upgrade + SCRIPT, NUMBA_CACHE_DIR="").strip() == COMPILED
    assert run_script() == "14.0 True"


def test_upgrade_of_zipped_package(package, run_script, tmp_path):
    release = package.rename(Path(tempfile.mkdtemp(dir=tmp_path), package.name))
    options = {"PYTHONPATH": tmp_path / "site.zip", "XDG_CACHE_HOME": tmp_path / "cache"}
    shutil.make_archive(tmp_path / "site", "zip", release.parent)
    assert [run_script(**options), run_script(**options)] == [COMPILED, LOADED]
    (release / CALLEE).write_bytes((release / CALLEE).read_bytes().replace(*DOUBLING))
    shutil.make_archive(tmp_path / "site", "zip", release.parent)
    assert run_script(**options) == "14.0 True"
