"""A likelihood made of the user's own density."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._compiler.jit import is_compiled
from calib_fast._dispatch.kernel_data import build_data
from calib_fast._dispatch.score import Score
from calib_fast._dispatch.stacks import BlockScorer, copy_if_lazy, map_members
from calib_fast._kernels.scoring import custom
from calib_fast._kernels.scoring.data import KernelData
from calib_fast._kernels.scoring.jitted import make_user_density_call
from calib_fast._kernels.scoring.likelihood import check_conditioning
from calib_fast._types import Deep, Flat, Floats, Reals, Shape
from calib_fast._validation.arrays import validate_floats, validate_reals
from calib_fast._validation.labels import MEMBER_AXIS
from calib_fast._validation.libraries import is_masked
from calib_fast._validation.observations import Observations
from calib_fast.likelihood.base import Conditioning

_FLOAT64 = np.dtype(np.float64)
_PLAIN_TYPES = frozenset({float, int, np.float64, np.ndarray})


def _is_readable(array: Any, shape: Shape) -> bool:
    """Whether `array` is one prediction that a kernel reads as it is."""
    is_doubles = type(array) is np.ndarray and array.dtype is _FLOAT64
    return is_doubles and array.shape == shape and array.flags.carray


def _get_shape(value: Any) -> Shape:
    return np.shape(value) if isinstance(value, list) else getattr(value, "shape", ())


def _is_column(value: Any, length: int | None) -> bool:
    return _get_shape(value) in ((length, 1), (length, 1, 1))


class CustomLikelihood(Score):
    """Independent errors of any distribution: log L = Σ_ij log_density(y_ij, f_ij, ...).

    Parameters
    ----------
    observed : array_like of shape (n,) or (n, n_outputs)
        NaN or masked where missing.
    log_density : callable
        ``log_density(y, f, *params) -> float`` for one observation y and its prediction f. It never
        sees a missing observation or a prediction that is not finite, and NaN from it counts as
        -inf. One compiled with ``numba.njit`` runs compiled, and in parallel over a stack.

    Notes
    -----
    The call's `params` reach the density as they are. With a stack, one of shape (L, 1) or
    (L, 1, 1) is a number for each member.

    Examples
    --------
    >>> def laplace(y, f, scale):
    ...     return -abs(y - f) / scale - np.log(2 * scale)
    >>> cf.CustomLikelihood([1.0, 2.0], laplace)([1.5, 2.0], 0.5)
    -1.0
    """

    _log_density: Callable[..., float]

    def __init__(self, observed: ArrayLike, log_density: Callable[..., float]) -> None:
        if not callable(log_density):
            raise TypeError(f"log_density must be a function, got {log_density!r:.60}")
        self._observations = Observations.validate(observed)
        self._observations.reject_grid("a likelihood")
        self._log_density = log_density

    def __repr__(self) -> str:
        return f"CustomLikelihood({self._observations}, {self._log_density!r})"

    @overload
    def __call__(self, predicted: Deep, *params: Any) -> Any: ...
    @overload
    def __call__(self, predicted: Flat, *params: Any) -> float: ...
    @overload
    def __call__(self, predicted: ArrayLike, *params: Any) -> Any: ...
    def __call__(self, predicted: ArrayLike, *params: Any) -> Any:
        """log L: a float for one prediction, (L,) for a stack; -inf for a failed run."""
        shape = self._observations.shape
        if not _is_readable(predicted, shape):
            array, is_stack = self._observations.match(predicted)
            if is_stack:
                count = array.shape[0]
                params = copy_if_lazy(self._validate_params(predicted, count, params), array)
                return map_members(self._make_block_scorer(params, count), array)
            predicted = validate_floats(array, "predicted", copy=True).reshape(shape)
        for value in params:
            if type(value) not in _PLAIN_TYPES:
                return self._score_one(predicted, *self._validate_params(predicted, None, params))
        return self._score_one(predicted, *params)

    def _validate_params(
        self, predicted: Any, member_count: int | None, params: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        """Masks become NaN, and a column with a value for each member must have their labels."""
        validated = []
        for position, value in enumerate(params):
            name, is_column = f"params[{position}]", _is_column(value, member_count)
            if is_column and type(value) is not np.ndarray:
                labelled = self._observations.copy_with_labels(predicted, "predicted", True)
                labelled.adopt_labels(value, name, (MEMBER_AXIS, 0, 1), None)
            is_array = is_column or is_masked(value)
            validated.append(validate_reals(value, name) if is_array else value)
        return tuple(validated)

    @functools.cached_property
    def _score_one(self) -> Callable[..., float]:
        if is_compiled(self._log_density):
            return functools.partial(custom.make_user_kernel(self._log_density), self._packed)
        return self._interpret_sum

    def _interpret_sum(self, predicted: Reals, *params: Any) -> float:
        value = sum(self._interpret_terms(predicted, *params))
        return value if value == value else -math.inf

    def _interpret_terms(self, predicted: Reals, *params: Any) -> list[float]:
        pairs = zip(self._observations.values.flat, predicted.astype(np.float64).flat, strict=True)
        density, is_finite = self._log_density, math.isfinite
        return [
            0.0 if y != y else float(density(y, f, *params)) if is_finite(f) else math.nan
            for y, f in pairs
        ]

    def _interpret_pointwise(self, predicted: Reals, *params: Any) -> Floats:
        is_observed = ~np.isnan(self._observations.matrix)
        terms = np.fmax(self._interpret_terms(predicted, *params), -np.inf)
        has_failed = (is_observed & ~np.isfinite(predicted.reshape(is_observed.shape))).any(axis=0)
        return np.where((is_observed & has_failed).ravel(), -np.inf, terms)

    def _make_block_scorer(self, params: tuple[Any, ...], member_count: int | None) -> BlockScorer:
        """What fills `out` with a sum for each member or, if it is a matrix, with the terms."""
        varies = tuple(_is_column(value, member_count) for value in params)
        given = [np.ravel(value) if v else value for value, v in zip(params, varies, strict=True)]

        def select_members(rows: Any) -> list[Any]:
            return [value[rows] if v else value for value, v in zip(given, varies, strict=True)]

        if member_count and any(_get_shape(value) == (member_count,) for value in params):
            self._check_returns_scalar(select_members(0), member_count)

        def run_compiled(block: Reals, out: Floats, rows: slice) -> None:
            kernel = custom.make_user_density_stack(self._log_density, varies, out.ndim > 1)
            row_ns = custom.USER_NS_PER_VALUE * block.shape[1]
            kernel(self._packed, block, row_ns, out, *select_members(rows))

        def run_interpreted(block: Reals, out: Floats, rows: slice) -> None:
            score = self._interpret_pointwise if out.ndim > 1 else self._interpret_sum
            out[:] = [score(model, *select_members(k)) for k, model in enumerate(block, rows.start)]

        return run_compiled if is_compiled(self._log_density) else run_interpreted

    def _check_returns_scalar(self, params: list[Any], member_count: int) -> None:
        """An array as long as the stack may be the density's table, or be meant for the members."""
        y = float(np.nanmax(self._observations.values))
        if np.ndim(inspect.unwrap(self._log_density)(y, y, *params)):
            raise ValueError(
                f"log_density must return one number, but a parameter of shape ({member_count},) "
                f"reaches it whole; reshape it to ({member_count}, 1) for one value per member"
            )

    def pointwise(
        self, predicted: ArrayLike, *params: Any, conditioning: Conditioning = "leave_one_out"
    ) -> Floats:
        """Each observation's term of log L, for LOO and WAIC; the same for either `conditioning`.

        Returns
        -------
        ndarray, shaped like `predicted`
            0 where an observation is missing, and -inf in a failed output.

        Examples
        --------
        >>> cf.CustomLikelihood([1.0, 2.0], lambda y, f: -abs(y - f)).pointwise([1.5, 4.0])
        array([-0.5, -2. ])
        """
        check_conditioning(conditioning)
        observations = self._observations
        array, is_stack = observations.match(predicted)
        member_count = array.shape[0] if is_stack else None
        params = self._validate_params(predicted, member_count, params)
        score = self._make_block_scorer(params, member_count)
        stack = validate_floats(array, "predicted").reshape(-1, observations.values.size)
        return map_members(score, stack, stack.shape[1:]).reshape(array.shape)

    def _build_data(self) -> KernelData:
        return build_data(self._observations, self._observations.values)

    def _describe_compiled_calls(self) -> tuple[Callable[..., Any], tuple[Hashable, ...], str]:
        reason = "" if is_compiled(self._log_density) else "its log_density must be @njit too"
        return make_user_density_call, (self._log_density,), reason

    def _get_state(self) -> dict[str, Any]:
        return super()._get_state() | {"log_density": self._log_density}

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self._log_density = state["log_density"]
