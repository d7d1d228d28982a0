"""One data set of a problem: its score, and the part of θ that is its noise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_fast._compiler.objects import Call
from calib_fast._dispatch.kernel_score import KernelScore
from calib_fast._kernels.batches import make_scorer
from calib_fast._types import Floats, Reals
from calib_fast._validation.arrays import validate_reals
from calib_fast.likelihood.base import Likelihood
from calib_fast.likelihood.custom import CustomLikelihood

_PREDICTION = "the model's prediction"


class Dataset:
    def __init__(self, score: Any, spans: dict[str, tuple[int, int]]) -> None:
        """`spans` has the start and the stop in θ of each noise parameter."""
        self.score, self.observations = score, score._observations
        self.spans = {name: slice(*span) for name, span in spans.items()}
        self._keys = {k: a if b == a + 1 else slice(a, b) for k, (a, b) in spans.items()}
        self._is_positional = isinstance(score, CustomLikelihood)
        self.is_likelihood = self._is_positional or isinstance(score, Likelihood)
        self.has_gradient = not self._is_positional and not callable(getattr(score, "metric", None))
        self.sign, self.ideal = score._SIGN, score._IDEAL
        """Its term of a total, which is to be maximized, is ``sign * (value - ideal)``."""
        has_kernels = isinstance(score, KernelScore)
        self.prefers_stacks = has_kernels and score._should_use_products(math.inf)
        """Whether a stack is several times as fast as its members: a large dense covariance."""

    def call_with_noise(
        self, method: Callable[..., Any], predicted: Any, theta: Floats, **options: Any
    ) -> Any:
        """A score's `method` with the noise of one θ, or of a batch beside a stack."""
        if not self.spans:
            return method(predicted, **options)
        if theta.ndim == 1:
            noise = {name: theta[key] for name, key in self._keys.items()}
        else:
            noise = {name: theta[:, None, span] for name, span in self.spans.items()}
        if self._is_positional:
            return method(predicted, *noise.values(), **options)
        return method(predicted, **noise, **options)

    def compute_term(self, predicted: Any, theta: Floats) -> float:
        """Of one prediction."""
        if type(predicted) is not np.ndarray or predicted.shape != self.observations.shape:
            self.validate_prediction(predicted)  # the score would accept a stack
        if not self.spans:
            return self.sign * (self.score(predicted) - self.ideal)
        return self.sign * (self.call_with_noise(self.score, predicted, theta) - self.ideal)

    def validate_prediction(self, predicted: Any) -> Reals:
        if type(predicted) is np.ndarray and predicted.shape == self.observations.values.shape:
            return validate_reals(predicted, _PREDICTION)
        if isinstance(predicted, float | int):
            raise ValueError(
                f"{_PREDICTION} is one number, expected shape {self.observations.shape}; for a "
                f"failed run, return an array of NaN"
            )
        array, is_stack = self.observations.match(predicted, _PREDICTION)
        if is_stack:
            raise ValueError(
                f"{_PREDICTION} has shape {array.shape}, expected {self.observations.shape}; for a "
                f"model that takes a batch and returns a stack, pass vectorized=True"
            )
        return validate_reals(array, _PREDICTION).reshape(self.observations.values.shape)

    def validate_stack(self, stack: Any, count: int) -> Reals:
        if type(stack) is np.ndarray and stack.shape == (count, *self.observations.values.shape):
            return validate_reals(stack, _PREDICTION)
        array = self.observations.match_stack(stack, "a vectorized model's result")
        if array.shape[0] != count:
            raise ValueError(
                f"a vectorized model must return a stack with one member for each θ, got shape "
                f"{array.shape} for {count}"
            )
        return validate_reals(array, _PREDICTION).reshape(count, *self.observations.values.shape)

    def flatten(self, values: Floats) -> Floats:
        """The non-missing observations, along the last axis, from a stack shaped like them."""
        flat = values.reshape(len(values), self.observations.values.size)
        is_observed = self.observations.is_observed
        return flat if is_observed is None else flat[:, is_observed.ravel()]

    def unflatten(self, flat: Floats) -> Floats:
        """The inverse of `flatten`, with 0 where an observation is missing."""
        if self.observations.is_observed is not None:
            values, flat = flat, np.zeros((len(flat), self.observations.values.size))
            flat[:, self.observations.is_observed.ravel()] = values
        return flat.reshape(len(flat), *self.observations.values.shape)

    def make_consumer(self) -> Callable[..., float] | None:
        """The compiled `compute_term`, or None if compiled code cannot call the score."""
        kind = self.score._numba_type_
        if kind.rejections["__call__"]:
            return None
        keys = range(1, len(self.spans) + 1) if self._is_positional else self.spans
        score = kind.factory(kind.choices, Call("__call__", (0, *keys), (), is_readable=False))
        spans = tuple((span.start, span.stop) for span in self.spans.values())
        return make_scorer(score, spans, self.sign, self.ideal)
