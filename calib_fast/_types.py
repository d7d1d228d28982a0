"""Type aliases shared by every layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Reals = NDArray[Any]
"""Real numbers of any dtype."""
type Deep = np.ndarray[tuple[int, int, *tuple[int, ...]], np.dtype[Any]]
"""What may have several axes. An overload for it comes first, and takes arrays of unknown shape."""
type Flat = Sequence[float] | np.ndarray[tuple[int], np.dtype[Any]]
"""What has one axis, and so can only be one prediction."""
type Shape = tuple[int, ...]
type Seed = int | np.random.Generator | np.random.SeedSequence | None
