"""The metrics: each is a row of `METRICS`, and a `Reduction` of e and y."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from calib_fast._compiler.jit import inline
from calib_fast._compiler.vector import add_by_fma, fma, maximum, minimum, sign, sqrt, where
from calib_fast._kernels.formulas import DIFFERENCE, PREDICTION, KernelSpec, Reduction, Transform
from calib_fast._kernels.scoring.residuals import UNIT_SCALE
from calib_fast._types import Floats

type MetricFunction = Callable[[Floats, Floats], float]


class Metric(NamedTuple):
    """A distance. With only its first field it works on every path, by its slowest kernel."""

    reduction: Reduction
    aliases: tuple[str, ...] = ()
    transform: Transform = DIFFERENCE
    scaled_by: Literal["observed", "weights", "covariance"] | None = None
    by_output: bool = False
    """Whether it is the sum of each output's own distance."""
    weight_power: float | None = None
    """A weight multiplies e by this power of itself; None if it takes no weights."""
    is_norm: bool = False
    """Whether it grows with the sum of the squares of its residuals, and with nothing else."""
    output_term: Reduction | None = None
    """What `per_output` reports, if not `reduction`."""

    # Fast paths for pairs, each of which is off unless the metric opts in.
    is_tiled: bool = False
    """The tiled kernel, for one accumulator that equal values of e and y leave unchanged."""
    bound_error: Callable[[Floats, int], Floats] | None = None
    """Centering, so that scaled models are tiled too. ``bound_error(norms, count)`` bounds the
    distance of `count` residuals of that Euclidean norm."""
    counts_bits: bool = False
    """Bit packing, if on cells of 0 and 1 the accumulator counts those that differ."""
    join: np.ufunc | None = None
    """Comparing long models in parts on Dask: it gives the distance from those of two parts."""

    def make_spec(self, has_outputs: bool) -> KernelSpec:
        return KernelSpec(
            self.reduction, self.transform, UNIT_SCALE, None, self.by_output and has_outputs
        )


_SUM_OF_MAGNITUDES = Reduction(
    ("sum",),
    accumulate=inline(lambda state, e, y: (add_by_fma(state[0], abs(e)),)),
    finalize=inline(lambda total: total),
    differentiate=inline(lambda e, y, total: sign(e)),
    propagates_nan=True,
)
_SUM_OF_SQUARES = Reduction(
    ("sum",),
    accumulate=inline(lambda state, e, y: (fma(e, e, state[0]),)),
    finalize=inline(lambda total: total),
    differentiate=inline(lambda e, y, total: 2.0 * e),
    propagates_nan=True,
)
_NORM = _SUM_OF_SQUARES._replace(
    finalize=inline(lambda total: sqrt(total)),
    differentiate=inline(lambda e, y, total: e * where(total > 0.0, 1.0 / sqrt(total), 0.0)),
    degree=1,
)
_ROOT_MEAN_SQUARE = Reduction(
    ("sum", "sum"),
    accumulate=inline(lambda state, e, y: (fma(e, e, state[0]), state[1] + 1.0)),
    finalize=inline(lambda total, n: sqrt(total / maximum(n, 1.0))),
    differentiate=inline(lambda e, y, total, n: e * where(total > 0.0, 1.0 / sqrt(total * n), 0.0)),
    degree=1,
    propagates_nan=True,
)
_MEAN_MAGNITUDE = _ROOT_MEAN_SQUARE._replace(
    accumulate=inline(lambda state, e, y: (state[0] + abs(e), state[1] + 1.0)),
    finalize=inline(lambda total, n: total / maximum(n, 1.0)),
    differentiate=inline(lambda e, y, total, n: sign(e) / maximum(n, 1.0)),
)
_LARGEST_MAGNITUDE = Reduction(
    ("maximum",),
    accumulate=inline(lambda state, e, y: (maximum(abs(e), state[0]),)),
    finalize=inline(lambda largest: largest),
    differentiate=inline(lambda e, y, largest: where(abs(e) == largest, sign(e), 0.0)),
)


@inline
def _finalize_cosine(ff: float, fy: float, yy: float) -> float:
    """NaN, which makes the driver rescale, where a sum has overflowed or underflowed."""
    cosine = fy / ff * (sqrt(ff) / sqrt(yy))  # exactly 1 for equal models
    is_in_range = (ff > 1e-290) & (yy > 1e-290) & (ff + yy < math.inf)
    return where(is_in_range, minimum(maximum(1.0 - cosine, 0.0), 2.0), math.nan)


_COSINE = Reduction(
    ("sum", "sum", "sum"),
    accumulate=inline(lambda s, f, y: (fma(f, f, s[0]), fma(f, y, s[1]), fma(y, y, s[2]))),
    finalize=_finalize_cosine,
    differentiate=inline(lambda f, y, ff, fy, yy: (f * (fy / ff) - y) / (sqrt(ff) * sqrt(yy))),
    degree=0,
    propagates_nan=True,
)

_EUCLIDEAN = Metric(
    _NORM,
    weight_power=0.5,
    is_norm=True,
    is_tiled=True,
    bound_error=lambda norms, count: norms,
    counts_bits=True,
    join=np.hypot,
)
_LEAST_SQUARES = _EUCLIDEAN._replace(by_output=True)

METRICS = {
    "euclidean": _EUCLIDEAN._replace(output_term=_SUM_OF_SQUARES),
    "l1": Metric(
        _SUM_OF_MAGNITUDES,
        ("cityblock", "manhattan"),
        weight_power=1,
        is_tiled=True,
        bound_error=lambda norms, count: math.sqrt(count) * norms,
        counts_bits=True,
        join=np.add,
    ),
    "least_squares": _LEAST_SQUARES._replace(aliases=("ls",)),
    "relative_least_squares": _LEAST_SQUARES._replace(
        aliases=("relativels",), scaled_by="observed"
    ),
    "weighted_least_squares": _LEAST_SQUARES._replace(aliases=("weightedls",), scaled_by="weights"),
    "mahalanobis": _LEAST_SQUARES._replace(scaled_by="covariance"),
    "rmse": Metric(_ROOT_MEAN_SQUARE, weight_power=0.5, is_norm=True),
    "mae": Metric(_MEAN_MAGNITUDE, weight_power=1),
    "chebyshev": Metric(
        _LARGEST_MAGNITUDE,
        weight_power=1,
        is_tiled=True,
        bound_error=lambda norms, count: norms,
        join=np.maximum,
    ),
    "cosine": Metric(_COSINE, transform=PREDICTION),
}

_INTERNAL_METRICS = {
    # Squaring doubles a relative error, and (a + b)² ≤ 2 a² + 2 b².
    "sqeuclidean": _EUCLIDEAN._replace(
        reduction=_SUM_OF_SQUARES, bound_error=lambda norms, count: 8 * norms**2, join=np.add
    )
}


def get_metric(name: str) -> Metric:
    """By its canonical name, including those that only the package itself uses."""
    return METRICS.get(name) or _INTERNAL_METRICS[name]


def find_metric_name(metric: Any) -> str | None:
    """The canonical name of a metric that is given by any name, in any letter case."""
    if not isinstance(metric, str):
        return None
    if (name := metric.lower()) in METRICS:
        return name
    return next((key for key, row in METRICS.items() if name in row.aliases), None)
