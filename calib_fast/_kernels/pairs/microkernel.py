"""The microkernel: MR x NR accumulators that stay in registers while the features stream past."""

import functools
from collections.abc import Callable

from calib_fast._compiler.cpu import MR
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, item, load, store
from calib_fast._compiler.tuples import make_state_operations
from calib_fast._compiler.vector import splat
from calib_fast._kernels.formulas import Reduction, Transform
from calib_fast._kernels.pairs.pack import NR
from calib_fast._types import Floats

BLOCK = MR * NR
_PARTIAL_SUM = 512
"""Features in a partial sum, which keeps the rounding of a long row small."""


@functools.cache
def make_microkernel(reduction: Reduction, transform: Transform) -> Callable[..., None]:
    """It reduces `depth` features between MR rows at a[i] and the micropanel at b[j]."""
    accumulate, compare = reduction.accumulate, transform.apply
    merge = make_state_operations(reduction.accumulators).merge

    @inline
    def run_microkernel(a: Floats, i: int, b: Floats, j: int, depth: int, block: Floats) -> None:
        sums = allocate_local(BLOCK)
        for start in range(0, depth, _PARTIAL_SUM):
            for at in range(0, BLOCK, MR):
                store(sums, at, MR, splat(0.0, MR))
            for k in range(start * NR, min(start + _PARTIAL_SUM, depth) * NR, NR):
                for at in range(0, BLOCK, MR):  # unrolled, a register for each
                    f, y = splat(item(a, i + k + at // NR), MR), load(b, j + k + at % NR, MR, MR)
                    store(sums, at, MR, accumulate((load(sums, at, MR, MR),), compare(y, f), y)[0])
            for at in range(0, BLOCK, MR):
                state = (load(sums, at, MR, MR),)
                store(
                    block, at, MR, (merge(state, (load(block, at, MR, MR),)) if start else state)[0]
                )

    return run_microkernel
