"""k-medoids by swaps, after Schubert and Rousseeuw's FasterPAM (2021).

Given each member's nearest and second nearest medoid, one pass over the members gives a candidate's
swap cost against all k medoids. Here a pass evaluates a batch of candidates, one in each lane, and
the swaps that lower the cost are applied immediately, the best first.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from calib_fast._compiler.cpu import LINE, WIDTH
from calib_fast._compiler.jit import inline
from calib_fast._compiler.memory import allocate_local, item, load, store, window
from calib_fast._compiler.tasks import Tasks
from calib_fast._compiler.vector import (
    Vector,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    splat,
    where,
)
from calib_fast._kernels.spaces.entries import Entries, estimate_entry_ns, prefetch_entry
from calib_fast._types import Floats, Ints

_BATCH_SIZE = 64
"""Candidates in one pass. More read memory in longer runs, but their swap costs go stale."""
_MAX_COST_RATIO = 1 - 1e-12
"""A swap must bring the cost below this fraction, or rounding could make the search cycle."""
_ENTRIES_PER_TURN = 2**20
"""The searches take turns over this much of the matrix, while it is in the last-level cache."""
_ROWS_AHEAD, _MEMBERS_PER_TASK = 6, 4096


class Assignment(NamedTuple):
    """Of each member to its nearest medoid."""

    labels: Ints
    """That medoid's index; the first, if several are tied."""
    nearest: Floats
    second_nearest: Floats


class _SearchState(NamedTuple):
    """Independent searches, one in each row."""

    medoids: Ints
    ranking: Floats
    """For each member: the costs of its nearest and second nearest medoid, and the first's slot."""
    losses: Floats
    """Workspace for the swap costs of a batch."""
    cost: Floats
    batch: Ints
    """The next to be evaluated; negative before the first ranking."""
    idle: Ints
    """Batches since the last swap."""


@inline
def _insert(ranked: tuple[Vector, Vector, Vector], cost: Vector, slot: int) -> Any:
    near, second, nearest = ranked
    return (
        minimum(cost, near),
        minimum(maximum(cost, near), second),
        where(cost < near, slot, nearest),
    )


@inline
def _store_ranked(ranking: Floats, j: int, ranked: tuple[Vector, Vector, Vector]) -> None:
    size = len(ranking) // 3
    store(ranking, j, size - j, ranked[0])
    store(ranking, size + j, size - j, ranked[1])
    store(ranking, 2 * size + j, size - j, ranked[2])


@inline
def _rank_medoids(entries: Entries, source: Any, medoids: Ints, j: int, count: int) -> Any:
    ranked = splat(math.inf, WIDTH), splat(math.inf, WIDTH), splat(0.0, WIDTH)
    for slot in range(len(medoids)):
        ranked = _insert(ranked, entries(source, medoids[slot], j, count), slot)
    return ranked


@inline
def _swap_medoid(
    entries: Entries, source: Any, medoids: Ints, ranking: Floats, slot: int, candidate: int
) -> None:
    size, removed = len(ranking) // 3, medoids[slot]
    medoids[slot] = candidate
    for j in range(0, size, WIDTH):
        count = size - j
        second = load(ranking, size + j, count, WIDTH)
        if reduce_max(where(second < entries(source, removed, j, count), 0.0, 1.0)):
            # `removed` was one of some member's two nearest medoids.
            ranked = _rank_medoids(entries, source, medoids, j, count)
        else:
            near = load(ranking, j, count, WIDTH)
            ranked = near, second, load(ranking, 2 * size + j, count, WIDTH)
            ranked = _insert(ranked, entries(source, candidate, j, count), slot)
        _store_ranked(ranking, j, ranked)


@inline
def _compute_swap_costs(
    entries: Entries, source: Any, ranking: Floats, start: int, added: Floats, losses: Floats
) -> None:
    """For each candidate: the cost with it added, and what removing each medoid then adds."""
    size = len(ranking) // 3
    for j in range(0, len(losses), WIDTH):
        store(losses, j, WIDTH, splat(0.0, WIDTH))
    for j in range(0, _BATCH_SIZE, WIDTH):
        store(added, j, WIDTH, splat(0.0, WIDTH))
    for member in range(size):
        near, second = item(ranking, member), item(ranking, size + member)
        for j in range(0, _BATCH_SIZE, LINE):
            prefetch_entry(source, member + _ROWS_AHEAD, start + j)
        own = int(item(ranking, 2 * size + member)) * _BATCH_SIZE
        for j in range(0, _BATCH_SIZE, WIDTH):
            cost = entries(source, member, start + j, size - start - j)
            kept = minimum(cost, near)
            store(added, j, WIDTH, load(added, j, WIDTH, WIDTH) + kept)
            loss = minimum(cost, second) - kept
            store(losses, own + j, WIDTH, load(losses, own + j, WIDTH, WIDTH) + loss)


@inline
def _compute_cost_after(
    entries: Entries, source: Any, ranking: Floats, slot: int, candidate: int
) -> float:
    size, sums = len(ranking) // 3, splat(0.0, WIDTH)
    for j in range(0, size, WIDTH):
        count = size - j
        is_reassigned = abs(load(ranking, 2 * size + j, count, WIDTH) - slot) < 0.5
        near, second = load(ranking, j, count, WIDTH), load(ranking, size + j, count, WIDTH)
        cost = entries(source, candidate, j, count)
        sums = sums + minimum(cost, where(is_reassigned, second, near))
    return reduce_sum(sums)


@inline
def _find_best_swaps(swap_costs: Floats, losses: Floats) -> None:
    """Add each candidate's least loss to its swap cost; store that slot in row 0 of `losses`."""
    for j in range(0, _BATCH_SIZE, WIDTH):
        ranked = splat(math.inf, WIDTH), splat(math.inf, WIDTH), splat(0.0, WIDTH)
        for slot in range(len(losses) // _BATCH_SIZE):
            ranked = _insert(ranked, load(losses, slot * _BATCH_SIZE + j, WIDTH, WIDTH), slot)
        store(swap_costs, j, WIDTH, load(swap_costs, j, WIDTH, WIDTH) + ranked[0])
        store(losses, j, WIDTH, ranked[2])


@inline
def _pop_best_swap(swap_costs: Floats, limit: float) -> int:
    """The index of the lowest swap cost below `limit`, which is then set to inf; or -1."""
    best = -1
    for lane in range(len(swap_costs)):
        if item(swap_costs, lane) < limit:
            best, limit = lane, item(swap_costs, lane)
    if best >= 0:
        swap_costs[best] = math.inf
    return best


@functools.cache
def _make_search_tasks(entries: Entries) -> Tasks:
    @Tasks
    @inline
    def search(task: int, source: Any, size: int, state: _SearchState, turn: int) -> None:
        k = state.medoids.shape[1]
        n_batches = -(-size // _BATCH_SIZE)
        swap_costs = allocate_local(_BATCH_SIZE)
        medoids = window(state.medoids, task * k, k)
        ranking = window(state.ranking, task * 3 * size, 3 * size)
        losses = window(state.losses, task * k * _BATCH_SIZE, k * _BATCH_SIZE)
        if state.batch[task] < 0:
            state.batch[task] = 0
            for j in range(0, size, WIDTH):
                _store_ranked(ranking, j, _rank_medoids(entries, source, medoids, j, size - j))
            for member in range(size):
                state.cost[task] += item(ranking, member)
        for _ in range(turn):
            if state.idle[task] == n_batches:
                break
            start = state.batch[task] * _BATCH_SIZE
            _compute_swap_costs(entries, source, ranking, start, swap_costs, losses)
            _find_best_swaps(swap_costs, losses)
            for medoid in medoids:
                if start <= medoid < start + _BATCH_SIZE:
                    swap_costs[medoid - start] = math.inf
            batch_costs = window(swap_costs, 0, min(_BATCH_SIZE, size - start))
            limit = state.cost[task]
            state.idle[task] += 1
            while True:  # Numba cannot type := in this loop's condition
                lane = _pop_best_swap(batch_costs, limit * _MAX_COST_RATIO)
                if lane < 0:
                    break
                slot = int(losses[lane])
                # An earlier swap may have made `batch_costs` stale.
                cost = _compute_cost_after(entries, source, ranking, slot, start + lane)
                if cost < state.cost[task] * _MAX_COST_RATIO:
                    _swap_medoid(entries, source, medoids, ranking, slot, start + lane)
                    state.cost[task], state.idle[task] = cost, 0
            state.batch[task] = (state.batch[task] + 1) % n_batches

    return search


def find_medoids(entries: Entries, source: Any, size: int, starts: Ints) -> Ints:
    """Swap from each row of `starts` until no swap lowers the cost; return the best medoids."""
    n_starts, k = starts.shape
    state = _SearchState(
        starts.copy(),
        np.empty((n_starts, 3 * size)),
        np.empty((n_starts, k * _BATCH_SIZE)),
        np.zeros(n_starts),
        np.full(n_starts, -1),
        np.zeros(n_starts, np.int64),
    )
    n_batches = math.ceil(size / _BATCH_SIZE)
    batch_ns = size * _BATCH_SIZE * estimate_entry_ns(source)
    turn = max(_ENTRIES_PER_TURN // (size * _BATCH_SIZE), 1)
    while (state.idle < n_batches).any():
        nanoseconds = n_starts * min(turn, 4 * n_batches) * batch_ns
        _make_search_tasks(entries)(n_starts, nanoseconds, source, size, state, turn)
    return state.medoids[np.argmin(state.cost)]


@functools.cache
def _make_assignment_tasks(entries: Entries) -> Tasks:
    @Tasks
    @inline
    def assign(task: int, source: Any, medoids: Ints, ranking: Floats) -> None:
        size, start = len(ranking) // 3, task * _MEMBERS_PER_TASK
        for j in range(start, min(start + _MEMBERS_PER_TASK, size), WIDTH):
            _store_ranked(ranking, j, _rank_medoids(entries, source, medoids, j, size - j))

    return assign


def assign_to_medoids(entries: Entries, source: Any, size: int, medoids: Ints) -> Assignment:
    ranking, nanoseconds = np.empty(3 * size), size * len(medoids) * estimate_entry_ns(source)
    n_tasks = math.ceil(size / _MEMBERS_PER_TASK)
    _make_assignment_tasks(entries)(n_tasks, nanoseconds, source, medoids, ranking)
    nearest, second_nearest, slots = ranking.reshape(3, size)
    return Assignment(slots.astype(np.int64), nearest, second_nearest)
