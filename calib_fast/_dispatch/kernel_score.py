"""From a call on a score to its kernels: fast paths first, and else the one general dispatch.

A fast path passes the call's own objects to a direct kernel, which returns NaN to fall back.
"""

import functools
import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from calib_fast._compiler.tasks import PARALLEL_THRESHOLD_NS
from calib_fast._dispatch.products import ProductKernels
from calib_fast._dispatch.score import Score
from calib_fast._dispatch.stacks import copy_if_lazy, map_members, map_predictions
from calib_fast._kernels.formulas import KernelSpec
from calib_fast._kernels.scoring.binding import list_call_names
from calib_fast._kernels.scoring.calls import DirectKernel, compile_direct_kernel
from calib_fast._kernels.scoring.operation import Operation
from calib_fast._kernels.scoring.stacks import make_stack_kernel
from calib_fast._runtime.memory import allocate, check_memory
from calib_fast._types import Floats, Reals, Shape
from calib_fast._validation.arrays import to_floats, validate_floats
from calib_fast._validation.libraries import is_dask
from calib_fast._validation.models import Models
from calib_fast._validation.parameters import validate_argument
from calib_fast.covariance.base import Correlation
from calib_fast.covariance.series import SeriesCorrelation

type Arguments = tuple[Any, ...]
"""A call's parameters in the order of `list_call_names`, with None for any not given; or ()."""

_PRODUCT_BATCH_SIZE = 2**19
"""Values whitened at a time, so that they are still in the cache when they are reduced."""
_MIN_NOGIL_NS = 1000
"""Below this, releasing the GIL adds a fifth to a call, and other threads gain nothing."""
_MAX_WORKSPACE_BUFFERS = 13
_REMEDIES = "pass fewer members at a time"


def _fall_back(*arguments: Any) -> float:
    """Stands in for a direct kernel until one is needed."""
    return math.nan


class ValidatedCall(NamedTuple):
    """A validated call."""

    predicted: Any
    """Ready to slice."""
    stack_shape: Shape
    """() for one prediction."""
    arguments: Arguments
    """Each is None, or (1 or L, 1 or n, 1 or n_outputs)."""
    gradient_shapes: dict[str, Shape]
    """Each argument's own shape, with a leading axis L beside a stack."""


class KernelScore(Score):
    """A score whose methods are each an `Operation` of one `KernelSpec`."""

    _call: DirectKernel
    _call_with_arguments: DirectKernel
    """The direct kernels of the value, as attributes, since a dictionary lookup adds 10 %."""

    _spec: KernelSpec
    _correlation: Correlation | None
    _row_ns: float
    _kernels: dict[tuple[str, bool], DirectKernel]
    _max_serial_size: float
    """Of a prediction or a stack that is not worth sharing among threads."""

    def _make_operation(self, name: str, spec: KernelSpec) -> Operation:
        raise NotImplementedError

    def _bind_spec(self, spec: KernelSpec, correlation: Correlation | None, row_ns: float) -> None:
        self._spec, self._correlation, self._row_ns = spec, correlation, row_ns
        self._call = self._call_with_arguments = _fall_back
        serial_count = 1 if self._should_use_products(math.inf) else PARALLEL_THRESHOLD_NS / row_ns
        self._kernels = {}
        self._max_serial_size = max(serial_count, 1) * self._observations.values.size

    def _check_argument_names(self, names: list[str]) -> None:
        """Raise if a call that gives these parameters lacks one, or has one too many."""

    @functools.cached_property
    def _call_names(self) -> tuple[str, ...]:
        return list_call_names(self._spec.parameters)

    def _bind_kernel(self, name: str, spec: KernelSpec, has_arguments: bool) -> DirectKernel:
        operation, nogil = self._make_operation(name, spec), self._row_ns > _MIN_NOGIL_NS
        kernel = compile_direct_kernel(operation, has_arguments, nogil)
        return functools.partial(kernel, np.ndarray, self._packed)

    @functools.cached_property
    def _products(self) -> ProductKernels:
        assert isinstance(self._correlation, SeriesCorrelation)
        return ProductKernels(self._spec, self._correlation, self._bind_kernel)

    def _should_use_products(self, member_count: float) -> bool:
        return self._correlation is not None and self._correlation.should_use_products(member_count)

    def _get_kernel(self, name: str, has_arguments: bool) -> DirectKernel:
        if (kernel := self._kernels.get((name, has_arguments))) is None:
            if not has_arguments and self._should_use_products(1):
                kernel = functools.partial(self._products.run, name)
            else:
                kernel = self._bind_kernel(name, self._spec, has_arguments)
            self._kernels[name, has_arguments] = kernel
            if name == "value":
                setattr(self, "_call_with_arguments" if has_arguments else "_call", kernel)
        return kernel

    def _compute_values(self, predicted: Any, arguments: Arguments) -> Any:
        """The value or values, after the fast path of one prediction has fallen back."""
        shape = self._observations.shape  # beside one observation, (1, 1) is no stack
        is_serial = type(predicted) is np.ndarray and predicted.size <= self._max_serial_size
        if is_serial and predicted.shape[1:] == shape and shape != (1,):
            # A sampler's parameter is usually a column of its walkers, and so not contiguous.
            copies = [np.asarray(a, order="C") if type(a) is np.ndarray else a for a in arguments]
            values = np.empty(len(predicted))
            if self._get_kernel("value", bool(arguments))(predicted, (*copies,), (values,)) == 0:
                return values
        call = self._validate_call(predicted, arguments)
        if not call.stack_shape:
            return self._dispatch("value", call, ())
        score = functools.partial(self._run_block, "value", call.arguments)
        return map_members(lambda block, out, rows: score(block, rows, out), call.predicted)

    def _compute_array(self, name: str, predicted: Any, arguments: Arguments) -> Floats:
        """The result of an operation that has a number for each observation."""
        if type(predicted) is np.ndarray and predicted.size <= self._max_serial_size:
            key, out = (name, len(arguments) > 0), np.empty(predicted.shape)
            kernel = self._kernels.get(key) or self._get_kernel(*key)  # a call would add 10 %
            if kernel(predicted, arguments, (None, out)) == 0:
                return out
        call = self._validate_call(predicted, arguments)
        out = allocate(call.predicted.shape, "the result", _REMEDIES)
        self._dispatch(name, call, (None, out))
        return out

    def _compute_per_output(self, name: str, predicted: Any) -> Floats:
        """The result of an operation that has a number for each output."""

        def score(block: Reals, out: Floats, rows: slice) -> None:
            self._run_block(name, (), block, rows, None, out)

        observations = self._observations
        return map_predictions(score, *observations.match(predicted), (observations.n_outputs,))

    def _compute_least_squares_residuals(self, predicted: Any) -> Floats:
        return self._compute_array("residuals", predicted, ())

    def _count_weighted_observations(self) -> int:
        return self._observations.count

    def _compute_value_and_gradient(self, predicted: Any, arguments: Arguments) -> tuple[Any, Any]:
        if type(predicted) is np.ndarray and (shape := predicted.shape) == self._observations.shape:
            gradient, scalars = np.empty(shape), np.empty(len(arguments))
            results: tuple[Any, ...] = scalars, gradient
            if has_arrays := np.ndarray in map(type, arguments):
                results += tuple(
                    np.empty(a.shape) if getattr(a, "ndim", 0) else None for a in arguments
                )
            key = "value_and_gradient", len(arguments) > 0
            kernel = self._kernels.get(key) or self._get_kernel(*key)
            if (value := kernel(predicted, arguments, results)) == value:
                gradients = SimpleNamespace(predicted=gradient)
                for k, scalar in enumerate(scalars.tolist()):
                    if arguments[k] is not None:
                        array = results[k + 2] if has_arrays else None
                        setattr(gradients, self._call_names[k], scalar if array is None else array)
                return value, gradients
        call = self._validate_call(predicted, arguments)
        shapes = {"predicted": call.predicted.shape} | call.gradient_shapes
        outputs = {k: allocate(shape, "the gradient", _REMEDIES) for k, shape in shapes.items()}
        values = np.empty(call.stack_shape[0]) if call.stack_shape else None
        results = values, *map(outputs.get, ("predicted", *self._call_names))
        value = self._dispatch("value_and_gradient", call, results)
        gradients = SimpleNamespace({k: r if r.ndim else r.item() for k, r in outputs.items()})
        return values if call.stack_shape else value, gradients

    def _validate_call(self, predicted: Any, arguments: Arguments) -> ValidatedCall:
        observations = self._observations
        array, is_stack = observations.match(predicted)
        given = {k: a for k, a in zip(self._call_names, arguments, strict=False) if a is not None}
        self._check_argument_names(list(given))
        if any(type(value) not in (float, np.ndarray) for value in given.values()):
            observations = observations.copy_with_labels(predicted, "predicted", is_stack)
        stack_shape, keeps_unit = array.shape if is_stack else (), self._spec.transform.keeps_unit
        shapes = {}
        for parameter in self._spec.parameters:
            if (name := parameter.name) in given:
                given[name], shape = validate_argument(
                    observations, parameter, given[name], stack_shape, keeps_unit
                )
                shapes[name] = stack_shape[:1] + shape
        byte_count = _MAX_WORKSPACE_BUFFERS * observations.matrix.nbytes
        check_memory(byte_count, "a prediction's workspace", "split the observations")
        arguments = tuple(map(given.get, self._call_names)) if given else ()
        return ValidatedCall(array, stack_shape, copy_if_lazy(arguments, array), shapes)

    def _dispatch(self, name: str, call: ValidatedCall, outputs: tuple[Any, ...]) -> float:
        """Run operation `name` on any validated call, as a `DirectKernel` would."""
        predicted = call.predicted
        if is_dask(predicted) or not call.stack_shape:
            predicted = validate_floats(predicted, "predicted")
        if not call.stack_shape:
            arguments = tuple(a if a is None else a[0] for a in call.arguments)
            return self._get_kernel(name, bool(arguments))(predicted, arguments, outputs)
        for rows, block in Models(predicted, "predicted").iterate_blocks():
            self._run_block(name, call.arguments, block, rows, *_select_members(outputs, rows))
        return 0.0

    def _run_block(
        self, name: str, arguments: Arguments, block: Reals, rows: slice, *outputs: Any
    ) -> None:
        """`block` is `rows` of the stack, flat, and `outputs` are for those members."""
        arguments = tuple(a if a is None or len(a) == 1 else a[rows] for a in arguments)
        shape = -1, *self._observations.shape, *(1,) * (len(self._observations.shape) == 1)
        if not arguments and self._should_use_products(len(block)):
            for batch_rows, models in Models(block, "predicted").iterate_blocks(
                _PRODUCT_BATCH_SIZE
            ):
                stack = to_floats(models).reshape(shape)
                self._products.run(name, stack, (), _select_members(outputs, batch_rows))
        elif block.size <= self._max_serial_size:
            kernel = self._get_kernel(name, bool(arguments))
            status = kernel(to_floats(block).reshape(shape), arguments, outputs)
            assert status == 0, "the binder rejected a validated call"
        else:
            operation = self._make_operation(name, self._spec._replace(prefetches=True))
            run_stack = make_stack_kernel(operation, bool(arguments))
            run_stack(self._packed, block, self._row_ns, arguments, outputs)


def _select_members(outputs: tuple[Any, ...], rows: slice) -> tuple[Any, ...]:
    return tuple(out if out is None else out[rows] for out in outputs)
