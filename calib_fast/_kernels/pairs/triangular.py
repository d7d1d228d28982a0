"""Rows times a triangular matrix. Unlike BLAS, it rounds equal rows equally at any row index."""

import numpy as np

from calib_fast._compiler.jit import inline
from calib_fast._compiler.vector import fma
from calib_fast._kernels.formulas import PREDICTION, Reduction
from calib_fast._kernels.pairs.macrokernel import Epilogue, reduce_pairs
from calib_fast._kernels.pairs.pack import Packer
from calib_fast._kernels.pairs.target import Target
from calib_fast._types import Floats

_DOT_PRODUCT = Reduction(
    ("sum",),
    inline(lambda state, e, y: (fma(e, y, state[0]),)),
    inline(lambda total: total),
    inline(lambda e, y, total: y),
)


class LowerTriangle:
    def __init__(self, lower: Floats) -> None:
        self._micropanels = Packer()(lower)

    def __call__(self, rows: Floats) -> Floats:
        """``rows @ lower.T`` for C-ordered rows."""
        product = np.empty(rows.shape)
        if product.size:
            sides, target = (Packer()(rows), self._micropanels), Target.from_matrix(product)
            reduce_pairs(_DOT_PRODUCT, PREDICTION, *sides, Epilogue(), target, is_triangle=True)
        return product
