"""What the drivers ask of a formula. Formulas are data: tuples of compiled functions on vectors.

Throughout, y is an observation, f its prediction, and e = whiten(scale transform(y, f)).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from calib_fast._compiler.jit import inline
from calib_fast._compiler.tuples import Accumulator, make_map
from calib_fast._compiler.vector import Vector
from calib_fast._types import Floats


class Parameter(NamedTuple):
    """A value that is given at construction or at the call, and then perhaps for each member."""

    name: str
    lowest: float
    highest: float
    """The domain is closed. Outside it, a constructor raises and a call is a failed run."""
    domain: str
    """In words, for an error."""
    varies_by_row: bool = False
    varies_by_output: bool = False
    unit_power: int = 0
    """It has the errors' unit to this power."""


class Transform(NamedTuple):
    """What is compared, before it is scaled."""

    apply: Callable[[Vector, Vector], Vector]
    """``apply(y, f)``, where y has been through `prepare_observed`."""
    differentiate: Callable[[Vector, Vector], Vector]
    """``differentiate(y, f)``: the derivative of that in f."""
    perturb: Any
    """``perturb(f, value)``: the observation for which `apply` gives `value`; for families."""
    prepare_observed: Callable[[Floats], Floats] = np.asarray
    keeps_unit: bool = True
    """Whether the errors have the observations' unit."""
    is_shifted: bool = False
    """Whether `KernelData.shifts` are added to f first."""


DIFFERENCE = Transform(
    inline(lambda y, f: y - f), inline(lambda y, f: -1.0), inline(lambda f, error: f + error)
)
PREDICTION = Transform(inline(lambda y, f: f), inline(lambda y, f: 1.0), inline(lambda f, y: y))
"""For a formula of y and f that is no function of their difference: e is f itself."""


class Scale(NamedTuple):
    """What multiplies the transformed residuals."""

    parameters: tuple[Parameter, ...]
    bind: Callable[..., Any]
    """``bind(frame)``: the `Field`s of the factors and of their logs, and its sum."""
    differentiate: Callable[..., Any]
    """``differentiate(gradient, z, factor)``: ∂ log L / ∂ each parameter, from ∂ log L / ∂z."""


class Covariance(NamedTuple):
    """The correlation R = C Cᵀ of the scaled residuals z, as operations on flat buffers.

    Each first takes a `Frame` with its own arguments and scratch buffers. Inputs are 0 where an
    observation is missing, and outputs may be anything there.
    """

    parameters: tuple[Parameter, ...]
    whiten: Callable[..., float]
    """``(z, e)``: e = C⁻¹ z. It returns the part of log det C⁻¹ that the parameters set."""
    apply_adjoint: Callable[..., Any]
    """``(z, gradient, out, sinks)``: out = C⁻ᵀ gradient. It returns ∂ log L / ∂ each parameter, and
    fills any non-empty sink with each observation's part of that."""
    colorize: Callable[..., Any]
    """``(e, z)``: z = C e."""
    fill_precisions: Callable[..., None]
    """``(is_leave_one_out, out)``: the inverse variance of each z, given all others or earlier."""
    scratch_count: int = 0


class Reduction(NamedTuple):
    """A function of all (e, y), computed in one pass with a tuple of accumulators, the state."""

    accumulators: tuple[Accumulator, ...]
    accumulate: Callable[..., Any]
    """``accumulate(state, e, y)``: the next state."""
    finalize: Callable[..., Vector]
    """``finalize(*state)``: the value."""
    differentiate: Callable[..., Vector]
    """``differentiate(e, y, *state)``: the derivative of the value in e."""
    degree: int | None = None
    """Opts in to rescaling beyond the range of a double: the value is homogeneous of this degree in
    e, 1 or 0, and does not change with the scale of y."""
    propagates_nan: bool = False
    """Opts out of the driver's check for failed runs: a non-finite e gives a non-finite state."""


class CenteredReduction(NamedTuple):
    """A function of one output's e and y, which `accumulate` and `differentiate` get centered.

    The fields are those of a `Reduction`, but the state that `finalize` and `differentiate` get
    starts with the mean of e, that of y, and their count. For an e that is not finite,
    `finalize` must give NaN or `failure`.
    """

    accumulators: tuple[Accumulator, ...]
    accumulate: Callable[..., Any]
    finalize: Callable[..., Vector]
    differentiate: Callable[..., Vector] | None
    failure: float = -math.inf
    """The value of a failed run."""


_make_zeros = make_map(inline(lambda parameter: 0.0))
keep_residual = inline(lambda e, y, *parameters: e)


class Family(NamedTuple):
    """One observation's log-density: ``log_normalizer + log_density(e, y) + constant(y)``.

    Each function takes the values of `parameters` last. The drivers add the log-Jacobian of the
    scale and of the covariance.
    """

    log_density: Callable[..., Vector]
    """``log_density(e, y, ...)``: the terms that depend on e."""
    differentiate: Callable[..., Any]
    """``differentiate(e, y, ...)``: a tuple of its derivatives in e and in each parameter."""
    draw: Callable[..., Floats]
    """``draw(generator, f, ...)``, in NumPy: random e, or for `PREDICTION` y, shaped like f."""
    parameters: tuple[Parameter, ...] = ()
    """Each is one number for a member."""
    coefficient: float = 1.0
    """An optional constant factor of `log_density`, which is then applied once to the sum."""
    log_normalizer: Callable[..., float] = inline(lambda *parameters: 0.0)
    """The terms that depend on the parameters alone. It is also called from Python."""
    differentiate_normalizer: Callable[..., Any] = inline(
        lambda *parameters: _make_zeros(parameters, ())
    )
    """A tuple of its derivatives in each parameter."""
    compute_constants: Callable[[Floats], Floats] | None = None
    """In NumPy: the terms that depend on y alone, such as a Jacobian."""
    observed_domain: tuple[str, Callable[[Floats], Any]] | None = None
    """In words, and as a NumPy predicate."""
    transform: Transform = DIFFERENCE
    has_scale: bool = True
    """Whether it is a location-scale family, and so takes a σ and a covariance."""
    to_residual: Callable[..., Vector] = keep_residual
    """``to_residual(e, y, ...)``: what `residuals` reports."""
    to_deviance: Callable[..., Vector] | None = None
    """The same for ±√(2 (max log p - log p)), whose least squares maximize log L; None if that is
    not smooth."""
    is_gaussian: bool = False
    """Whether e is standard normal, so that leave-one-out terms have a closed form."""
    propagates_nan: bool = False
    """As for `Reduction`."""
    ns_per_value: float = 1.0
    """Roughly what it adds to a kernel's time, which decides when threads are worth waking."""


class KernelSpec(NamedTuple):
    """The choices that are compiled into a kernel."""

    formula: Any
    """A `Family`, a `Reduction`, a `CenteredReduction` or a user's function."""
    transform: Transform
    scale: Scale
    covariance: Covariance | None = None
    by_output: bool = False
    """Whether each output is reduced and finalized by itself, and the results are added."""
    skips_missing: bool = True
    """Whether NaN in y is a missing observation, rather than a failed run."""
    prefetches: bool = False
    """Whether to prefetch `predicted`; set for stacks, which are read from main memory."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        formulas = self.scale, self.covariance, self.formula
        return tuple(p for formula in formulas for p in getattr(formula, "parameters", ()))
