"""A dense Cholesky factor, kept as its inverse G, because a product is faster than a substitution.

Kernels read G in panels of WIDTH rows, each column by column, with the short panel first.
"""

import functools
import importlib
from typing import Any, Self

import numpy as np

from calib_fast._compiler.cpu import WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, item, load, store
from calib_fast._compiler.vector import fma, reduce_sum, splat
from calib_fast._kernels.pairs.triangular import LowerTriangle
from calib_fast._types import Floats
from calib_fast.covariance.series import Factor, make_series_kernels


@inline
def _whiten(panels: Floats, z: Floats, e: Floats) -> None:
    start = position = 0
    for stop in range((len(z) - 1) % WIDTH + 1, len(z) + 1, WIDTH):
        sums = splat(0.0, WIDTH)
        for k in range(stop):
            sums = fma(load(panels, position, WIDTH, WIDTH), item(z, k), sums)
            position += WIDTH
        store(e, start, stop - start, sums)
        start = stop


@inline
def _apply_transposed(panels: Floats, e: Floats, out: Floats) -> None:
    start = position = 0
    for stop in range((len(e) - 1) % WIDTH + 1, len(e) + 1, WIDTH):
        values = load(e, start, stop - start, WIDTH)
        for k in range(stop):
            total = reduce_sum(load(panels, position, WIDTH, WIDTH) * values)
            out[np.uint64(k)] = total + item(out, k) if k < start else total
            position += WIDTH
        start = stop


@inline
def _colorize(panels: Floats, e: Floats, z: Floats) -> None:
    start, position, lanes = 0, 0, allocate_local(WIDTH)
    for stop in range((len(e) - 1) % WIDTH + 1, len(e) + 1, WIDTH):
        remainders = load(e, start, stop - start, WIDTH)
        for k in range(stop):
            if k >= start:
                store(lanes, 0, WIDTH, remainders)
                z[k] = item(lanes, k - start) / item(panels, position + k - start)
            remainders = fma(load(panels, position, WIDTH, WIDTH), -item(z, k), remainders)
            position += WIDTH
        start = stop


@functools.cache
def _import_linalg() -> Any:
    return importlib.import_module("scipy.linalg")


def _to_rows(array: Floats) -> Floats:
    return np.ascontiguousarray(array).reshape(-1, array.shape[-1])


class Dense(Factor):
    """Beside the kernels, it has the three products on BLAS, along an array's last axis."""

    kind, kernels = "dense", make_series_kernels(_whiten, _apply_transposed, _colorize)

    def __init__(self, inverse: Floats) -> None:
        self.inverse, self.ns_per_value = inverse, len(inverse) / 40

    def __reduce__(self) -> Any:
        return Dense, (self.inverse,)  # `_product` is packed for this CPU's vector width

    @functools.cached_property
    def _product(self) -> LowerTriangle:
        return LowerTriangle(self.inverse)

    def whiten(self, z: Floats) -> Floats:
        """A stack has three axes, and there equal rows give equal results, which BLAS does not
        promise. With fewer axes it leaves Numba's threads alone."""
        if z.ndim == 3:
            return self._product(_to_rows(z)).reshape(z.shape)
        blas, upper = _import_linalg().blas, self.inverse.T
        if z.size == len(upper):
            return blas.dtrmv(upper, z.ravel(), trans=1).reshape(z.shape)
        return blas.dtrmm(1.0, upper, z.T, trans_a=1).T

    def apply_transposed(self, e: Floats) -> Floats:
        return (_to_rows(e) @ self.inverse).reshape(e.shape)

    def colorize(self, e: Floats) -> Floats:
        solution = _import_linalg().blas.dtrsm(1.0, self.inverse.T, _to_rows(e).T, trans_a=1)
        return solution.T.reshape(e.shape)

    def solve(self, vector: Floats) -> Floats:
        return self.apply_transposed(self.whiten(vector))

    def compute_matrix(self) -> Floats:
        factor = _import_linalg().lapack.dtrtri(self.inverse, lower=True)[0]
        return factor @ factor.T

    def compute_precisions(self) -> tuple[Floats, Floats]:
        return self.inverse.diagonal() ** 2, np.einsum("ik,ik->k", self.inverse, self.inverse)

    def pack_coefficients(self) -> Floats:
        n = len(self.inverse)
        stops = range(n % WIDTH or WIDTH, n + 1, WIDTH)
        panels = np.zeros((sum(stops), WIDTH))
        start = written = 0
        for stop in stops:
            panels[written : written + stop, : stop - start] = self.inverse[start:stop, :stop].T
            start, written = stop, written + stop
        return panels.ravel()

    def get_state(self) -> Floats:
        return self.inverse[np.tri(len(self.inverse), dtype=bool)]

    @classmethod
    def from_state(cls, state: Floats) -> Self:
        n = int(np.sqrt(2 * state.size))
        inverse = np.zeros((n, n))
        inverse[np.tri(n, dtype=bool)] = state
        return cls(inverse)
