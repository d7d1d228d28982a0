import os

# These pin OpenBLAS to an older CPU's kernel, which slows the peers unless Numba is pinned too.
if "NUMBA_CPU_NAME" not in os.environ:
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
