"""The centered matrix of some landmarks, and the projection of any model onto its axes."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from calib_fast._dispatch.metric import AnyMetric, restore_metric
from calib_fast._dispatch.pairs.compute import compute_pairs
from calib_fast._dispatch.stacks import map_members
from calib_fast._runtime.memory import allocate
from calib_fast._runtime.progress import ProgressCallback, scale_progress
from calib_fast._types import Floats, Ints, Reals
from calib_fast._validation.arrays import validate_reals
from calib_fast._validation.distances import Distances
from calib_fast._validation.libraries import is_dask
from calib_fast._validation.models import Models
from calib_fast._validation.observations import Observations
from calib_fast.embedding._gram import DistanceGram

_DISTANCE_BATCH_SIZE, _MIN_ROWS = 2**20, 512
"""A small block is projected from the cache; but each block packs the landmarks again."""


def _reduce_block(reduce: Any, distances: Reals, out: Floats, rows: slice) -> None:
    out[:] = reduce(distances)


def reduce_distances(
    reduce: Callable[[Floats], Floats],
    width: int,
    metric: AnyMetric,
    stack: Any,
    name: str,
    landmarks: Reals,
    progress_callback: ProgressCallback = None,
) -> Floats:
    """`width` numbers for each model, from its distances to `landmarks`, which are never kept."""
    landmarks = landmarks.reshape(-1, *stack.shape[1:])
    result = allocate((stack.shape[0], width), "the coordinates", "ask for fewer n_components")
    if is_dask(stack):
        from calib_fast._dispatch.pairs.lazy import compute_lazy_pairs

        distances = compute_lazy_pairs(metric, stack, landmarks, condensed=False)
        result[:] = map_members(functools.partial(_reduce_block, reduce), distances, (width,))
        return result
    models, landmark_models = Models(stack, name), Models(landmarks, "landmarks")
    step = max(_DISTANCE_BATCH_SIZE // len(landmarks), _MIN_ROWS)
    for start in range(0, models.count, step):
        row_block = models.select_rows(start, start + step)
        report = scale_progress(progress_callback, row_block.count / models.count)
        distances = compute_pairs(metric, row_block, landmark_models, progress_callback=report)
        result[start : start + step] = reduce(distances)
    return result


class LandmarkGram(DistanceGram):
    """With weights w of mean 1, it is W^½ B W^½, where B is centered on the weighted mean."""

    kind, title = "landmarks", "landmark MDS"

    def __init__(
        self,
        distances: Distances,
        metric: AnyMetric,
        landmarks: Reals,
        sample: Ints | None,
        weights: Floats,
        member_names: Reals | None,
    ) -> None:
        super().__init__(distances)
        self.metric, self.landmarks, self.sample = metric, landmarks, sample
        self.weights, self.member_names = weights, member_names
        self._roots = np.sqrt(weights)
        self._unweighted = DistanceGram(distances)

    def _to_contrasts(self, vectors: Floats) -> Floats:
        """Rows that sum to 0, on which the unweighted centering has no effect."""
        scaled = vectors * self._roots
        return scaled - scaled.mean(axis=1, keepdims=True) * self.weights

    def _from_contrasts(self, products: Floats) -> Floats:
        return (products - (products @ self.weights)[:, None] / self.size) * self._roots

    def make_matmat(self) -> Callable[[Floats], Floats]:
        matmat = self._unweighted.make_matmat()
        return lambda vectors: self._from_contrasts(matmat(self._to_contrasts(vectors)))

    def to_dense(self) -> Floats:
        matrix = self._unweighted.to_dense()
        means = matrix @ self.weights / self.size
        matrix -= means
        matrix -= (means - means @ self.weights / self.size)[:, None]
        matrix *= self._roots
        matrix *= self._roots[:, None]
        return matrix

    def _make_projector(self, directions: Floats) -> Callable[[Floats], Floats]:
        return self._unweighted._make_projector(self._to_contrasts(directions))

    def project(self, members: Any, directions: Floats) -> tuple[Floats, bool]:
        models, is_stack = self.metric.observations.match(members, "members")
        stack = models if is_stack else validate_reals(models, "members")[None]
        return self.project_models(stack, "members", None, directions), not is_stack

    def project_models(
        self, stack: Any, name: str, progress_callback: ProgressCallback, directions: Floats
    ) -> Floats:
        projector, width = self._make_projector(directions), len(directions)
        return reduce_distances(
            projector, width, self.metric, stack, name, self.landmarks, progress_callback
        )

    def get_state(self) -> dict[str, Any]:
        return {
            "distances": self.distances.get_state(),
            "metric": self.metric.observations.get_state() | self.metric.get_state(),
            "landmarks": self.landmarks,
            "sample": self.sample,
            "weights": self.weights,
            "member_names": self.member_names,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        metric = restore_metric(Observations.from_state(state["metric"]), state["metric"])
        fields = (state[key] for key in ("landmarks", "sample", "weights", "member_names"))
        return cls(Distances.from_state(state["distances"]), metric, *fields)
