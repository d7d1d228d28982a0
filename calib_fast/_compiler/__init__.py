"""The only code that imports Numba or llvmlite: what the kernels are written in."""
