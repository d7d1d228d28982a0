"""Internal random streams, and the members that stand in for a very large ensemble."""

import numpy as np

from calib_fast._types import Ints, Seed

MAX_POINTS = 20_000
"""Past this many points, work over all pairs is done on a sample of this size."""


def make_generator(seed: Seed) -> np.random.Generator:
    """A stream independent of ``default_rng(seed)``, which may have drawn the user's ensemble."""
    is_stateful = isinstance(
        seed, np.random.Generator | np.random.BitGenerator | np.random.RandomState
    )
    entropy = np.random.default_rng(seed).integers(2**63, size=2) if is_stateful else seed
    return np.random.Generator(np.random.SFC64(entropy))  # type: ignore[arg-type]


def draw_sample(count: int, seed: Seed) -> Ints | None:
    """Ascending indices, or None if `count` is at most `MAX_POINTS`."""
    if count <= MAX_POINTS:
        return None
    return np.sort(np.random.default_rng(seed).choice(count, MAX_POINTS, replace=False))
