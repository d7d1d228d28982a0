"""The smallest additive constants that make distances Euclidean."""

import copy
import math
from typing import Any

from calib_fast._validation.distances import Distances
from calib_fast.embedding._eigen import NEGLIGIBLE, Eigenpairs, find_largest_eigenpairs
from calib_fast.embedding._gram import DistanceGram


def _find_most_negative(
    gram: DistanceGram, previous: Eigenpairs | None = None
) -> Eigenpairs | None:
    """The largest eigenpair of -B, unless B has no eigenvalue that is negative beyond rounding.

    `previous` is that of a smaller additive constant.
    """
    negated = copy.copy(gram)
    negated.factor = -gram.factor
    upper_bound = float(previous.values[0]) if previous and previous.has_stalled else None
    pairs = find_largest_eigenpairs(negated, 1, upper_bound)
    return pairs if pairs.values[0] > NEGLIGIBLE * -negated.trace else None


def _apply_lingoes(distances: Distances) -> DistanceGram:
    """Adding 2c to the squares raises every eigenvalue by c."""
    lowest = _find_most_negative(DistanceGram(distances))
    return DistanceGram(distances, lift=float(lowest.values[0]) if lowest else 0.0)


def _apply_cailliez(distances: Distances) -> DistanceGram:
    """Adding c to the distances makes vᵀBv a parabola in c, which is negative before its last root.

    Going to that root for the worst v converges quadratically from below, and avoids the usual
    unsymmetric eigenproblem of size 2L.
    """
    gram, lowest = DistanceGram(distances), None
    while lowest := _find_most_negative(gram, lowest):
        value, vector = -float(lowest.values[0]), lowest.vectors
        matmat = DistanceGram(distances, gram.shift + 1).make_matmat()
        # The parabola is value + derivative t + t² / 2, so its value at t = 1 gives the derivative.
        derivative = (matmat(vector) @ vector.T).item() - value - 0.5
        root = -2 * value / (derivative + math.sqrt(derivative * derivative - 2 * value))
        gram = DistanceGram(distances, gram.shift + root)
    return gram


_CORRECTIONS = {None: DistanceGram, "lingoes": _apply_lingoes, "cailliez": _apply_cailliez}


def apply_correction(distances: Distances, correction: Any) -> DistanceGram:
    name = correction.lower() if isinstance(correction, str) else correction
    if name not in list(_CORRECTIONS):
        raise ValueError(f"correction must be None, 'lingoes' or 'cailliez', got {correction!r}")
    return _CORRECTIONS[name](distances)
