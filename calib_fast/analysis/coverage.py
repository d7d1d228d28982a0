"""Whether the data could be a member of the ensemble."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._dispatch.pairs.failures import find_inactive_cells, reject_failed_runs
from calib_fast._runtime.memory import check_memory
from calib_fast._runtime.sampling import make_generator
from calib_fast._runtime.serialization import Serializable
from calib_fast._types import Floats, Ints, Reals, Seed
from calib_fast._validation.arrays import format_values, require, validate_floats
from calib_fast._validation.labels import merge_labels
from calib_fast._validation.models import Models
from calib_fast._validation.observations import Observations
from calib_fast._validation.parameters import validate_default
from calib_fast.analysis._isolation import IsolationTest, measure_isolation
from calib_fast.covariance.ar1 import AR1
from calib_fast.covariance.scale import SIGMA
from calib_fast.likelihood.base import Likelihood
from calib_fast.misfit import Misfit

_NOISE = SIGMA._replace(name="noise", lowest=0, domain="finite and non-negative")
_LEVEL, _MIN_MEMBERS = 0.01, 99
"""With fewer members than this, no p-value can be as low as the level."""

type _Sampler = Callable[[Floats, Seed], Floats]


@dataclass(frozen=True, repr=False)
class Coverage(Serializable):
    """The result of `prior_coverage`.

    Attributes
    ----------
    p_value : float
        The fraction of the L + 1 points, the data included, that are as isolated as the data, over
        all outputs or in any one.
    covered : bool or None
        ``p_value > 0.01``; None where too few distinct members, under 99, could never reject.
        It is also this object's truth value.
    score : float
        How isolated the data is; a member's score is near 1.
    output_p_values : ndarray of shape (n_outputs,)
        The same for each output alone, corrected for their number, so that one of 0.01 or less
        fails. NaN for a callable metric of several outputs, which cannot be split.

    Examples
    --------
    >>> cf.prior_coverage(cf.Misfit([500.0]), np.arange(199.0)[:, None], noise=0)
    Coverage(the data lies outside the ensemble: p_value 0.005, score 65.4)
    """

    p_value: float
    covered: bool | None
    score: float
    output_p_values: Floats = field(compare=False)
    _output_names: Reals | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        if self.covered is None:
            raise ValueError(f"coverage is unknown with fewer than {_MIN_MEMBERS} distinct members")
        return self.covered

    def __repr__(self) -> str:
        meaning = {
            True: "the data could be a member",
            False: "the data lies outside the ensemble",
            None: "too few distinct members to tell",
        }[self.covered]
        failed = np.flatnonzero(self.output_p_values <= _LEVEL)
        if len(self.output_p_values) > 1 and len(failed):
            names = failed if self._output_names is None else self._output_names[failed]
            meaning += f", in outputs {format_values(names, '', 12)}"
        return f"Coverage({meaning}: p_value {self.p_value:.3g}, score {self.score:.3g})"


def prior_coverage(
    misfit: Misfit, ensemble: ArrayLike, *, noise: ArrayLike | Likelihood, seed: Seed = 0
) -> Coverage:
    """Test whether the data could be a member of the ensemble.

    A point's score is its mean distance to its √L nearest members, over the mean of that same
    quantity for those members. Then p = (1 + members who score at least as high) / (L + 1).
    Each output is also tested alone, so that a large one cannot hide a small one, at one overall
    level of 1 %. Ties count in the data's favor.

    Copies of a member may come from resampling, and then make new data look isolated, or be a point
    mass of the prior, such as dry wells. The data is covered if it is under either reading.

    Parameters
    ----------
    misfit : Misfit
        The data, and the distance.
    ensemble : array_like of shape (L, n) or (L, n, n_outputs)
    noise : array_like, likelihood or 0
        The data's errors, as a σ or a likelihood to sample. They are first added to the members, or
        noisy data would always be rejected.
    seed : int or numpy.random.Generator

    Returns
    -------
    Coverage

    Examples
    --------
    >>> walks = np.random.default_rng(0).normal(size=(501, 30)).cumsum(axis=1)
    >>> cf.prior_coverage(cf.Misfit(walks[0]), walks[1:], noise=0).covered
    True
    >>> cf.prior_coverage(cf.Misfit(walks[0] + 9), walks[1:], noise=0).covered
    False
    """
    if not isinstance(misfit, Misfit):
        raise TypeError(f"misfit must be a Misfit, got {type(misfit).__name__}")
    stack = misfit._observations.match_stack(ensemble)
    observations = misfit._observations.copy_with_labels(ensemble, "ensemble", is_stack=True)
    check_memory(4 * 8 * stack.size, "the members, with noise", "pass a random subset of them")
    members = validate_floats(stack, "ensemble")
    if len(members) < 2:
        raise ValueError(f"ensemble must have at least 2 members, got {len(members)}")
    _check_members(Models(members, "ensemble"), observations)
    sampler = _validate_noise(noise, observations)
    to_data = misfit(members)
    distinct = _find_distinct_members(members, to_data, observations)
    names = observations.labels.get_coordinates(1)
    if sampler is None and not to_data.all():  # the data is a member
        covered = True if len(members) >= _MIN_MEMBERS else None
        return Coverage(1.0, covered, 1.0, np.ones(observations.n_outputs), names)

    def measure_with_noise(points: Floats) -> IsolationTest:
        noisy = sampler(points, make_generator(seed)) if sampler else points
        return measure_isolation(misfit, noisy)

    # Without noise, the data is not at a point mass; and too few distinct members cannot reject.
    member_sets = [members] if sampler or len(distinct) == len(members) else []
    if len(distinct) < len(members) and (sampler is None or len(distinct) >= _MIN_MEMBERS):
        member_sets.append(members[distinct])
    test = max(map(measure_with_noise, member_sets), key=lambda test: test.p_value)
    covered = test.p_value > _LEVEL if len(member_sets[-1]) >= _MIN_MEMBERS else None
    return Coverage(test.p_value, covered, test.score, test.output_p_values, names)


def _check_members(members: Models, observations: Observations) -> None:
    if (is_inactive := find_inactive_cells(members)) is not None:
        is_active = ~is_inactive.reshape(observations.values.shape)
        rule = "missing where every member of ensemble is NaN or masked"
        require(is_active | ~observations.observed_mask, observations.values, "observed", rule)
    reject_failed_runs(observations.is_observed, members)


def _find_distinct_members(members: Floats, to_data: Floats, observations: Observations) -> Ints:
    """The first of each set of duplicates."""
    _, groups, sizes = np.unique(to_data, return_inverse=True, return_counts=True)
    is_first, seen = np.ones(len(members), bool), dict[bytes, int]()
    used = slice(None) if observations.is_observed is None else observations.is_observed.ravel()
    for row in np.flatnonzero(sizes[groups] > 1).tolist():  # duplicates are equally far from data
        is_first[row] = seen.setdefault((members[row].ravel()[used] + 0.0).tobytes(), row) == row
    return np.flatnonzero(is_first)


def _validate_noise(noise: Any, observations: Observations) -> _Sampler | None:
    """A function that adds the noise to members; None if the noise is 0."""
    if isinstance(noise, Likelihood):
        return _make_likelihood_sampler(noise, observations)
    if noise is None or callable(noise) or isinstance(noise, AR1):
        raise TypeError(
            f"noise must be a sigma, 0, or a likelihood that can sample, such as "
            f"GaussianLikelihood(observed, covariance=...), got {type(noise).__name__}"
        )
    sigma = validate_default(observations, _NOISE, noise)

    def add_errors(members: Floats, seed: Seed) -> Floats:
        noisy = np.random.default_rng(seed).standard_normal(members.shape)
        noisy.reshape(-1, *observations.matrix.shape)[:] *= sigma
        return np.add(noisy, members, out=noisy)

    return add_errors if sigma.any() else None


def _make_likelihood_sampler(noise: Likelihood, observations: Observations) -> _Sampler:
    is_missing = np.isnan(observations.values).ravel()
    has_same_shape = noise._observations.shape == observations.shape
    if not has_same_shape or np.isnan(noise.observed).ravel()[~is_missing].any():
        raise ValueError(f"noise is for {noise._observations}, but misfit has {observations}")
    merge_labels(observations.labels, noise._observations.labels, "noise")
    if not noise._is_complete:
        raise ValueError("noise must be a likelihood that was built with all its parameters")

    def sample(members: Floats, seed: Seed) -> Floats:
        noisy = noise.sample(members, seed=seed)
        rule = f"in the domain of the noise, a {type(noise).__name__}"
        is_valid = np.isfinite(noisy) | is_missing.reshape(members.shape[1:])
        require(is_valid, members, "ensemble", rule)
        return noisy

    return sample
