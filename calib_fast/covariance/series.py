"""A correlation matrix, as a Cholesky factor C for each output's non-missing observations."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import numpy as np

from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, window
from calib_fast._kernels.formulas import Covariance
from calib_fast._kernels.scoring.data import Frame, copy_values, get_buffers
from calib_fast._types import Floats, Ints
from calib_fast._validation.observations import Observations
from calib_fast.covariance.base import Correlation

_BLOCKED_THRESHOLD, _THREADED_THRESHOLD = 384, 1200
"""A dense factor of this size leaves a core's cache; and of this, is worth BLAS's threads."""
_HEADER_LENGTH = 4
"""`KernelData.indices` has, for each output: the start and length of its series, and the start and
the count of its coefficients. Then comes each series' positions, unless they are 0, 1, 2, ..."""


def _make_series_loop(step: Callable[[Floats, Floats, Floats], None]) -> Callable[..., float]:
    """From ``step(factor, values, out)`` on one contiguous series, to all outputs."""

    @inline
    def apply(frame: Frame, values: Floats, out: Floats) -> float:
        indices, is_gathered = frame.data.indices, len(frame.data.indices) > _HEADER_LENGTH
        source = get_buffers(frame, 0, 1) if is_gathered else values
        target = get_buffers(frame, 1, 1) if is_gathered else out
        for header in range(0, _HEADER_LENGTH * frame.data.n_outputs, _HEADER_LENGTH):
            start, n = indices[header], indices[header + 1]
            factor = window(frame.data.coefficients, indices[header + 2], indices[header + 3])
            for k in range(n if is_gathered else 0):
                source[k] = item(values, indices[start + k])
            if n:
                step(factor, window(source, 0, n), window(target, 0, n))
            for k in range(n if is_gathered else 0):
                out[indices[start + k]] = item(target, k)
        return 0.0

    return apply


@inline
def fill_precisions(frame: Frame, is_leave_one_out: bool, out: Floats) -> None:
    size = len(frame.data.observed)
    copy_values(window(frame.data.precisions, size * is_leave_one_out, size), out, size)


def make_series_kernels(*steps: Callable[[Floats, Floats, Floats], None]) -> Covariance:
    """From the products of one series with C⁻¹, C⁻ᵀ and C."""
    whiten, apply_transposed, colorize = map(_make_series_loop, steps)

    @inline
    def apply_adjoint(frame: Frame, z: Floats, gradient: Floats, out: Floats, sinks: Any) -> Any:
        apply_transposed(frame, gradient, out)
        return ()

    return Covariance((), whiten, apply_adjoint, colorize, fill_precisions, scratch_count=2)


class Factor:
    """C for one series, stored as its structure allows."""

    kind: ClassVar[Literal["banded", "dense"]]
    kernels: ClassVar[Covariance]
    ns_per_value: float

    def solve(self, vector: Floats) -> Floats:
        """(C Cᵀ)⁻¹ vector."""
        raise NotImplementedError

    def compute_matrix(self) -> Any:
        """C Cᵀ, dense or sparse."""
        raise NotImplementedError

    def compute_precisions(self) -> tuple[Floats, Floats]:
        """The diagonals of C⁻² and of (C Cᵀ)⁻¹."""
        raise NotImplementedError

    def pack_coefficients(self) -> Floats:
        """What the kernels read."""
        raise NotImplementedError

    def get_state(self) -> Floats:
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: Floats) -> Self:
        raise NotImplementedError


def list_series_rows(observations: Observations) -> dict[int, Ints]:
    """The non-missing rows, for each output that has any."""
    if observations.is_observed is None:
        return dict.fromkeys(range(observations.n_outputs), np.arange(len(observations.matrix)))
    rows = map(np.flatnonzero, observations.is_observed.T)
    return {output: positions for output, positions in enumerate(rows) if len(positions)}


class SeriesCorrelation(Correlation):
    def __init__(self, observations: Observations, factors: dict[int, Factor]) -> None:
        self.observations = observations
        self.factors = factors
        self.rows = list_series_rows(observations)
        self.outputs_by_factor: dict[Factor, list[int]] = {}
        for output, factor in factors.items():
            self.outputs_by_factor.setdefault(factor, []).append(output)
        self.kind, self.kernels = factor.kind, factor.kernels
        self.ns_per_value = factor.ns_per_value

    def build_data_fields(self, has_density: bool) -> dict[str, Any]:
        n, m = self.observations.matrix.shape
        headers = np.zeros((m, _HEADER_LENGTH), int)
        blocks = []
        precisions = np.ones((2, n * has_density, m))
        for factor, outputs in self.outputs_by_factor.items():
            blocks.append(factor.pack_coefficients())
            rows = self.rows[outputs[0]]
            headers[outputs, 1:] = len(rows), sum(map(len, blocks[:-1])), len(blocks[-1])
            if has_density:
                precisions[:, rows[:, None], outputs] = np.atleast_3d(factor.compute_precisions())
        headers[:, 0] = headers.size + headers[:, 1].cumsum() - headers[:, 1]
        is_gathered = m > 1 or self.observations.is_observed is not None
        positions = [rows * m + output for output, rows in self.rows.items() if is_gathered]
        return {
            "indices": np.concatenate([headers.ravel(), *positions]),
            "coefficients": blocks[0] if len(blocks) == 1 else np.concatenate(blocks),
            "precisions": precisions.ravel(),
            "constant_sum": 0.5 * float(np.log(precisions[0]).sum()),
        }

    def should_use_products(self, member_count: float) -> bool:
        n, m = self.observations.matrix.shape
        threshold = _BLOCKED_THRESHOLD if member_count * m > 3 else _THREADED_THRESHOLD
        return self.kind == "dense" and n >= threshold

    def apply_factors(self, multiply: Callable[[Any, Floats], Floats], values: Floats) -> Floats:
        """``multiply(factor, series)`` on a ``(..., n, n_outputs)`` array, with series as rows."""
        if self.observations.is_observed is None and len(self.outputs_by_factor) == 1:
            product = multiply(self.factors[0], values.swapaxes(-1, -2))
            return np.ascontiguousarray(product.swapaxes(-1, -2))
        result = np.zeros(values.shape)
        for factor, outputs in self.outputs_by_factor.items():
            used = ..., self.rows[outputs[0]][:, None], outputs
            result[used] = multiply(factor, values[used].swapaxes(-1, -2)).swapaxes(-1, -2)
        return result

    def get_state(self) -> dict[str, Any]:
        """Each distinct factor once."""
        distinct = list(self.outputs_by_factor)
        numbers = {output: distinct.index(factor) for output, factor in self.factors.items()}
        factors = [factor.get_state() for factor in distinct]
        return {"kind": self.kind, "factors": factors, "factor_of_output": numbers}
