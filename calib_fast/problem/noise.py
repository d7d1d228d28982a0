"""The noise parameters of a problem, from its `noise_bounds`."""

import math
import sys
from typing import Any

from calib_fast._dispatch.score import Score
from calib_fast._kernels.formulas import Parameter
from calib_fast.likelihood.base import Likelihood
from calib_fast.likelihood.custom import CustomLikelihood
from calib_fast.problem.bounds import Interval, list_entries, validate_pairs

_INWARD_FRACTION = 1e-9

type Noise = dict[str, list[Interval]]
"""For each parameter of a score that is part of θ: one interval, or one for each output."""


def _restrict_to_domain(interval: Interval, parameter: Parameter) -> Interval:
    """Move a bound that is outside the domain inward: an optimizer would step onto it, and stop."""
    is_capped = interval.high > parameter.highest and parameter.highest < sys.float_info.max
    low = max(interval.low, parameter.lowest)
    high = parameter.highest if is_capped else interval.high
    if low > high:
        raise ValueError(
            f"noise_bounds allow no valid {parameter.name}: it must be {parameter.domain}, got "
            f"({interval.low}, {interval.high})"
        )
    margin = _INWARD_FRACTION * (high - low if high - low < math.inf else 1)
    return Interval(interval.name, low + margin * (low > interval.low), high - margin * is_capped)


def _name_noise(score: Score, noise_bounds: Any) -> dict[str, Any]:
    """A list of bounds is for the parameters that the likelihood lacks, in their order."""
    entries = [] if noise_bounds is None else list_entries(noise_bounds, "noise_bounds")
    if isinstance(score, CustomLikelihood):
        return {key or f"param_{k}": value for k, (key, value) in enumerate(entries)}
    if not isinstance(score, Likelihood):
        if entries:
            raise ValueError(f"noise_bounds need a likelihood, but score is {score!r}")
        return {}
    accepted = [parameter.name for parameter in score._spec.parameters]
    missing_names = [name for name in accepted if name not in score._defaults]
    keys = [key for key, _ in entries if key is not None] or missing_names[: len(entries)]
    if len(keys) < len(entries) or not {*missing_names} <= {*keys} <= {*accepted}:
        given = keys if len(keys) == len(entries) else f"{len(entries)} items, each taken as a pair"
        raise ValueError(
            f"noise_bounds must have every parameter that {score!r} was built without, "
            f"{missing_names}, and none but its own, {accepted}; got {given}"
        )
    return {key: value for key, (_, value) in zip(keys, entries, strict=True)}


def _validate_intervals(score: Score, name: str, value: Any, suffix: str) -> list[Interval]:
    label, m = f"noise_bounds[{name!r}]", score._observations.n_outputs
    pairs, parameter = validate_pairs(value, label), None
    if isinstance(score, Likelihood):
        parameter = next(p for p in score._spec.parameters if p.name == name)
    varies = parameter is not None and parameter.varies_by_output
    if pairs.shape != (2,) and not (varies and pairs.shape == (m, 2)):
        expected = f", or one for each of the {m} outputs" if varies else ""
        raise ValueError(f"{label} must be one pair (low, high){expected}; got {len(pairs)}")
    intervals = [
        Interval(f"{name}{suffix}_{output}" if pairs.size > 2 else name + suffix, *pair)
        for output, pair in enumerate(pairs.reshape(-1, 2).tolist())
    ]
    return [_restrict_to_domain(i, parameter) for i in intervals] if parameter else intervals


def _validate_for_score(score: Any, noise_bounds: Any, suffix: str) -> Noise:
    if not isinstance(score, Score):
        raise TypeError(f"score must be a Misfit, an Efficiency or a likelihood, got {score!r:.60}")
    entries = _name_noise(score, noise_bounds).items()
    return {name: _validate_intervals(score, name, value, suffix) for name, value in entries}


def validate_noise(score: Any, noise_bounds: Any) -> list[Noise]:
    """For one score, or for each of several."""
    if not isinstance(score, tuple | list):
        return [_validate_for_score(score, noise_bounds, "")]
    noise_bounds = (None,) * len(score) if noise_bounds is None else noise_bounds
    if not (score and isinstance(noise_bounds, tuple | list) and len(noise_bounds) == len(score)):
        raise ValueError(
            f"score must have at least one likelihood, and noise_bounds be a tuple with a dict or "
            f"None for each; got {len(score)} and {noise_bounds!r:.60}"
        )
    for index, item in enumerate(score):
        if not isinstance(item, Likelihood | CustomLikelihood):
            raise TypeError(f"only likelihoods add, but score[{index}] is {item!r:.60}")
    return [_validate_for_score(item, noise_bounds[k], f"_{k}") for k, item in enumerate(score)]
