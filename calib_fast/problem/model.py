"""From one θ or a batch to predictions and totals, by the fastest path that the model allows."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calib_fast._kernels.batches import BOUNDED, UNBOUNDED, WITH_PRIOR, ModelSpec
from calib_fast._runtime.memory import allocate
from calib_fast._types import Floats, Reals
from calib_fast._validation.arrays import validate_number
from calib_fast.problem.compiled import CompiledModel
from calib_fast.problem.datasets import Dataset
from calib_fast.problem.failures import call_user_function

BATCH_REMEDY = "pass fewer θ at a time"
_CACHED_VALUES, _MIN_BLOCK_SIZE, _MAX_BLOCK_VALUES = 2**17, 64, 2**23
"""A NumPy model's block fits the cache, unless it would then be mostly Python's overhead."""


def _run_in_pool(run: Callable[[Floats], Any], item: tuple[int, Floats]) -> tuple[int, Any]:
    """A pool may reorder results, and gathers several, which a model may write to one buffer."""
    return item[0], copy.deepcopy(run(item[1]))


@np.errstate(invalid="ignore")
def _add_logs(first: Floats, second: Floats) -> Floats:
    return np.fmax(first + second, -math.inf)


@dataclass(eq=False)
class Model:
    """A *total* is the sum of the data sets' terms, and perhaps of the log-prior."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    parameter_count: int
    """The function's own, with which θ starts."""
    datasets: Sequence[Dataset]
    returns_tuple: bool
    bounds: Floats
    """Of shape (2, d)."""
    log_prior: Callable[[Floats], float] | None
    is_vectorized: bool
    map_function: Callable[..., Any] | None

    def __post_init__(self) -> None:
        self._lows, self._highs = self.bounds.tolist()
        size = sum(dataset.observations.values.size for dataset in self.datasets)
        self.max_block_size = max(_MAX_BLOCK_VALUES // size, 1)
        block_size = max(_CACHED_VALUES // size, _MIN_BLOCK_SIZE)
        self._run = functools.partial(
            call_user_function, self.function, self.args, self.parameter_count
        )
        self._block_size = min(block_size, self.max_block_size) if self.is_vectorized else 1

    @functools.cached_property
    def compiled(self) -> CompiledModel | None:
        options = self.parameter_count, self.is_vectorized, self.returns_tuple, self.log_prior
        spec = ModelSpec(self.function, *options)
        return CompiledModel.try_compile(spec, self.args, self.datasets, self.bounds)

    def _split_result(self, result: Any) -> Sequence[Any]:
        if not self.returns_tuple:
            return (result,)
        if not isinstance(result, tuple | list) or len(result) != len(self.datasets):
            length = f" of {len(result)}" if isinstance(result, tuple | list) else ""
            raise ValueError(
                f"the model must return a tuple of {len(self.datasets)} predictions, one for each "
                f"score; got a {type(result).__name__}{length}"
            )
        return result

    def _validate_result(self, result: Any, count: int) -> list[Reals]:
        """A stack for each data set; of `count` members if the model is vectorized."""
        if self.is_vectorized and not self.returns_tuple:
            return [self.datasets[0].validate_stack(result, count)]
        pairs = zip(self.datasets, self._split_result(result), strict=True)
        if self.is_vectorized:
            return [dataset.validate_stack(stack, count) for dataset, stack in pairs]
        return [dataset.validate_prediction(predicted)[None] for dataset, predicted in pairs]

    def _iterate_stacks(self, thetas: Floats) -> Iterator[tuple[slice, list[Reals]]]:
        """From Python, the predictions for some rows at a time."""
        size, step = self._block_size, self.max_block_size // self._block_size * self._block_size
        for first in range(0, len(thetas), step):
            starts = range(first, min(first + step, len(thetas)), size)
            items = [(k, thetas[k : k + size] if self.is_vectorized else thetas[k]) for k in starts]
            results: Any = ((start, self._run(theta)) for start, theta in items)
            if self.map_function:
                results = self.map_function(functools.partial(_run_in_pool, self._run), items)
            for _, (start, result) in zip(starts, results, strict=True):
                count = min(size, len(thetas) - start)
                yield slice(start, start + count), self._validate_result(result, count)

    def run_one(self, theta: Floats) -> list[Reals]:
        """A stack of one prediction for each data set."""
        return self._validate_result(self._run(theta[None] if self.is_vectorized else theta), 1)

    def run_batch(self, thetas: Floats) -> list[Floats]:
        """An ensemble for each data set."""
        shapes = [(len(thetas), *dataset.observations.values.shape) for dataset in self.datasets]
        ensembles = [allocate(shape, "the predictions", BATCH_REMEDY) for shape in shapes]
        if len(thetas) > 1 and not self.map_function and self.compiled:
            self.compiled.fill_ensembles(thetas, ensembles)
            return ensembles
        for rows, stacks in self._iterate_stacks(thetas):
            for ensemble, stack in zip(ensembles, stacks, strict=True):
                ensemble[rows] = stack
        return ensembles

    def compute_prior(self, theta: Floats) -> float:
        if self.log_prior is None:
            return 0.0
        value = call_user_function(self.log_prior, (), len(theta), theta)
        if not isinstance(value, float):
            value = validate_number(value, "what log_prior returns")
        return float(value) if value == value else -math.inf

    def is_inside_bounds(self, theta: Floats) -> bool:
        for low, value, high in zip(self._lows, theta.tolist(), self._highs, strict=True):
            if not low <= value <= high:  # several times as fast as NumPy's comparisons
                return False
        return True

    def compute_total(self, theta: Floats, has_prior: bool) -> float:
        """-inf outside the bounds and for a failed run."""
        if not self.is_inside_bounds(theta):
            return -math.inf
        total = 0.0
        if has_prior and self.log_prior and (total := self.compute_prior(theta)) == -math.inf:
            return total
        if self.is_vectorized:
            predictions: Sequence[Any] = [stack[0] for stack in self.run_one(theta)]
        else:
            result = self._run(theta)
            predictions = self._split_result(result) if self.returns_tuple else (result,)
        terms = 0.0
        for index, dataset in enumerate(self.datasets):
            terms += dataset.compute_term(predictions[index], theta)
        total += terms
        return total if total == total else -math.inf

    def compute_totals(self, thetas: Floats, has_prior: bool) -> Floats:
        """`compute_total` of each θ in a batch."""
        has_prior = has_prior and self.log_prior is not None
        compiled = self.compiled if len(thetas) > 1 and not self.map_function else None
        if compiled and compiled.scoring_kernel and (compiled.base_spec.log_prior or not has_prior):
            mode = WITH_PRIOR if has_prior else BOUNDED
            return compiled.scoring_kernel(compiled.state, thetas, mode)
        if not (compiled or self.map_function or (self.is_vectorized and len(thetas) > 1)):
            values = (self.compute_total(theta, has_prior) for theta in thetas)
            return np.fromiter(values, float, len(thetas))
        if len(thetas) > self.max_block_size:
            blocks = np.array_split(thetas, -(-len(thetas) // self.max_block_size))
            return np.concatenate([self.compute_totals(block, has_prior) for block in blocks])
        is_inside = (self.bounds[0] <= thetas) & (thetas <= self.bounds[1])
        if not has_prior and np.count_nonzero(is_inside) == is_inside.size > 0:
            return self._add_terms(thetas)
        totals = np.where(is_inside := is_inside.all(axis=1), 0.0, -math.inf)
        if has_prior:
            totals[is_inside] = [*map(self.compute_prior, thetas[is_inside])]
        if len(rows := np.flatnonzero(totals > -math.inf)):
            totals[rows] = _add_logs(totals[rows], self._add_terms(thetas[rows]))
        return totals

    def _add_terms(self, thetas: Floats) -> Floats:
        """The totals without the prior, of at least one θ and at most `max_block_size`."""
        compiled = None if self.map_function else self.compiled
        if compiled and compiled.scoring_kernel:
            return compiled.scoring_kernel(compiled.state, thetas, UNBOUNDED)
        if compiled or not self.is_vectorized:
            return self._score_stacks(self.run_batch(thetas), thetas)
        if len(thetas) <= self._block_size and not self.map_function:
            return self._score_stacks(self._validate_result(self._run(thetas), len(thetas)), thetas)
        totals = np.empty(len(thetas))
        for rows, stacks in self._iterate_stacks(thetas):
            totals[rows] = self._score_stacks(stacks, thetas[rows])
        return totals

    def _score_stacks(self, stacks: list[Reals], thetas: Floats) -> Floats:
        terms = [d.call_with_noise(d.score, stacks[k], thetas) for k, d in enumerate(self.datasets)]
        if (dataset := self.datasets[0]).is_likelihood:
            return functools.reduce(_add_logs, terms)
        return dataset.sign * (terms[0] - dataset.ideal)
