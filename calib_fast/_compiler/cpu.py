"""The vector registers of the CPU that Numba compiles for."""

from numba.core import codegen, config


def _detect_vector_registers() -> tuple[int, int]:
    features = config.CPU_FEATURES
    if features is None:
        features = codegen.get_host_cpu_features()
    enabled = set(features.split(","))
    if "+avx512f" in enabled:
        return 8, 32
    if "+neon" in enabled or config.CPU_NAME in {"apple-m1", "neoverse-n1"}:
        return 2, 32
    # AVX2. LLVM splits or joins vectors to fit, so a wrong guess costs only speed.
    return 4, 16


LANES, REGISTERS = _detect_vector_registers()
"""Doubles in one vector register, and how many such registers there are."""

MR = max(LANES, 4)
"""Rows that a kernel holds in registers at once, and the edge of a square that it transposes."""
SQUARE = MR * MR

WIDTH = 4 * LANES
"""Lanes processed side by side: four registers hide the latency of an addition."""

LINE = 8
"""Doubles in a cache line."""
