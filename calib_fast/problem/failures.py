"""Calling a user's function, so that its exception tells which θ raised it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from calib_fast._types import Floats


def _raises(function: Callable[..., Any], args: tuple[Any, ...], block: Floats) -> bool:
    try:
        function(block.copy(), *args)
    except Exception:
        return True
    return False


def add_theta_note(
    error: Exception,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    count: int,
    thetas: Floats,
) -> None:
    """`function` took the first `count` of one θ, or of a block, which is bisected."""
    block = np.atleast_2d(thetas)
    while len(block) > 1:
        halves = (
            half for half in np.array_split(block, 2) if _raises(function, args, half[:, :count])
        )
        if (half := next(halves, None)) is None:
            break
        block = half
    name = getattr(function, "__name__", type(function).__name__)
    location = (
        f"theta = {block[0].tolist()}" if len(block) == 1 else f"this block of theta:\n{block}"
    )
    error.add_note(f"in the run of {name} at {location}")


def call_user_function(
    function: Callable[..., Any], args: tuple[Any, ...], count: int, theta: Floats
) -> Any:
    """On a copy of the first `count` parameters of one θ or a block, which it is free to modify."""
    try:
        return function(theta[..., :count].copy(), *args)
    except Exception as error:
        add_theta_note(error, function, args, count, theta)
        raise
