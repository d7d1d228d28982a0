"""The same source, compiled for other CPUs."""

import platform
from pathlib import Path

import pytest

SMOKE = (Path(__file__).parents[1] / "smoke.py").read_text(encoding="utf-8")

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")
def test_avx2(run_python):
    lanes = "from calib_fast._compiler.cpu import LANES; assert LANES == 4"
    run_python(SMOKE + lanes, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="on ARM, every test is this one")
def test_neon_shapes_are_right_and_compile_for_aarch64(run_python, tmp_path):
    """Our generator sees NEON's registers; x86 runs its code, and LLVM compiles it for ARM too."""
    retarget = """
import gc, re, numba
from llvmlite import binding
from calib_fast._compiler.cpu import LANES, REGISTERS

assert (LANES, REGISTERS) == (2, 32)
binding.initialize_all_targets(), binding.initialize_all_asmprinters()
arm = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine(features="+neon")
dispatchers = [d for d in gc.get_objects() if type(d) is numba.core.registry.CPUDispatcher]
fused = []
for kernel in dispatchers:
    for ir in kernel.inspect_llvm().values() if kernel.targetoptions.get("nogil") else ():
        ir = ir.replace("llvm.x86.atomic", "atomic")  # x86's back end put it in reference counting
        module = binding.parse_assembly(re.sub(r'(?m)^target .*|"target-[a-z]+"="[^"]*"', "", ir))
        module.triple, module.data_layout = arm.triple, str(arm.target_data)
        assembly = arm.emit_assembly(module)
        if "fmuladd.v" in ir:
            fused.append(re.search(r"fmla\\s+v\\d+\\.2d", assembly))
assert fused and all(fused)
"""
    options = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "+neon"}
    run_python(SMOKE + retarget, NUMBA_CACHE_DIR=tmp_path, **options)


def test_without_jit(run_python):
    run_python(SMOKE, NUMBA_DISABLE_JIT=1, PYTHONWARNINGS="error")


def test_contract_and_problem_without_jit(run_python):
    script = f"""
    import sys, pytest
    tests = ["test_contract.py", "problem/test_batches.py::test_totals_match_scipy"]
    paths = [{str(ROOT / "tests")!r} + "/" + test for test in tests]
    selection = "reference or finite or totals"
    sys.exit(pytest.main(["-q", "-pno:cacheprovider", "-k", selection, *paths]))
    """
    run_python(script, NUMBA_DISABLE_JIT=1, PYTHONPATH=ROOT)
