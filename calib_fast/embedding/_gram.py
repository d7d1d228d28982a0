"""The Gram matrices whose eigenvectors are the embeddings. Only small ones are ever stored."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from calib_fast._kernels.pairs.target import compute_row_offsets
from calib_fast._kernels.spaces.entries import (
    Entries,
    Matrix,
    compute_point_kernel,
    load_distance,
    load_squared_distance,
)
from calib_fast._kernels.spaces.product import multiply_off_diagonal
from calib_fast._kernels.spaces.projection import project
from calib_fast._runtime.memory import check_memory
from calib_fast._types import Floats, Ints, Reals
from calib_fast._validation.arrays import make_read_only
from calib_fast._validation.distances import Distances, compute_unit_scale
from calib_fast._validation.labels import Labels
from calib_fast.embedding._points import PointSet

_MAX_FORMED_SIZE = 350
"""A matrix of this size stays in a core's cache, where BLAS is done before our kernel starts."""
_STORED_AXES_THRESHOLD, _MAX_STORED_SIZE = 16, 2900
"""With this many axes, a kernel's triangle is worth storing while it takes at most 32 MB."""


class Gram:
    """G = factor J A J, where A is symmetric with a constant diagonal, and J centers or is I."""

    kind: str
    """Its name in a pickle."""
    title: str
    size: int
    block_width: int
    """The number of vectors that a product of a large matrix handles most economically."""
    factor: float
    diagonal: float
    is_centered: bool
    is_semidefinite = False
    """Whether it is so by construction."""
    unit = 1.0
    """The user's length that is 1 in G."""
    sample: Ints | None = None
    """The members that are its rows, unless all are."""
    bandwidth: float | None = None
    additive_constant = 0.0
    member_names: Reals | None = None
    """The labels of the whole ensemble's members."""
    _means: Floats | None = None
    _entries: Entries
    _source: Any

    def _compute_dense_entries(self) -> Floats:
        raise NotImplementedError

    def project(self, members: Any, directions: Floats) -> tuple[Floats, bool]:
        """New members' rows of G times `directions`, and whether one came without its axis."""
        raise NotImplementedError

    def get_state(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def column_means(self) -> Floats:
        """Of A. The first product, or the dense matrix, gives them at almost no cost."""
        if self._means is None:
            self._multiply(self._entries, self._source, np.zeros((0, self.size)))
        assert self._means is not None
        return self._means

    @property
    def trace(self) -> float:
        centering = self.column_means.sum() if self.is_centered else 0
        return float(self.factor * (self.size * self.diagonal - centering))

    def make_matmat(self) -> Callable[[Floats], Floats]:
        """A function that multiplies G by each row of its argument."""
        if self.size <= _MAX_FORMED_SIZE:
            return self.to_dense().__rmatmul__
        return functools.partial(self._multiply, self._entries, self._source)

    def _multiply(self, entries: Entries, source: Any, vectors: Floats) -> Floats:
        count, lacks_means = len(vectors), self.is_centered and self._means is None
        if self.is_centered:
            vectors = _center(vectors)
        if lacks_means:
            vectors = np.vstack([vectors, np.full(self.size, 1 / self.size)])
        products = multiply_off_diagonal(entries, source, vectors)
        if self.diagonal:
            products += self.diagonal * vectors
        if lacks_means:
            self._means = products[count].copy()
        return self.factor * (_center(products[:count]) if self.is_centered else products)

    def to_dense(self) -> Floats:
        matrix = self._compute_dense_entries()
        matrix.flat[:: self.size + 1] = self.diagonal
        if self.is_centered:
            means = self._means = matrix.sum(axis=1) / self.size
            matrix -= means
            matrix -= _center(means[None]).T
        matrix *= self.factor
        return matrix

    def _make_projection(self, directions: Floats) -> Callable[[Any, int], Floats]:
        """A function that projects a source's rows. It holds no L x L array, so pickles cheaply."""
        means = self.column_means if self.is_centered else np.zeros(self.size)
        directions = self.factor * (_center(directions) if self.is_centered else directions)
        return functools.partial(project, self._entries, means, np.ascontiguousarray(directions))


def _center(rows: Floats) -> Floats:
    return rows - rows.sum(axis=1, keepdims=True) / rows.shape[1]


class DistanceGram(Gram):
    """B = -½ J D² J, where off the diagonal D² is (d + shift)² + 2 lift, in units near max d."""

    kind, title = "mds", "classical MDS"
    block_width, factor, is_centered = 4, -0.5, True
    _entries = staticmethod(load_squared_distance)

    def __init__(self, distances: Distances, shift: float = 0.0, lift: float = 0.0) -> None:
        self.distances, self.shift, self.lift = distances, shift, lift
        self.size, self.scale_factor = distances.size, compute_unit_scale(distances.peak)
        self.unit, self.member_names = 1 / self.scale_factor, distances.labels.get_coordinates(0)
        self.diagonal = -2 * lift  # centering cannot tell this from raising all the rest
        self._source = distances.source(self.scale_factor, shift)
        self.additive_constant = (shift + lift * self.unit) * self.unit

    def _compute_dense_entries(self) -> Floats:
        remedy = "use landmark_mds, or ask only for the coordinates"
        check_memory(8 * self.size**2, "the centered matrix", remedy)
        out = self.distances.copy_block(members := np.arange(self.size), members)
        out *= self.scale_factor
        out += self.shift
        return np.square(out, out=out)

    def project(self, members: Any, directions: Floats) -> tuple[Floats, bool]:
        rows, is_one = self.distances.validate_new_rows(members)
        return self._make_projector(directions)(rows), is_one

    def _make_projector(self, directions: Floats) -> Callable[[Floats], Floats]:
        projection = self._make_projection(directions)
        return functools.partial(_project_rows, projection, self.scale_factor, self.shift)

    def get_state(self) -> dict[str, Any]:
        return {
            "distances": self.distances.get_state(),
            "correction": (self.shift, self.lift),
            "means": self.column_means,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        gram = cls(Distances.from_state(state["distances"]), *state["correction"])
        gram._means = state["means"]
        return gram


def _project_rows(projection: Any, scale_factor: float, shift: float, rows: Floats) -> Floats:
    values, starts = make_read_only(rows.reshape(-1)), np.arange(len(rows)) * rows.shape[1]
    return projection(Matrix(values, starts, scale_factor, shift), len(rows))


class KernelGram(Gram):
    """The RBF kernel K. To be centered it is K - 1, which keeps the digits of a wide kernel."""

    kind, title = "kernel", "feature space"
    bandwidth: float
    block_width, factor, is_semidefinite = 8, 1.0, True
    _entries = staticmethod(compute_point_kernel)

    def __init__(
        self, point_set: PointSet, bandwidth: float, is_centered: bool, sample: Ints | None = None
    ) -> None:
        self.point_set, self.bandwidth, self.is_centered = point_set, bandwidth, is_centered
        self.sample, self._fitted = sample, point_set.select_members(sample)
        self.member_names = point_set.labels.get_coordinates(0)
        self.size, self.diagonal = len(self._fitted.points), 0.0 if is_centered else 1.0
        self._source = self._fitted.make_source(bandwidth, offset=1 - self.diagonal)

    def _compute_dense_entries(self, condensed: bool = False) -> Floats:
        return self._fitted.compute_kernel(self.bandwidth, None, self._source.offset, condensed)

    def make_matmat(self) -> Callable[[Floats], Floats]:
        has_many_axes = len(self.point_set.axes) >= _STORED_AXES_THRESHOLD
        if not (has_many_axes and _MAX_FORMED_SIZE < self.size <= _MAX_STORED_SIZE):
            return super().make_matmat()
        values = make_read_only(self._compute_dense_entries(condensed=True))
        source = Matrix(values, compute_row_offsets(self.size, self.size, condensed=True))
        return functools.partial(self._multiply, load_distance, source)

    def project(self, members: Any, directions: Floats) -> tuple[Floats, bool]:
        points, is_one = self.point_set.validate_new_points(members)
        scale_factor = self._fitted.compute_scale_factor(self.bandwidth)
        with np.errstate(over="ignore"):
            source = self._source._replace(origins=np.multiply(points.T, scale_factor, order="C"))
        return self._make_projection(directions)(source, len(points)), is_one

    def get_state(self) -> dict[str, Any]:
        return {
            "points": self.point_set.points,
            "labels": self.point_set.labels.get_state(),
            "bandwidth": self.bandwidth,
            "center": self.is_centered,
            "sample": self.sample,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        point_set = PointSet(state["points"], Labels.from_state(state["labels"]))
        return cls(point_set, state["bandwidth"], state["center"], state["sample"])
