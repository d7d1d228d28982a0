"""The largest eigenpairs of a symmetric matrix that is known through its products."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calib_fast._runtime.blas import limit_blas_for_size, use_one_blas_thread
from calib_fast._runtime.memory import check_memory, has_memory
from calib_fast._types import Floats
from calib_fast.embedding._gram import Gram

NEGLIGIBLE = 1e-12
"""Relative to the largest, an eigenvalue this small is rounding."""
_TOLERANCE = 1e-10
"""Of residuals, relative to the largest eigenvalue. Some eigenvalue lies within each residual."""
_CLUSTER_GAP = 1e-7
"""Eigenvalues this close, relative to the largest, may be mistaken for one."""
_MAX_DENSE_SIZE, _DENSE_PER_PAIR = 200, 12
"""LAPACK is faster up to this size, and this much further for each requested pair."""
_MAX_CACHED_SIZE = 2000
"""Up to this size, a pass over the matrix is cheap."""
_SPARE_BLOCKS = 14
"""The basis restarts at 3k and this many blocks, which bounds its memory and its eigenproblems."""
_SHIFT_ROUNDS, _SHIFT_FACTOR, _VECTORS_PER_SHIFT = 3, 30, 100
"""Each round of shift-and-invert brings the shift this many times closer to the eigenvalues."""
_REMEDIES = "ask for fewer n_components, or use landmark_mds"


class Eigenpairs(NamedTuple):
    values: Floats
    """Descending."""
    vectors: Floats
    """Unit vectors, as rows."""
    has_stalled: bool = False
    """Whether products with the matrix alone did not find them."""


class _RitzPairs(NamedTuple):
    values: Floats
    vectors: Floats
    residual: float
    """The largest norm of a residual, if they have not converged; else 0."""


class _ShiftedInverse:
    """(shift I - A)⁻¹, whose largest eigenvalues are far apart where A's cluster below `shift`."""

    block_width = 2

    def __init__(self, operator: Gram, shift: float) -> None:
        from scipy.linalg import lapack

        matrix, self.size, self.shift = operator.to_dense(), operator.size, shift
        np.negative(matrix, out=matrix).flat[:: self.size + 1] += shift
        self._factor, info = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        self.is_definite = info == 0
        """Whether `shift` is above every eigenvalue."""

    def make_matmat(self) -> Callable[[Floats], Floats]:
        from scipy.linalg import lapack

        return lambda rows: lapack.dpotrs(self._factor, rows.T)[0].T


def _eigh(matrix: Floats) -> tuple[Floats, Floats]:
    """Descending eigenvalues and their vectors, as rows, from the upper triangle."""
    values, vectors = np.linalg.eigh(matrix, "U")
    return values[::-1], vectors.T[::-1]


def _solve_dense(matrix: Floats, k: int) -> tuple[Floats, Floats]:
    from scipy.linalg import eigh

    size = len(matrix)
    check_memory(8 * size * (size + 2 * k), "a dense eigendecomposition", _REMEDIES)
    if size > 8 * k + 10:
        with contextlib.suppress(np.linalg.LinAlgError):
            values, vectors = eigh(matrix, subset_by_index=(size - k, size - 1), check_finite=False)
            if len(values) == k:  # on clustered eigenvalues it can silently come up short
                return values[::-1], vectors.T[::-1]
    check_memory(4 * 8 * size * size, "a full eigendecomposition", _REMEDIES)
    values, vectors = _eigh(matrix)
    return values[:k], vectors[:k]


def _orthonormalize(rows: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows with the same span, and how much of each row was new."""
    from scipy.linalg import lapack

    reflectors, scales, _, _ = lapack.dgeqrf(rows.T)
    new_norms = np.abs(reflectors.diagonal())
    return lapack.dorgqr(reflectors, scales, overwrite_a=True)[0].T, new_norms


def _extend_basis(rows: Floats, basis: Floats, generator: np.random.Generator) -> Floats:
    """Extend `basis` by `rows`. Where they have lost rank, random directions replace them."""
    block, _ = _orthonormalize(rows)
    while True:
        overlap = block @ basis.T
        block -= overlap @ basis
        if np.vdot(overlap, overlap) < 1e-16:  # too small to affect the block's own orthogonality
            return block
        block, new_norms = _orthonormalize(block)
        if new_norms.min() > 0.5:
            return block
        is_lost = new_norms < 1e-8
        block[is_lost] = generator.standard_normal((np.count_nonzero(is_lost), block.shape[1]))


def _compute_scale(values: Floats) -> float:
    return max(float(values[0]), -1e-2 * float(values[-1]), 1e-300)


def _compute_residual_ratio(values: Floats, residuals: Floats) -> float:
    """The largest ratio of a residual to its tolerance."""
    k, scale = len(residuals), _compute_scale(values)
    # A coordinate's error is the residual over √λ, so a short axis needs a smaller one.
    fractions = values[: k + 1] / scale
    strictness = np.where(fractions[:k] > NEGLIGIBLE, np.maximum(fractions[:k], 1e-6), 1)
    # So does a cluster, in which a slightly larger eigenvalue could hide.
    if (fractions[:-1] - fractions[1:]).min() < _CLUSTER_GAP:
        strictness = np.minimum(strictness, 1e-4)
    return math.sqrt((np.vecdot(residuals, residuals) / strictness).max()) / scale / _TOLERANCE


def _count_steps_to_next_check(
    step: int, ratio: float, earlier_step: int, earlier_ratio: float
) -> int:
    """A Rayleigh-Ritz step can cost more than a product, so skip those that would surely fail."""
    digits_per_step = math.log10(earlier_ratio / ratio) / (step - earlier_step)
    at_this_rate = math.log10(ratio) / max(digits_per_step, 1e-3)
    return max(1, min(round(0.7 * at_this_rate), (step + 1) // 2))  # convergence speeds up


def _run_lanczos(
    operator: Gram | _ShiftedInverse, k: int, width: int, max_vectors: int
) -> _RitzPairs | None:
    """Block Lanczos with thick restarts, for about `max_vectors` products; None if L is small."""
    generator, capacity = np.random.default_rng(0), 3 * k + _SPARE_BLOCKS * max(width, 4)
    if capacity + 2 * width > operator.size:
        return None
    workspace_bytes = 8 * operator.size * (2 * capacity + 8 * width)
    check_memory(workspace_bytes, "the eigensolver's basis", _REMEDIES)
    basis, projected = np.empty((capacity, operator.size)), np.zeros((capacity, capacity))
    block, used = _orthonormalize(generator.random((width, operator.size)) - 0.5)[0], 0
    matmat, due, last_check = operator.make_matmat(), 2 * k // width + 3, (0, 1 / _TOLERANCE)
    step = 0
    while True:
        step, new, used = step + 1, slice(used, used + width), used + width
        basis[new] = block
        residual_block = matmat(block)
        projected[:used, new] = basis[:used] @ residual_block.T
        residual_block -= projected[:used, new].T @ basis[:used]

        is_full = used + width > capacity
        if is_full or step >= due:
            values, ritz_coefficients = _eigh(projected[:used, :used])
            residuals = ritz_coefficients[:k, new] @ residual_block
            ratio = _compute_residual_ratio(values, residuals)
            if ratio <= 1 or step * width >= max_vectors:
                residual = 0.0 if ratio <= 1 else float(np.linalg.norm(residuals, axis=1).max())
                return _RitzPairs(values, ritz_coefficients[:k] @ basis[:used], residual)
            due = step + _count_steps_to_next_check(step, ratio, *last_check)
            last_check = (step, ratio)
        block = _extend_basis(residual_block, basis[:used], generator)
        if is_full:
            kept = capacity // 2
            basis[:kept] = ritz_coefficients[:kept] @ basis[:used]
            projected[:kept, :kept], used = np.diag(values[:kept]), kept


def _may_miss_multiplicity(values: Floats, k: int, width: int) -> bool:
    """A block finds a repeated eigenvalue only up to its own width."""
    if k <= width:
        return False
    upper, lower, scale = values[: k - width], values[width - 1 : k - 1], _compute_scale(values)
    affects_result = upper - values[k - 1] > _TOLERANCE / 2 * scale
    return bool(np.any((upper - lower < _CLUSTER_GAP * scale) & affects_result))


def _choose_block_width(operator: Gram | _ShiftedInverse, k: int) -> int:
    """A wide block saves passes over the matrix, a narrow one arithmetic and Rayleigh-Ritz time."""
    if operator.size > _MAX_CACHED_SIZE:
        return operator.block_width
    return 2 if k <= 4 and operator.size <= 0.6 * _MAX_CACHED_SIZE else 4


def _iterate(operator: Gram | _ShiftedInverse, k: int, max_vectors: int) -> _RitzPairs | None:
    with use_one_blas_thread():
        width = _choose_block_width(operator, k)
        ritz = _run_lanczos(operator, k, width, max_vectors)
        if ritz and not ritz.residual and _may_miss_multiplicity(ritz.values, k, width):
            return _run_lanczos(operator, k, k + k % 2, max_vectors * math.ceil(k / width))
    return ritz


def _solve_shifted(operator: Gram, k: int, estimate: float, margin: float) -> Eigenpairs | None:
    """Shift-and-invert, for k eigenvalues that cluster about `margin` or less above `estimate`."""
    for _ in range(_SHIFT_ROUNDS):
        inverse = _ShiftedInverse(operator, estimate + margin)
        if not inverse.is_definite:
            margin *= _SHIFT_FACTOR
        elif ritz := _iterate(inverse, k, _VECTORS_PER_SHIFT + 8 * k):
            values = inverse.shift - 1 / ritz.values[:k]
            if not ritz.residual:
                return Eigenpairs(values, ritz.vectors, has_stalled=True)
            estimate, margin = values[0], (inverse.shift - values[0]) / _SHIFT_FACTOR
        del inverse  # before the next L x L array
    return None


def find_largest_eigenpairs(operator: Gram, k: int, upper_bound: float | None = None) -> Eigenpairs:
    """The k algebraically largest eigenvalues and their vectors.

    Lanczos needs O(L) memory, but stalls on clustered eigenvalues. It stops once it has cost about
    as much as a factorization, which takes one L x L array. A caller that expects a stall gives a
    positive `upper_bound` of the eigenvalues, and skips that attempt.
    """
    size = operator.size
    if upper_bound is not None and (pairs := _solve_shifted(operator, k, 0.0, upper_bound)):
        return pairs
    if size > _MAX_DENSE_SIZE + _DENSE_PER_PAIR * k:
        can_factorize = has_memory(8 * size * size)
        ritz = _iterate(operator, k, max(size // 2, 8 * k + 100) if can_factorize else 10 * size)
        if ritz and not ritz.residual:
            return Eigenpairs(ritz.values[:k], ritz.vectors)
        is_one_cluster = ritz and ritz.values[0] - ritz.values[k - 1] < 10 * ritz.residual
        if ritz and is_one_cluster:
            pairs = _solve_shifted(operator, k, ritz.values[0], ritz.residual)
            if pairs is not None:
                return pairs
    with limit_blas_for_size(size):
        return Eigenpairs(*_solve_dense(operator.to_dense(), k))


def compute_all_eigenvalues(operator: Gram) -> Floats:
    """Descending."""
    from scipy.linalg import eigvalsh

    return eigvalsh(operator.to_dense().T, overwrite_a=True, check_finite=False, driver="evd")[::-1]
