"""Whitening by matrix products, for a dense factor that is too large for a core's cache.

The products run between direct kernels, which take their results as the arguments of a substitute
covariance. So every operation works here, and no formula is written again.
"""

import functools
import math
from typing import Any

import numpy as np

from calib_fast._compiler.jit import inline
from calib_fast._kernels.formulas import Covariance, KernelSpec, Parameter
from calib_fast._kernels.scoring.binding import POSITIONAL_NAMES
from calib_fast._kernels.scoring.data import Frame, copy_values
from calib_fast._types import Floats
from calib_fast.covariance.dense import Dense
from calib_fast.covariance.series import SeriesCorrelation, fill_precisions

_UNUSED = (None,) * len(POSITIONAL_NAMES)


@inline
def _copy_product(frame: Frame, values: Floats, out: Floats) -> float:
    copy_values(frame.arguments[0].field.values, out, len(frame.data.observed))
    return 0.0


@inline
def _copy_adjoint(frame: Frame, z: Floats, gradient: Floats, out: Floats, sinks: Any) -> Any:
    """`gradient` is that of the first argument, so its sink takes it back to Python."""
    size, sink = len(frame.data.observed), sinks[0].values
    copy_values(gradient, sink, min(size, len(sink)))
    copy_values(frame.arguments[1].field.values, out, size)
    return 0.0, 0.0


_PRODUCTS = [
    Parameter(name, -math.inf, math.inf, "", True, True) for name in ("product", "adjoint")
]
_PRECOMPUTED = Covariance(
    (*_PRODUCTS,), _copy_product, _copy_adjoint, _copy_product, fill_precisions
)


class ProductKernels:
    """`run`, with its first argument bound, is a `DirectKernel` for calls without arguments."""

    def __init__(self, spec: KernelSpec, correlation: SeriesCorrelation, bind_kernel: Any) -> None:
        self._correlation, self._shape = correlation, correlation.observations.matrix.shape
        precomputed = spec._replace(covariance=_PRECOMPUTED)
        self._get_kernel = functools.cache(lambda name: bind_kernel(name, precomputed, True))
        self._scale = bind_kernel("scaled", spec._replace(covariance=None), False)

    def run(self, name: str, predicted: Any, arguments: Any, outputs: tuple[Any, ...]) -> float:
        if type(predicted) is not np.ndarray:
            return math.nan
        z = np.empty(predicted.shape)
        if self._scale(predicted, (), (None, z)) != 0:
            return math.nan
        is_stack = predicted.size > math.prod(self._shape) or (len(predicted) == 1)
        shape, apply = (-1,) * is_stack + self._shape, self._correlation.apply_factors
        with np.errstate(all="ignore"):
            if name == "sample":
                product = apply(Dense.colorize, outputs[1].reshape(shape))
            else:
                product = apply(Dense.whiten, z.reshape(shape))
            adjoint = incoming = product
            if name.endswith("gradient"):
                incoming = np.empty(product.shape)
                results = None, z, *_UNUSED, incoming
                self._get_kernel("partials")(predicted, (*_UNUSED, product, product), results)
            if name.endswith("gradient") or name == "leave_one_out":
                adjoint = apply(Dense.apply_transposed, incoming)
        return self._get_kernel(name)(predicted, (*_UNUSED, product, adjoint), outputs)
