"""What a score hands to its kernels, and the buffers that they work in."""

from typing import Any, NamedTuple

import numpy as np

from calib_fast._compiler.cpu import LINE, WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import item, load, store, window
from calib_fast._compiler.record import make_unpacker
from calib_fast._compiler.tuples import unwrap_result
from calib_fast._compiler.vector import Vector, splat
from calib_fast._types import Floats, Ints, Reals

NO_FLOATS, NO_INTS = np.empty(0), np.empty(0, np.int64)
_COPY_LAG = 4 * WIDTH
"""A vector load stalls on stores that are more recent than this."""


class KernelData(NamedTuple):
    """The numbers that a kernel reads. Arrays are flat, in the observations' order."""

    observed: Floats
    """NaN where missing."""
    shape: Ints
    n_outputs: int
    n_observations: int
    factors: Floats
    """What multiplies the residuals: one number, or one for each."""
    log_factor_sum: float = 0.0
    log_normalizer: float = 0.0
    """The family's, at the constructor's parameters."""
    log_factors: Floats = NO_FLOATS

    constants: Floats = NO_FLOATS
    """The formula's terms or weights that depend on y alone; empty if there are none."""
    constant_sum: float = 0.0
    """Their sum, and the part of the covariance's log-determinant that no parameter changes."""

    defaults: Floats = NO_FLOATS
    """The constructor's parameters, end to end: none, one number, or one for each observation."""
    default_starts: Ints = NO_INTS
    is_incomplete: int = 0
    """Whether a parameter has no default."""

    shifts: Floats = NO_FLOATS
    """What a shifted `Transform` adds to the prediction: one number, or one for each."""

    # Each covariance defines the layout of these.
    indices: Ints = NO_INTS
    coefficients: Floats = NO_FLOATS
    precisions: Floats = NO_FLOATS


unpack = make_unpacker(KernelData)


class Frame(NamedTuple):
    """One run of an operation on one prediction."""

    data: KernelData
    predicted: Reals
    arguments: Any
    """An `Argument` for each parameter."""
    outputs: Any
    """A tuple of `Output`s."""
    workspace: Floats


class Chunk(NamedTuple):
    """One vector of observations, of which `size` may be only a part."""

    start: int
    size: int
    is_used: Vector
    e: Vector
    y: Vector


class Field(NamedTuple):
    """A value for each observation."""

    values: Floats
    """Empty if all are `scalar`."""
    scalar: float


@inline
def to_field(values: Floats) -> Field:
    """From a value for each observation, one for all, or none for 0."""
    return Field(
        window(values, 0, len(values) if len(values) > 1 else 0),
        item(values, 0) if len(values) else 0.0,
    )


@inline
def load_field_at(field: Field, index: int, count: int, like: Vector) -> Vector:
    return (
        load(field.values, index, count, like) if len(field.values) else splat(field.scalar, like)
    )


@inline
def load_field(field: Field, chunk: Chunk) -> Vector:
    return load_field_at(field, chunk.start, chunk.size, chunk.y)


@inline
def get_buffer_length(data: KernelData) -> int:
    """Space for every observation and a last whole vector, in whole cache lines."""
    return (len(data.observed) + WIDTH + LINE - 1) // LINE * LINE


@unwrap_result
@inline
def get_buffers(frame: Frame, first: int, count: int) -> tuple[Floats]:
    length = get_buffer_length(frame.data)
    return (window(frame.workspace, first * length, count * length),)


@inline
def copy_values(values: Floats, out: Floats, size: int) -> None:
    for index in range(0, size, WIDTH):
        store(out, index, size - index, load(values, index, size - index, WIDTH))


@inline
def repeat_values(buffer: Floats, period: int, size: int) -> None:
    """Repeat the first `period` values of a buffer until it has `size`."""
    lag = (_COPY_LAG + period - 1) // period * period
    for index in range(period, min(lag, size)):
        buffer[index] = item(buffer, index - period)
    for index in range(lag, size, WIDTH):
        store(buffer, index, WIDTH, load(buffer, index - lag, WIDTH, WIDTH))
