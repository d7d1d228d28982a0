"""The one class behind every family of errors."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._dispatch.kernel_data import (
    UNIT_FACTORS,
    build_data,
    estimate_row_ns,
    flatten_field,
)
from calib_fast._dispatch.kernel_score import Arguments, KernelScore
from calib_fast._kernels.formulas import Family, KernelSpec
from calib_fast._kernels.scoring.binding import POSITIONAL_NAMES
from calib_fast._kernels.scoring.data import KernelData
from calib_fast._kernels.scoring.jitted import make_score_call
from calib_fast._kernels.scoring.likelihood import make_likelihood_operation, name_operation
from calib_fast._kernels.scoring.residuals import FIXED_SCALE
from calib_fast._runtime.memory import check_memory
from calib_fast._types import Deep, Flat, Floats, Seed
from calib_fast._validation.arrays import require, validate_floats
from calib_fast._validation.observations import Observations
from calib_fast._validation.parameters import is_in_domain, validate_default
from calib_fast.covariance.noise import NoiseModel
from calib_fast.covariance.scale import SIGMA_SCALE

type Value = ArrayLike | None
type Conditioning = Literal["leave_one_out", "sequential"]

_REMEDIES = {"rho": "it needs covariance=AR1(...)", "dof": "it needs a StudentTLikelihood"}


class Likelihood(KernelScore):
    """The methods that every built-in likelihood shares.

    Every method takes one prediction or a stack, and the call-time parameters:

    `sigma`
        Replaces the constructor's, and broadcasts like it. With as many axes as a stack, it is
        one for each member: (L, 1), or (L, 1, n_outputs).
    `rho`
        For an `AR1` covariance: one value, or one for each output or member.
    `dof`
        For Student's t: one value, or one for each member.

    A value outside the domain (σ ≤ 0, abs(ρ) ≥ 1, dof ≤ 0, NaN) counts as a failed run.

    Examples
    --------
    >>> loglike = cf.GaussianLikelihood([1.0, 2.0])
    >>> loglike.residuals([[0.0, 2.0], [0.0, 2.0]], sigma=[[0.5], [-1.0]])
    array([[ 2.,  0.],
           [nan, nan]])
    """

    _family: ClassVar[Family]
    _noise: NoiseModel
    _parameters: dict[str, Floats]
    """The family's own, where the constructor gave them."""

    def __init__(
        self,
        observed: ArrayLike,
        sigma: ArrayLike | None = None,
        *,
        covariance: Any = None,
        **parameters: Any,
    ) -> None:
        """`parameters` are the family's own, or None."""
        family, observations = self._family, Observations.validate(observed)
        observations.reject_grid("a likelihood")
        if family.observed_domain:
            (domain, is_valid), values = family.observed_domain, observations.values
            require(is_valid(values) | ~observations.observed_mask, values, "observed", domain)
        if not family.has_scale and (sigma is not None or covariance is not None):
            raise TypeError(f"{type(self).__name__} has no scale, so takes no sigma or covariance")
        noise = NoiseModel.validate(observations, sigma, covariance, family.transform.keeps_unit)
        defaults = {
            p.name: validate_default(observations, p, parameters.pop(p.name, None))
            for p in family.parameters
        }
        self._reject_unknown(parameters)
        self._observations = observations
        self._bind(noise, {name: value for name, value in defaults.items() if value is not None})

    def _bind(self, noise: NoiseModel, parameters: dict[str, Floats]) -> None:
        family, correlation = self._family, noise.correlation
        scale = SIGMA_SCALE if family.has_scale and not noise.is_matrix else FIXED_SCALE
        self._noise, self._parameters = noise, parameters
        covariance = correlation.kernels if correlation else None
        ns_per_value = family.ns_per_value + (correlation.ns_per_value if correlation else 0)
        has_missing = self._observations.is_observed is not None
        spec = KernelSpec(family, family.transform, scale, covariance, False, has_missing)
        self._bind_spec(spec, correlation, estimate_row_ns(self._observations, ns_per_value))

    def __repr__(self) -> str:
        correlation = self._correlation
        errors = f"{correlation.kind} correlation" if correlation else "independent errors"
        return f"{type(self).__name__}({self._observations}, {errors})"

    @overload
    def __call__(self, predicted: Deep, *args: Value, **named: Value) -> Any: ...
    @overload
    def __call__(self, predicted: Flat, *args: Value, **named: Value) -> float: ...
    @overload
    def __call__(self, predicted: ArrayLike, *args: Value, **named: Value) -> Any: ...
    def __call__(  # type: ignore[misc]
        self,
        predicted: ArrayLike,
        sigma: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        dof: ArrayLike | None = None,
        **named: ArrayLike | None,
    ) -> Any:
        """log L: a float for one prediction, (L,) for a stack; -inf for a failed run."""
        if sigma is None and rho is None and dof is None and not named:
            value = self._call(predicted, (), ())
            return value if value == value else self._compute_values(predicted, ())
        arguments = self._order_arguments(sigma, rho, dof, named) if named else (sigma, rho, dof)
        value = self._call_with_arguments(predicted, arguments, ())
        return value if value == value else self._compute_values(predicted, arguments)

    def _order_arguments(self, sigma: Any, rho: Any, dof: Any, named: dict[str, Any]) -> Arguments:
        if not named:
            return () if sigma is None and rho is None and dof is None else (sigma, rho, dof)
        others = [named.pop(name, None) for name in self._call_names[len(POSITIONAL_NAMES) :]]
        self._reject_unknown(named)
        return sigma, rho, dof, *others

    def _reject_unknown(self, parameters: dict[str, Any]) -> None:
        if parameters:
            raise TypeError(f"{type(self).__name__} has no parameter {next(iter(parameters))!r}")

    @functools.cached_property
    def _defaults(self) -> dict[str, Floats]:
        return self._noise.defaults | self._parameters

    @property
    def _is_complete(self) -> bool:
        return all(parameter.name in self._defaults for parameter in self._spec.parameters)

    def _check_argument_names(self, names: list[str]) -> None:
        accepted, defaults = [parameter.name for parameter in self._spec.parameters], self._defaults
        for name in self._call_names:
            if name in accepted and name not in names and name not in defaults:
                raise ValueError(f"{name} was not given at construction, so the call needs {name}=")
            if name in names and name not in accepted:
                reason = _REMEDIES.get(name, "the covariance matrix already sets it")
                if not self._family.has_scale:
                    reason = f"{type(self).__name__} does not use it"
                raise ValueError(f"{name} cannot be given at this call: {reason}")

    def residuals(
        self,
        predicted: ArrayLike,
        sigma: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        dof: ArrayLike | None = None,
        **named: ArrayLike | None,
    ) -> Floats:
        """The standardized residuals: (observed - predicted) / σ, whitened if correlated.

        Returns
        -------
        ndarray, shaped like `predicted`
            0 where an observation is missing, and NaN in a failed output.

        Examples
        --------
        >>> cf.GaussianLikelihood([1.0, 2.0], sigma=0.5).residuals([0.0, 2.5])
        array([ 2., -1.])
        """
        arguments = self._order_arguments(sigma, rho, dof, named)
        return self._compute_array("residuals", predicted, arguments)

    def pointwise(
        self,
        predicted: ArrayLike,
        sigma: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        dof: ArrayLike | None = None,
        *,
        conditioning: Conditioning = "leave_one_out",
        **named: ArrayLike | None,
    ) -> Floats:
        """log p(y_i | all other observations), for LOO and WAIC.

        For independent errors these are the terms of log L. For correlated Gaussian ones, with
        g = Σ⁻¹ r and c = diag Σ⁻¹, they are -½ log(2π / c_i) - ½ g_i² / c_i.

        Parameters
        ----------
        conditioning : "leave_one_out" or "sequential"
            ``"sequential"`` conditions on the earlier observations only, so the terms sum to log L.
            Student-t errors with `AR1` have no other closed form.

        Returns
        -------
        ndarray, shaped like `predicted`
            0 where an observation is missing, and -inf in a failed output.

        Examples
        --------
        >>> cf.GaussianLikelihood([1.0, 2.0], sigma=1.0).pointwise([1.0, 3.0]).round(4)
        array([-0.9189, -1.4189])
        """
        name = name_operation("pointwise", self._spec, conditioning)
        return self._compute_array(name, predicted, self._order_arguments(sigma, rho, dof, named))

    def gradient(
        self,
        predicted: ArrayLike,
        sigma: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        dof: ArrayLike | None = None,
        *,
        wrt: Literal["predicted", "sigma"] = "predicted",
        **named: ArrayLike | None,
    ) -> Floats:
        """∂ log L / ∂predicted at fixed σ, or with ``wrt="sigma"`` ∂ log L / ∂σ_ij.

        Returns
        -------
        ndarray, shaped like `predicted`
            0 where an observation is missing, and NaN in a failed output. For a σ that several
            observations share, sum their entries.

        Examples
        --------
        >>> cf.GaussianLikelihood([1.0, 2.0], sigma=0.5).gradient([0.0, 2.5])
        array([ 4., -2.])
        """
        name = name_operation("gradient", self._spec, wrt=wrt)
        return self._compute_array(name, predicted, self._order_arguments(sigma, rho, dof, named))

    def compute_value_and_gradient(
        self,
        predicted: ArrayLike,
        sigma: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        dof: ArrayLike | None = None,
        **named: ArrayLike | None,
    ) -> tuple[Any, Any]:
        """log L, and its gradient in `predicted` and in every parameter that the call gives.

        Returns
        -------
        value : float, or ndarray of shape (L,)
        gradients
            An attribute for each argument, in its shape: ``gradients.predicted``,
            ``gradients.sigma`` and so on. For a stack each has a leading axis L, and is NaN for a
            failed member.

        Examples
        --------
        >>> loglike = cf.GaussianLikelihood([1.0, 2.0])
        >>> value, gradients = loglike.compute_value_and_gradient([0.0, 2.5], sigma=0.5)
        >>> round(value, 4), gradients.predicted, gradients.sigma
        (-2.9516, array([ 4., -2.]), 6.0)
        """
        arguments = self._order_arguments(sigma, rho, dof, named)
        return self._compute_value_and_gradient(predicted, arguments)

    def sample(
        self,
        predicted: ArrayLike,
        sigma: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        dof: ArrayLike | None = None,
        *,
        seed: Seed = None,
        **named: ArrayLike | None,
    ) -> Floats:
        """`predicted` with this noise, as the data might have been: for predictive checks.

        Returns
        -------
        ndarray, shaped like `predicted`
            NaN where an observation is missing, as in the data, and in a failed output.

        Examples
        --------
        >>> loglike = cf.GaussianLikelihood(np.zeros(10_000), sigma=2.0)
        >>> print(loglike.sample(np.zeros(10_000), seed=0).std().round(1))
        2.0
        """
        family, arguments = self._family, self._order_arguments(sigma, rho, dof, named)
        generator = np.random.default_rng(seed)
        is_doubles = type(predicted) is np.ndarray and predicted.dtype == np.float64
        if is_doubles and not family.parameters and np.size(predicted) <= self._max_serial_size:
            out = np.array(family.draw(generator, predicted), float, order="C")
            if self._get_kernel("sample", bool(arguments))(predicted, arguments, (None, out)) != 0:
                self._dispatch("sample", self._validate_call(predicted, arguments), (None, out))
            return out
        call = self._validate_call(predicted, arguments)
        check_memory(2 * 8 * call.predicted.size, "the result", "pass fewer members at a time")
        values, given = [], dict(zip(self._call_names, call.arguments, strict=False))
        for p in family.parameters:
            value = self._parameters[p.name] if given.get(p.name) is None else given[p.name]
            # The kernel marks a member with an invalid parameter as failed, whatever is drawn.
            values.append(np.where(is_in_domain(p, value), value, np.clip(1, p.lowest, p.highest)))
        array = validate_floats(call.predicted, "predicted")
        draws = family.draw(generator, array.reshape(-1, *self._observations.matrix.shape), *values)
        out = np.require(draws, float, ["C", "O"]).reshape(array.shape)  # never a view of predicted
        self._dispatch("sample", call._replace(predicted=array), (None, out))
        return out

    def _explain_no_least_squares(self) -> str:
        return "" if self._family.to_deviance else super()._explain_no_least_squares()

    def _compute_least_squares_residuals(self, predicted: Any) -> Floats:
        return self._compute_array("deviances", predicted, ())

    _make_operation = staticmethod(make_likelihood_operation)

    def _build_data(self) -> KernelData:
        family, observations, correlation = self._family, self._observations, self._correlation
        factors = UNIT_FACTORS if self._noise.sigma is None else 1 / self._noise.sigma
        log_factors = np.log(factors)
        fields = correlation.build_data_fields(has_density=True) if correlation else {}
        fields["log_factors"] = flatten_field(observations, log_factors)
        fields["log_factor_sum"] = observations.sum_observed(log_factors)
        if family.compute_constants:
            constants = family.compute_constants(observations.matrix)
            constant_sum = fields.get("constant_sum", 0) + observations.sum_observed(constants)
            fields |= {"constants": constants.ravel(), "constant_sum": constant_sum}
        if len(self._parameters) == len(family.parameters):
            values = [self._parameters[p.name].item() for p in family.parameters]
            fields["log_normalizer"] = family.log_normalizer(*values)
        observed = family.transform.prepare_observed(observations.matrix)
        defaults = [self._defaults.get(p.name) for p in self._spec.parameters]
        return build_data(observations, observed, factors, defaults, **fields)

    def _describe_compiled_calls(self) -> tuple[Callable[..., Any], tuple[Hashable, ...], str]:
        return make_score_call, (make_likelihood_operation, self._spec), ""

    def _get_state(self) -> dict[str, Any]:
        own = {"noise": self._noise.get_state(), "parameters": self._parameters}
        return super()._get_state() | own

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._bind(NoiseModel.from_state(self._observations, state["noise"]), state["parameters"])
