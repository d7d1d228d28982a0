"""Embeddings and their eigenvalues."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._types import Floats
from calib_fast._validation.arrays import validate_count, validate_floats
from calib_fast._validation.labels import check_member_labels
from calib_fast.analysis.selection import Selection
from calib_fast.embedding import Embedding
from calib_fast.plot import _style as style


def embedding(
    space: Embedding,
    *,
    color: ArrayLike | None = None,
    label: str = "",
    selection: Selection | None = None,
    data: ArrayLike | None = None,
    components: Sequence[int] | None = None,
    ax: Any = None,
) -> Any:
    """The members as points, on equal axes that show their explained fractions if those are cheap.

    Parameters
    ----------
    space : Embedding
    color : array_like of shape (L,), optional
        A value for each member, such as its misfit; gray where it is not finite.
    label : str
        The color bar's title.
    selection : Selection, optional
        Ring its models and, without `color`, color its clusters.
    data : array_like of shape (n_components,) or (M, n_components), optional
        The observed data, as ``space.transform`` projected it.
    components : two or three ints, optional
        The axes to draw, from 0: by default ``(0, 1)``, or ``(0, 1, 2)`` on 3-D axes.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> space = cf.mds([[0, 3, 4], [3, 0, 5], [4, 5, 0]])
    >>> cf.plot.embedding(space, selection=cf.select_models(space, 2)).get_xlabel()
    'axis 1 (78 %)'
    """
    style.require_instance(space, Embedding, "space")
    size, n_axes = space.coordinates.shape
    drawn = _validate_components(components, n_axes, ax)
    values = None if color is None else _validate_shape(color, "color", (size,))
    check_member_labels(space._gram.member_names, np.arange(size), color, "color")
    if selection is not None:
        style.require_instance(selection, Selection, "selection")
        _validate_shape(selection.labels, "selection.labels", (size,))
    if data is not None:
        data = _validate_shape(data, "data", (n_axes,), (*np.shape(data)[:1], n_axes))

    ax = style.get_axes(ax, "3d" if len(drawn) == 3 else None)
    shading = {"depthshade": False} if len(drawn) == 3 else {}

    def scatter(points: Floats, **options: Any) -> Any:
        padded = np.column_stack([points, np.zeros(len(points))])  # a line gets a second axis
        return ax.scatter(*padded[:, drawn].T, **shading, **options)

    is_dense = size > style.RASTERIZE_THRESHOLD
    dots = {"s": np.clip(8000 / size, 1, 30), "lw": 0, "rasterized": is_dense}
    if values is not None:
        has_value = np.isfinite(values)
        scatter(space.coordinates[~has_value], color="0.8", **dots)
        marks = scatter(space.coordinates[has_value], c=values[has_value], **dots)
        bar = ax.figure.colorbar(marks, ax=ax, shrink=0.8, pad=0.12 if shading else 0.03)
        bar.set_label(label, parse_math=False)
    elif selection is not None:
        scatter(space.coordinates[selection.labels < 0], color="0.8", **dots)
        for cluster in range(len(selection.indices)):
            members = space.coordinates[selection.labels == cluster]
            scatter(members, **style.get_group_style(cluster), **dots)
    else:
        scatter(space.coordinates, color=style.BLUE, **dots)
    if selection is not None:
        ring = {"s": 70, "facecolors": "none", "edgecolors": "black", "lw": 1.3}
        scatter(space.coordinates[selection.indices], label="selected", zorder=3, **ring)
    if data is not None:
        star = {"marker": "*", "s": 260, "color": "black", "edgecolors": "white", "lw": 0.8}
        scatter(np.atleast_2d(data), label="data", zorder=4, **star)

    if len(drawn) == 2 and (selection is not None or data is not None):
        ax.margins(y=0.13)  # space for the legend
    _label_axes(ax, space, drawn)
    style.add_legend(ax, loc="upper right", ncols=2)
    return ax


def _validate_shape(value: Any, name: str, *shapes: tuple[int, ...]) -> Floats:
    array = validate_floats(value, name)
    if array.shape not in shapes:
        raise ValueError(f"{name} has shape {array.shape}, expected {shapes[0]} for this space")
    return array


def _validate_components(components: Any, n_axes: int, ax: Any) -> list[int]:
    expected = 3 if getattr(ax, "name", "") == "3d" else 2
    if components is None and expected == 2:
        return [0, 1]
    given = range(expected) if components is None else components
    drawn = [validate_count(axis, "components", 0, n_axes - 1) for axis in given]
    if len(drawn) not in ((2, 3) if ax is None else (expected,)):
        raise ValueError(
            f"components must name two axes, or three on a new or 3-D ax, got {tuple(drawn)}"
        )
    return drawn


def _label_axes(ax: Any, space: Embedding, drawn: list[int]) -> None:
    fractions = space.explained if space._gram.is_semidefinite or space._is_spectrum_quick else None
    for letter, axis in zip("xyz", drawn, strict=False):
        if axis < len(space.eigenvalues):
            fraction = "" if fractions is None else f" ({100 * fractions[axis]:.0f} %)"
            getattr(ax, f"set_{letter}label")(f"axis {axis + 1}{fraction}")
    if len(drawn) == 3:
        ax.computed_zorder = False  # the marks stay on top
        ax.set_box_aspect((1, 1, 1), zoom=0.85)
        ax.locator_params(nbins=5)
    is_shared = ax.get_shared_x_axes().get_siblings(ax) != [ax]
    ax.set_aspect("equal", adjustable="box" if is_shared else "datalim")


def spectrum(space: Embedding, n: int = 20, *, ax: Any = None) -> Any:
    """The largest eigenvalues and the most negative: which axes matter, and how Euclidean it is.

    Past 1,000 members it shows only the embedding's own eigenvalues, unless ``space.spectrum`` has
    been computed already.

    Parameters
    ----------
    space : Embedding
    n : int
        How many eigenvalues to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> cf.plot.spectrum(cf.mds([[0, 3, 4], [3, 0, 5], [4, 5, 0]])).get_ylabel()
    'eigenvalue'
    """
    style.require_instance(space, Embedding, "space")
    count, kept = validate_count(n, "n", 1), len(space.eigenvalues)
    values = space.spectrum if space._is_spectrum_quick else space.eigenvalues
    ax, ranks = style.get_axes(ax), np.arange(1, min(count, len(values)) + 1)
    ax.bar(ranks[:kept], values[ranks[:kept] - 1], color=style.BLUE, label="in the embedding")
    if len(ranks) > kept:
        ax.bar(ranks[kept:], values[ranks[kept:] - 1], color="0.7", label="left out")
    if values[-1] < -1e-9 * values[0]:
        ax.axhline(values[-1], color=style.VERMILION, ls="--", lw=1.2, label="most negative")
    if not space._is_spectrum_quick:
        ax.plot([], [], " ", label="the others, and any negative, not computed")
    ax.axhline(0, color="black", lw=0.6)
    ax.set(xlabel="axis", ylabel="eigenvalue", xlim=(0.3, ranks[-1] + 0.7))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    style.add_legend(ax)
    return ax
