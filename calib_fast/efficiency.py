"""Hydrologists' efficiency scores: Nash-Sutcliffe and Kling-Gupta.

In the formulas, f and y are centered; `mf` and `my` were their means; and `ff`, `fy` and `yy` are
the sums of their n products.
"""

import math
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._compiler.jit import inline
from calib_fast._compiler.vector import fma, sqrt, where
from calib_fast._dispatch.kernel_data import build_data, estimate_row_ns, flatten_field
from calib_fast._dispatch.kernel_score import KernelScore
from calib_fast._kernels.elementary import log
from calib_fast._kernels.formulas import PREDICTION, CenteredReduction, KernelSpec, Transform
from calib_fast._kernels.scoring.data import KernelData
from calib_fast._kernels.scoring.jitted import make_score_call
from calib_fast._kernels.scoring.moments import make_moment_operation
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._kernels.scoring.residuals import FIXED_SCALE
from calib_fast._types import Deep, Flat, Floats
from calib_fast._validation.observations import Observations

_SHIFT_FRACTION = 0.01
_RELATIVE_TOLERANCE = 1e-14
"""Relative to a mean. A smaller standard deviation is only the rounding of that mean."""


@inline
def _is_prediction_constant(mf: Any, n: Any, ff: Any) -> Any:
    return ff <= n * (_RELATIVE_TOLERANCE * mf) ** 2


@inline
def _compute_ratios(mf: Any, my: Any, n: Any, ff: Any, fy: Any, yy: Any) -> Any:
    """The correlation r, and the ratios α of the standard deviations and β of the means."""
    is_constant = _is_prediction_constant(mf, n, ff)
    alpha = sqrt(ff) / sqrt(yy)
    return where(is_constant, 0.0, fy / ff * alpha), where(is_constant, 0.0, alpha), mf / my


@inline
def _differentiate_ratios(
    f: Any, y: Any, mf: Any, my: Any, n: Any, ff: Any, fy: Any, yy: Any
) -> Any:
    is_constant = _is_prediction_constant(mf, n, ff)
    weight = 1.0 / (sqrt(ff) * sqrt(yy))
    d_r, d_alpha = (y - f * (fy / ff)) * weight, f * weight
    return where(is_constant, 0.0, d_r), where(is_constant, 0.0, d_alpha), 1.0 / (n * my)


@inline
def _compute_prime_ratios(*state: Any) -> Any:
    """With the ratio γ = α / β of the coefficients of variation."""
    r, alpha, beta = _compute_ratios(*state)
    return r, where(alpha == 0.0, 0.0, alpha / beta), beta


@inline
def _differentiate_prime_ratios(f: Any, y: Any, *state: Any) -> Any:
    (_, gamma, beta), (d_r, d_alpha, d_beta) = (
        _compute_prime_ratios(*state),
        _differentiate_ratios(f, y, *state),
    )
    return d_r, where(gamma == 0.0, 0.0, (d_alpha - gamma * d_beta) / beta), d_beta


@inline
def _compute_nse_components(mf: Any, my: Any, n: Any, ff: Any, fy: Any, yy: Any) -> Any:
    r, alpha, _ = _compute_ratios(mf, my, n, ff, fy, yy)
    return r, alpha, (mf - my) / sqrt(yy / n)


_add_products = inline(lambda s, f, y: (fma(f, f, s[0]), fma(f, y, s[1]), fma(y, y, s[2])))


def _define_kge(compute_ratios: Any, differentiate_ratios: Any) -> CenteredReduction:
    @inline
    def compute_distance(*state: Any) -> Any:
        a, b, c = compute_ratios(*state)
        return sqrt((a - 1.0) ** 2 + (b - 1.0) ** 2 + (c - 1.0) ** 2)

    @inline
    def differentiate(f: Any, y: Any, *state: Any) -> Any:
        (a, b, c), (d_a, d_b, d_c) = compute_ratios(*state), differentiate_ratios(f, y, *state)
        distance, slope = (
            compute_distance(*state),
            (1.0 - a) * d_a + (1.0 - b) * d_b + (1.0 - c) * d_c,
        )
        return where(distance == 0.0, 0.0, slope / distance)

    finalize = inline(lambda *state: 1.0 - compute_distance(*state))
    return CenteredReduction(("sum",) * 3, _add_products, finalize, differentiate)


def _define_component(compute_components: Any, index: int) -> CenteredReduction:
    finalize = inline(lambda *state: compute_components(*state)[index] + 0.0 * state[3])
    return CenteredReduction(("sum",) * 3, _add_products, finalize, None, math.nan)


@inline
def _finalize_nse(mf: Any, my: Any, n: Any, total: Any, squares: Any, yy: Any) -> Any:
    """`total`, the sum of y - f, is not 0 by the rounding of the means."""
    return 1.0 - (squares + (my - mf) * (2.0 * total + n * (my - mf))) / yy


_NSE = CenteredReduction(
    ("sum",) * 3,
    accumulate=inline(lambda s, f, y: (s[0] + (y - f), fma(y - f, y - f, s[1]), fma(y, y, s[2]))),
    finalize=_finalize_nse,
    differentiate=inline(
        lambda f, y, mf, my, n, total, squares, yy: 2.0 * (y - f + (my - mf)) / yy
    ),
)
_SCORES = {
    "nse": (_NSE, _compute_nse_components),
    "kge": (_define_kge(_compute_ratios, _differentiate_ratios), _compute_ratios),
    "kge_prime": (
        _define_kge(_compute_prime_ratios, _differentiate_prime_ratios),
        _compute_prime_ratios,
    ),
}
_COMPONENTS = {
    name: {
        key: _define_component(compute, k)
        for k, key in enumerate(("correlation", "variability", "bias"))
    }
    for name, (_, compute) in _SCORES.items()
}
# The infinite slope at 0 would give NaN, though a flow that is 0 seldom changes with a parameter.
_differentiate_root = inline(lambda y, f: where(f == 0.0, 0.0, 0.5 / sqrt(f)))
_TRANSFORMS: dict[str | None, Transform] = {
    None: PREDICTION,
    "sqrt": Transform(inline(lambda y, f: sqrt(f)), _differentiate_root, None, np.sqrt),
    "log": Transform(
        inline(lambda y, f: log(f)), inline(lambda y, f: 1.0 / f), None, np.log, is_shifted=True
    ),
    "inverse": Transform(
        inline(lambda y, f: where((f > 0.0) & (f < math.inf), 1.0 / f, math.nan)),
        inline(lambda y, f: -1.0 / (f * f)),
        None,
        np.reciprocal,
        is_shifted=True,
    ),
}


class Efficiency(KernelScore):
    """The Nash-Sutcliffe or Kling-Gupta efficiency: 1 is perfect. It is the mean over outputs.

    With y observed and f predicted, r their correlation, α = σ_f / σ_y and β = μ_f / μ_y:

    ===============  ==============================================  ======================
    `score`          efficiency                                      source
    ===============  ==============================================  ======================
    ``"nse"``        1 - Σ (y - f)² / Σ (y - μ_y)²                   Nash, Sutcliffe (1970)
    ``"kge"``        1 - √((r - 1)² + (α - 1)² + (β - 1)²)           Gupta et al. (2009)
    ``"kge_prime"``  the same, with α / β in place of α              Kling et al. (2012)
    ===============  ==============================================  ======================

    A constant prediction has r = 0, so predicting the mean gives NSE = 0 and KGE = 1 - √2.

    Parameters
    ----------
    observed : array_like of shape (n,) or (n, n_outputs)
        NaN or masked where missing. No output may be constant or, for KGE, have a mean of 0.
    score : "nse", "kge" or "kge_prime"
    transform : "sqrt", "log" or "inverse", optional
        Applied to y and f, to weight low flows. The last two add a hundredth of the output's
        observed mean first. A prediction outside its domain is a failed run.

    Examples
    --------
    >>> kge = cf.Efficiency([1.0, 2.0, 3.0], "kge")
    >>> kge([[1.0, 2.0, 3.0], [2.0, 2.0, 2.0], [1.0, np.nan, 3.0]]).round(4)
    array([ 1.    , -0.4142,    -inf])
    """

    _score: str
    _transform: str | None
    _data: KernelData
    _IDEAL = 1.0

    def __init__(
        self,
        observed: ArrayLike,
        score: Literal["nse", "kge", "kge_prime"] = "kge",
        *,
        transform: Literal["sqrt", "log", "inverse"] | None = None,
    ) -> None:
        if not isinstance(score, str) or (name := score.lower()) not in _SCORES:
            raise ValueError(
                f"score must be one of {[*_SCORES]}, got {score!r:.60}; 'rmse' and 'mae' are "
                f"metrics of Misfit"
            )
        if not isinstance(transform, str | None) or transform not in _TRANSFORMS:
            raise ValueError(f"transform must be one of {[*_TRANSFORMS]}, got {transform!r:.60}")
        if transform == "log" and name != "nse":
            raise ValueError(
                f"score {name!r} with transform='log' would depend on the observations' unit; use "
                f"transform='sqrt' or 'inverse'"
            )
        self._observations = Observations.validate(observed)
        self._observations.reject_grid("an Efficiency")
        self._bind(name, transform)

    @np.errstate(all="ignore")
    def _bind(self, score: str, transform_name: str | None) -> None:
        observations, transform = self._observations, _TRANSFORMS[transform_name]
        self._score, self._transform = score, transform_name
        is_observed = ~np.isnan(matrix := observations.matrix)

        def compute_means(values: Floats) -> Floats:
            return np.sum(values / is_observed.sum(axis=0), 0, where=is_observed, keepdims=True)

        shifts = _SHIFT_FRACTION * compute_means(matrix) * transform.is_shifted
        if transform_name:
            _check_domain(observations, shifts, transform_name)
        values = transform.prepare_observed(matrix + shifts)
        magnitudes = np.max(abs(values), 0, where=is_observed, initial=0, keepdims=True)
        factors = np.ldexp(1.0, -np.maximum(np.frexp(magnitudes)[1], -1000))  # which round nothing
        means = compute_means(values := values * factors)
        deviations = np.sqrt(compute_means((values - means) ** 2))
        _reject_outputs(
            ~(deviations > _RELATIVE_TOLERANCE), "must vary, but are constant or all missing"
        )
        if score != "nse":
            _reject_outputs(
                abs(means) < _RELATIVE_TOLERANCE, "must not have a mean of 0, by which KGE divides"
            )
        # Times these, the squares of the residuals sum to 1 - NSE.
        weights = 1 / deviations / np.sqrt(is_observed.sum(axis=0) * matrix.shape[1])
        fields: Any = {"constants": weights, "shifts": shifts if transform.is_shifted else None}
        fields = {name: flatten_field(observations, field) for name, field in fields.items()}
        self._data = build_data(observations, values, factors, **fields)
        flags = observations.n_outputs > 1, observations.is_observed is not None
        spec = KernelSpec(_SCORES[score][0], transform, FIXED_SCALE, None, *flags)
        self._bind_spec(spec, None, estimate_row_ns(observations, 2 if transform_name else 0.1))

    @property
    def score(self) -> str:
        """``"nse"``, ``"kge"`` or ``"kge_prime"``."""
        return self._score

    @property
    def transform(self) -> str | None:
        """``"sqrt"``, ``"log"``, ``"inverse"`` or None."""
        return self._transform

    def __repr__(self) -> str:
        transform = f", transform={self._transform!r}" if self._transform else ""
        return f"Efficiency({self._score!r}, {self._observations}{transform})"

    @overload
    def __call__(self, predicted: Deep) -> Any: ...
    @overload
    def __call__(self, predicted: Flat) -> float: ...
    @overload
    def __call__(self, predicted: ArrayLike) -> Any: ...
    def __call__(self, predicted: ArrayLike) -> Any:
        """The efficiency: a float for one prediction, (L,) for a stack; -inf for a failed run."""
        value = self._call(predicted, (), ())
        return value if value == value else self._compute_values(predicted, ())

    def per_output(self, predicted: ArrayLike) -> Floats:
        """Each output's efficiency.

        Returns
        -------
        ndarray of shape (n_outputs,) or (L, n_outputs)
            -inf for a failed output.

        Examples
        --------
        >>> cf.Efficiency([[1.0, 1.0], [3.0, 3.0]], "nse").per_output([[1.0, 2.0], [3.0, 2.0]])
        array([1., 0.])
        """
        return self._compute_per_output("per_output", predicted)

    def compute_components(self, predicted: ArrayLike) -> Any:
        """The correlation, the variability and the bias, as the score defines them.

        Returns
        -------
        components
            ``correlation`` is r. ``variability`` is α, or α / β for ``"kge_prime"``. ``bias`` is β
            or, for NSE = 2 α r - α² - bias², (μ_f - μ_y) / σ_y. Each is shaped like the efficiency,
            with a last axis if there are several outputs, and is NaN for a failed output.

        Examples
        --------
        >>> components = cf.Efficiency([1.0, 2.0, 3.0]).compute_components([2.0, 4.0, 6.0])
        >>> components.correlation, components.variability, components.bias
        (1.0, 2.0, 2.0)
        """
        components = {}
        for name in _COMPONENTS[self._score]:
            values: Any = self._compute_per_output(name, predicted)
            if self._observations.n_outputs == 1:
                values = values[:, 0] if values.ndim == 2 else values.item()
            components[name] = values
        return SimpleNamespace(components)

    def residuals(self, predicted: ArrayLike) -> Floats:
        """Observed - predicted, transformed, and scaled so that their squares sum to 1 - NSE.

        Returns
        -------
        ndarray, shaped like `predicted`
            0 where an observation is missing, and NaN in a failed output.

        Examples
        --------
        >>> cf.Efficiency([1.0, 1.0, 3.0, 3.0]).residuals([1.0, 0.0, 3.0, 4.0])
        array([ 0. ,  0.5,  0. , -0.5])
        """
        return self._compute_array("residuals", predicted, ())

    def gradient(self, predicted: ArrayLike) -> Floats:
        """∂ efficiency / ∂predicted.

        Returns
        -------
        ndarray, shaped like `predicted`
            0 where an observation is missing, and NaN in a failed output. A derivative that does
            not exist is 0: that of KGE at a perfect fit, those of r and α at a constant prediction,
            and that of ``"sqrt"`` at 0.

        Examples
        --------
        >>> cf.Efficiency([1.0, 1.0, 3.0, 3.0], "nse").gradient([1.0, 0.0, 3.0, 4.0])
        array([ 0. ,  0.5,  0. , -0.5])
        """
        return self._compute_array("gradient", predicted, ())

    def compute_value_and_gradient(self, predicted: ArrayLike) -> tuple[Any, Any]:
        """The efficiency and its `gradient`, in one call.

        Returns
        -------
        value : float, or ndarray of shape (L,)
        gradients
            Its attribute `predicted` is shaped like that argument, and NaN for a failed member.

        Examples
        --------
        >>> value, gradients = cf.Efficiency([1.0, 3.0], "nse").compute_value_and_gradient([1, 3])
        >>> value, gradients.predicted
        (1.0, array([0., 0.]))
        """
        return self._compute_value_and_gradient(predicted, ())

    def _make_operation(self, name: str, spec: KernelSpec) -> Operation:
        if component := _COMPONENTS[self._score].get(name):
            return make_moment_operation("per_output", spec._replace(formula=component))
        return make_moment_operation(name, spec)

    def _explain_no_least_squares(self) -> str:
        return "" if self._score == "nse" else f"the score is {self._score!r}"

    def _build_data(self) -> KernelData:
        return self._data

    def _describe_compiled_calls(self) -> tuple[Callable[..., Any], tuple[Hashable, ...], str]:
        return make_score_call, (make_moment_operation, self._spec), ""

    def _get_state(self) -> dict[str, Any]:
        return super()._get_state() | {"score": self._score, "transform": self._transform}

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._bind(state["score"], state["transform"])


def _check_domain(observations: Observations, shifts: Floats, transform: str) -> None:
    """Name the lowest value, since a code such as -999 takes all the others out of the domain."""
    matrix, is_shifted = observations.matrix, _TRANSFORMS[transform].is_shifted
    is_valid = matrix + shifts > 0 if is_shifted else matrix >= 0
    rule = "positive once a hundredth of their mean is added" if is_shifted else "non-negative"
    is_valid |= matrix > np.fmin.reduce(matrix)
    observations.require_where_observed(
        matrix, is_valid, "the observations", f"{rule}, for {transform!r}"
    )


def _reject_outputs(is_invalid: Any, rule: str) -> None:
    if is_invalid.any():
        location = f", in output {is_invalid.argmax()}" if is_invalid.size > 1 else ""
        raise ValueError(f"the observations of an Efficiency {rule}{location}")
