"""A metric, or a user's function, together with its validated arguments."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from calib_fast._compiler.jit import is_compiled
from calib_fast._dispatch.kernel_data import UNIT_FACTORS, build_data, estimate_row_ns
from calib_fast._kernels.formulas import DIFFERENCE, KernelSpec, Parameter
from calib_fast._kernels.scoring.custom import USER_NS_PER_VALUE, make_user_distance
from calib_fast._kernels.scoring.data import NO_INTS, KernelData
from calib_fast._kernels.scoring.distance import make_distance_operation
from calib_fast._kernels.scoring.operation import Operation, make_pair_function
from calib_fast._kernels.scoring.residuals import FIXED_SCALE, UNIT_SCALE
from calib_fast._types import Bools, Floats, Reals
from calib_fast._validation.arrays import require, validate_floats, validate_number
from calib_fast._validation.observations import Observations
from calib_fast._validation.parameters import is_in_domain, validate_default
from calib_fast.covariance.base import Correlation
from calib_fast.covariance.noise import NoiseModel
from calib_fast.metrics import METRICS, Metric, MetricFunction, find_metric_name, get_metric

WEIGHTS = Parameter("weights", 0, sys.float_info.max, "finite and non-negative", True, True, -2)


def validate_metric_name(metric: Any) -> str:
    if not isinstance(metric, str):
        raise TypeError(f"metric must be a name or a callable, got {metric!r:.60}")
    if (name := find_metric_name(metric)) is None:
        raise ValueError(
            f"metric must be a callable or one of {', '.join(METRICS)}, got {metric!r}; "
            f"for NSE or KGE, use Efficiency"
        )
    return name


def find_unscaled_name(metric: Any, *arguments: Any) -> str | None:
    """The name of a built-in metric that needs no arguments, and was given none."""
    for argument in arguments:
        if argument is not None:
            return None
    name = find_metric_name(metric)
    return None if name is None or METRICS[name].scaled_by else name


def _reject_unused(label: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{label} does not use {name}; leave it out, or change the metric")


@dataclass(eq=False)
class BoundMetric:
    """A built-in metric for models shaped like `observations`."""

    observations: Observations
    name: str
    output_weights: Floats | None = None
    weights: Floats | None = None
    noise: NoiseModel | None = None

    def __reduce__(self) -> Any:
        """For Dask. What is cached holds compiled functions, which do not pickle."""
        return restore_metric, (self.observations, self.get_state())

    @classmethod
    def validate(
        cls, observations: Observations, name: str, omega: Any, weights: Any, covariance: Any
    ) -> Self:
        row, label = METRICS[name], f"metric {name!r}"
        optional = {"weights": weights, "covariance": covariance}
        if row.scaled_by in optional and optional.pop(row.scaled_by) is None:
            raise ValueError(f"{label} needs {row.scaled_by}=")
        _reject_unused(label, **optional, output_weights=None if row.weight_power else omega)
        if row.by_output:
            observations.reject_grid(label)
        metric = cls(observations, name, _validate_output_weights(observations, omega))
        metric.weights = validate_default(observations, WEIGHTS, weights)
        if row.scaled_by == "observed":
            matrix, rule = observations.matrix, f"non-zero, since {label} divides by them"
            is_valid = np.abs(matrix) >= sys.float_info.min
            observations.require_where_observed(matrix, is_valid, "the observations", rule)
        elif row.scaled_by == "covariance":
            metric.noise = NoiseModel.validate(observations, None, covariance)
            if not {"sigma", *(p.name for p in metric.spec.parameters)} <= {*metric.noise.defaults}:
                raise ValueError(f"{label} needs both sigma and rho in its AR1 covariance")
        return metric

    @property
    def row(self) -> Metric:
        return get_metric(self.name)

    @property
    def correlation(self) -> Correlation | None:
        return self.noise.correlation if self.noise else None

    @functools.cached_property
    def factors(self) -> Floats:
        """What multiplies the residuals, as a matrix that broadcasts to the observations."""
        observations, factors = self.observations, UNIT_FACTORS
        if self.row.scaled_by == "observed":
            is_observed = observations.observed_mask.reshape(observations.matrix.shape)
            factors = 1 / np.where(is_observed, observations.matrix, 1.0)
        elif self.noise is not None and self.noise.sigma is not None:
            factors = 1 / self.noise.sigma
        for weights in self.weights, self.output_weights:
            if weights is not None:
                factors = factors * weights ** (self.row.weight_power or 0)
        return factors

    @property
    def is_scaled(self) -> bool:
        return self.factors is not UNIT_FACTORS

    @property
    def by_output(self) -> bool:
        return self.row.by_output and self.observations.n_outputs > 1

    @property
    def spec(self) -> KernelSpec:
        spec = self.row.make_spec(self.observations.n_outputs > 1)
        return spec._replace(
            scale=FIXED_SCALE if self.is_scaled else UNIT_SCALE,
            covariance=self.correlation.kernels if self.correlation else None,
            skips_missing=self.observations.is_observed is not None,
        )

    make_operation = staticmethod(make_distance_operation)

    def make_pair_function(self, skips_missing: bool) -> Callable[..., float]:
        """The compiled distance between flat models; NaN in the first is missing, or fails."""
        spec = self.spec._replace(skips_missing=skips_missing)
        return make_pair_function(make_distance_operation("value", spec))

    def build_data(self, observed: Floats) -> KernelData:
        fields = {} if self.correlation is None else self.correlation.build_data_fields(False)
        defaults = [self.noise.defaults.get(p.name) for p in self.spec.parameters if self.noise]
        return build_data(self.observations, observed, self.factors, defaults, **fields)

    @property
    def row_ns(self) -> float:
        return estimate_row_ns(self.observations, getattr(self.correlation, "ns_per_value", 0))

    @property
    def is_divisible(self) -> bool:
        """Whether the distances over the parts of a model give the whole, by `row.join`."""
        return self.row.join is not None and not self.by_output and self.correlation is None

    def select_rows(self, rows: slice) -> Self:
        """The metric over some positions along a model's first axis."""

        def cut(matrix: Any) -> Any:
            return matrix if matrix is None or len(matrix) == 1 else matrix[rows]

        noise = self.noise and self.noise._replace(sigma=cut(self.noise.sigma))
        observations = self.observations.select_rows(rows)
        return replace(self, observations=observations, weights=cut(self.weights), noise=noise)

    def exclude_cells(self, is_excluded: Bools | None) -> Self:
        """The metric without the cells of a flat mask."""
        if is_excluded is None:
            return self
        observations = self.observations.exclude_cells(is_excluded)
        noise = self.noise and self.noise.restrict_to(observations)
        return replace(self, observations=observations, noise=noise)

    def get_state(self) -> dict[str, Any]:
        weights = {"output_weights": self.output_weights, "weights": self.weights}
        return {"metric": self.name, "noise": self.noise and self.noise.get_state(), **weights}


@dataclass(eq=False)
class UserMetric:
    """A user's function, which sees the rows that have observations."""

    observations: Observations
    function: MetricFunction
    correlation = None

    def __post_init__(self) -> None:
        self.rows: Any = slice(None)
        if self.observations.is_observed is not None:
            by_row = self.observations.is_observed.reshape(len(self.observations.values), -1)
            self.rows = by_row.any(axis=1)
            if not by_row[self.rows].all():
                row = np.flatnonzero(self.rows & ~by_row.all(axis=1))[0]
                raise ValueError(
                    f"a callable metric needs the same observations missing in every output, but "
                    f"row {row} has missing values or inactive cells in only some; "
                    f"flatten the models"
                )

    @property
    def is_compiled(self) -> bool:
        return is_compiled(self.function)

    @property
    def spec(self) -> KernelSpec:
        return KernelSpec((self.function, len(self.observations.shape)), DIFFERENCE, FIXED_SCALE)

    @staticmethod
    def make_operation(name: str, spec: KernelSpec) -> Operation:
        if name != "value":
            result = name.removeprefix("value_and_")
            raise ValueError(f"a callable metric is the whole distance, so it has no {result}")
        return make_user_distance(*spec.formula)

    def make_pair_function(self, skips_missing: bool) -> Callable[..., float]:
        return make_pair_function(self.make_operation("value", self.spec))

    def build_data(self, observed: Floats) -> KernelData:
        is_observed = self.observations.is_observed
        indices = NO_INTS if is_observed is None else np.flatnonzero(is_observed)
        return build_data(self.observations, observed, indices=indices)

    @property
    def row_ns(self) -> float:
        return USER_NS_PER_VALUE * self.observations.count

    def exclude_cells(self, is_excluded: Bools | None) -> Self:
        return replace(self, observations=self.observations.exclude_cells(is_excluded))

    def get_state(self) -> dict[str, Any]:
        return {"metric": self.function}

    def copy_observed(self, flat: Any) -> Floats:
        """A copy of flat models as the function is to see them."""
        models = flat.reshape(len(flat), *self.observations.shape)
        return np.array(models[:, self.rows], np.float64, order="C")

    def score_block(self, block: Reals, out: Floats, rows: slice) -> None:
        """In Python, the distances from the observations to some flat models."""
        observed = self.copy_observed(self.observations.values.reshape(1, -1))[0]
        for row in range(len(block)):
            model = self.copy_observed(block[row : row + 1])[0]
            out[row] = self(observed, model) if np.isfinite(model).all() else np.inf

    def __call__(self, observed: Floats, predicted: Floats) -> float:
        value = self.function(observed.copy(), predicted.copy())
        if type(value) is not float:
            value = validate_number(value, "what the metric returns")
        return value if value == value else np.inf


type AnyMetric = BoundMetric | UserMetric


def validate_metric(
    observations: Observations, metric: Any, output_weights: Any, weights: Any, covariance: Any
) -> AnyMetric:
    if callable(metric):
        arguments = {"output_weights": output_weights, "weights": weights, "covariance": covariance}
        _reject_unused("a callable metric", **arguments)
        return UserMetric(observations, metric)
    name = validate_metric_name(metric)
    return BoundMetric.validate(observations, name, output_weights, weights, covariance)


def restore_metric(observations: Observations, state: dict[str, Any]) -> AnyMetric:
    if callable(metric := state["metric"]):
        return UserMetric(observations, metric)
    noise = state["noise"] and NoiseModel.from_state(observations, state["noise"])
    return BoundMetric(observations, metric, state["output_weights"], state["weights"], noise)


def _validate_output_weights(observations: Observations, output_weights: Any) -> Floats | None:
    if output_weights is None:
        return None
    observations.reject_grid("output_weights")
    omega, m = validate_floats(output_weights, "output_weights"), observations.n_outputs
    if omega.shape not in ((), (m,)):
        raise ValueError(f"output_weights has shape {omega.shape}, expected one per output: {(m,)}")
    observations.adopt_labels(output_weights, "output_weights", [1], WEIGHTS.unit_power)
    require(is_in_domain(WEIGHTS, omega), omega, "output_weights", WEIGHTS.domain)
    return np.ones(m) * omega
