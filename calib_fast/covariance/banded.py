"""A banded Cholesky factor C, with b diagonals below the main one.

Kernels read each row over its diagonal entry: C[i, i - b] / C[i, i], ..., and then 1 / C[i, i]. So
the coefficient of column k in row i is at ``(i + 1) * b + k``.
"""

import functools
from typing import Any, Self

import numpy as np

from calib_fast._compiler.cpu import LANES
from calib_fast._compiler.jit import inline, kernel
from calib_fast._compiler.memory import item, load
from calib_fast._compiler.vector import fma, reduce_sum, splat
from calib_fast._types import Floats
from calib_fast.covariance.series import Factor, make_series_kernels

_STORE_LATENCY = 8
"""How far back a vector load would stall on the stores before it."""


@inline
def _whiten(rows: Floats, z: Floats, e: Floats) -> None:
    bandwidth, previous = len(rows) // len(z) - 1, 0.0
    for i in range(len(z)):
        row = (i + 1) * bandwidth
        value = item(rows, row + i) * item(z, i)
        k = i - bandwidth if i > bandwidth else 0
        if k + LANES <= i - _STORE_LATENCY:
            older = splat(0.0, LANES)
            while k + LANES <= i - _STORE_LATENCY:
                older = fma(load(rows, row + k, LANES, LANES), load(e, k, LANES, LANES), older)
                k += LANES
            value -= reduce_sum(older)
        while k < i - 1:
            value -= item(rows, row + k) * item(e, k)
            k += 1
        previous = value - item(rows, row + i - 1) * previous
        e[i] = previous


@inline
def _apply_transposed(rows: Floats, e: Floats, out: Floats) -> None:
    n, bandwidth = len(e), len(rows) // len(e) - 1
    for k in range(n - 1, -1, -1):
        value = item(e, k)
        for i in range(min(k + bandwidth, n - 1), k, -1):
            value -= item(rows, (i + 1) * bandwidth + k) * item(out, i)
        out[k] = value
    for i in range(n):
        out[i] *= item(rows, (i + 1) * bandwidth + i)


@inline
def _colorize(rows: Floats, e: Floats, z: Floats) -> None:
    bandwidth = len(rows) // len(e) - 1
    for i in range(len(e)):
        row, value = (i + 1) * bandwidth, item(e, i)
        for k in range(max(i - bandwidth, 0), i):
            value += item(rows, row + k) * item(e, k)
        z[i] = value / item(rows, row + i)


def _invert_diagonal(columns: Floats, inverse: Floats, diagonal: Floats) -> None:
    """Takahashi's recurrence. Entry (i, k) of (C Cᵀ)⁻¹ is at ``inverse[i % width, k % width]``."""
    n, width = columns.shape
    multipliers = np.empty(width)
    for i in range(n - 1, -1, -1):
        slot, pivot = i % width, columns[i, 0]
        for lag in range(width):
            multipliers[(i + lag) % width] = columns[i, lag] / pivot if 0 < lag < n - i else 0.0
            inverse[slot, lag] = 0.0
        for row in range(width):
            for k in range(width if multipliers[row] else 0):
                inverse[slot, k] -= multipliers[row] * inverse[row, k]
        value = 1 / (pivot * pivot)
        for k in range(width):
            value -= multipliers[k] * inverse[slot, k]
            inverse[k, slot] = inverse[slot, k]
        inverse[slot, slot] = diagonal[i] = value


_make_kernel = functools.cache(kernel)


class Banded(Factor):
    """In LAPACK's storage: ``band[k, i]`` is C[i + k, i]."""

    kind, kernels = "banded", make_series_kernels(_whiten, _apply_transposed, _colorize)

    def __init__(self, band: Floats) -> None:
        self.band, self.ns_per_value = band, 3 + len(band) / 2

    def solve(self, vector: Floats) -> Floats:
        from scipy.linalg import lapack

        return lapack.dpbtrs(self.band, vector, lower=True)[0]

    def compute_matrix(self) -> Any:
        from scipy.sparse import dia_array

        width, n = self.band.shape
        factor = dia_array((self.band, -np.arange(width)), shape=(n, n)).tocsr()
        return factor @ factor.T

    def compute_precisions(self) -> tuple[Floats, Floats]:
        (width, n), columns = self.band.shape, np.array(self.band.T, order="C")
        _make_kernel(_invert_diagonal)(columns, np.zeros((width, width)), diagonal := np.empty(n))
        return self.band[0] ** -2, diagonal

    def pack_coefficients(self) -> Floats:
        bandwidth, n = len(self.band) - 1, self.band.shape[1]
        rows = np.zeros((n, bandwidth + 1))
        rows[:, bandwidth] = 1
        for lag in range(1, min(bandwidth + 1, n)):
            rows[lag:, bandwidth - lag] = self.band[lag, : n - lag]
        return (rows / self.band[0, :, None]).ravel()

    def get_state(self) -> Floats:
        return self.band

    @classmethod
    def from_state(cls, state: Floats) -> Self:
        return cls(state)
