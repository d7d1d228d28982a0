"""The quantiles that a selection gives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast._types import Floats
from calib_fast._validation.arrays import validate_floats
from calib_fast._validation.libraries import is_instance
from calib_fast.analysis.selection import Selection
from calib_fast.plot import _style as style


def quantiles(
    selection: Selection,
    responses: ArrayLike,
    q: ArrayLike = (0.1, 0.5, 0.9),
    *,
    x: ArrayLike | None = None,
    xlabel: str = "",
    ylabel: str = "",
    ax: Any = None,
) -> Any:
    """The selection's band of quantiles, over the whole ensemble's if all responses are given.

    Parameters
    ----------
    selection : Selection
    responses : array_like of shape (n_models, n) or (L, n)
        Curves, of the chosen models or of all. The ensemble is the members that were clustered,
        less any failed runs. With one number for each model, the figure is their distribution
        function instead.
    q : array_like
        The band runs from the lowest to the highest, and the others are lines.
    x : array_like of shape (n,), optional
        The coordinates of the curves' values, such as dates.
    xlabel, ylabel : str
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> curves = np.random.default_rng(0).normal(size=(200, 30)).cumsum(axis=1)
    >>> chosen = cf.select_models(cf.pairwise_distances(curves), 10)
    >>> [text.get_text() for text in cf.plot.quantiles(chosen, curves).get_legend().get_texts()]
    ['all 200: P10, P50, P90', '10 selected: P10, P50, P90']
    """
    style.require_instance(selection, Selection, "selection")
    values, levels = validate_floats(responses, "responses"), np.unique(validate_floats(q, "q"))
    if values.ndim > 2 or not len(levels):
        raise ValueError(
            f"expected some q, and a curve or a number for each model, got responses of shape "
            f"{values.shape}; plot one output at a time"
        )
    band, k = selection.quantiles(responses, levels), len(selection.indices)
    is_clustered, ensemble = selection.labels >= 0, values[:0]
    if len(values) > k:
        ensemble = values[is_clustered & np.isfinite(values).reshape(len(values), -1).all(axis=1)]
    size = np.count_nonzero(is_clustered)
    ensemble_label = f"all {size:,}" if len(ensemble) == size else f"{len(ensemble):,} of {size:,}"
    selection_label, percentiles = f"{k} selected", ", ".join(f"P{100 * p:g}" for p in levels)
    if x is not None and np.shape(x) != values.shape[1:]:
        raise ValueError(f"x has shape {np.shape(x)}, expected {values.shape[1:]}")

    ax = style.get_axes(ax)
    if band[0].size == 1:
        fractions = np.linspace(0, 1, 501)
        if len(ensemble) > k:
            curve = np.quantile(ensemble, fractions, method="hazen")
            ax.plot(curve, fractions, color=style.GRAY, label=ensemble_label)
        curve = selection.quantiles(values, fractions)
        ax.plot(curve, fractions, color=style.BLUE, label=selection_label)
        ax.plot(band, levels, "o", color=style.BLUE, label=percentiles)
        xlabel, ylabel = xlabel or "response", ylabel or "share below"
    else:
        xlabel = xlabel or ("step" if x is None else "")
        x = np.arange(band.shape[1]) if x is None else _convert_positions(x)
        if len(ensemble) > k:
            curves = np.quantile(ensemble, levels, axis=0, method="hazen")
            _draw_band(ax, x, curves, f"{ensemble_label}: {percentiles}", "0.25", "--", alpha=0.12)
        _draw_band(ax, x, band, f"{selection_label}: {percentiles}", style.BLUE, "-", alpha=0.2)
        ax.margins(x=0)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel or "response", parse_math=False)
    style.add_legend(ax)
    return ax


def _convert_positions(x: Any) -> Any:
    array = np.asarray(x.to_timestamp() if is_instance(x, "pandas", "PeriodIndex") else x)
    is_text = all(isinstance(value, str) for value in array)
    return [style.escape_mathtext(value) for value in array] if is_text else array


def _draw_band(
    ax: Any, x: Any, curves: Floats, label: str, color: str, line: str, alpha: float
) -> None:
    ax.fill_between(x, curves[0], curves[-1], color=color, alpha=alpha, lw=0)
    for index, curve in enumerate(curves):
        width = 1.8 if 0 < index < len(curves) - 1 else 1.0
        ax.plot(x, curve, line, color=color, lw=width, label=None if index else label)
