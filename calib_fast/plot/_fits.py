"""A fit's residuals."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calib_fast.likelihood.base import Likelihood
from calib_fast.plot import _style as style

_MARGIN = 0.22
"""The fraction of the width that the histogram takes."""
_MAX_LABELED_OUTPUTS = 8


def residuals(loglike: Likelihood, predicted: ArrayLike, *, ax: Any = None, **noise: Any) -> Any:
    """Reduced residuals in order, and beside them their histogram against the standard normal.

    Parameters
    ----------
    loglike : GaussianLikelihood, LogNormalLikelihood or StudentTLikelihood
    predicted : array_like
        One prediction.
    ax : matplotlib.axes.Axes, optional
    **noise
        The call's `sigma`, `rho` or `dof`.

    Returns
    -------
    matplotlib.axes.Axes
        The histogram is its inset.

    Examples
    --------
    >>> loglike = cf.GaussianLikelihood([1.0, 2.0, 3.0], sigma=0.5)
    >>> cf.plot.residuals(loglike, [1.1, 1.7, 3.2]).get_ylabel()
    'reduced residual'
    """
    style.require_instance(loglike, Likelihood, "loglike")
    observations = loglike._observations
    series = observations.split_residuals(predicted, lambda one: loglike.residuals(one, **noise))
    ax, n = style.get_axes(ax), len(observations.matrix)
    from matplotlib.ticker import MaxNLocator

    ax.axhspan(-1.96, 1.96, xmax=1 - _MARGIN, color="0.92", lw=0, label="95 % of N(0, 1)")
    ax.axhline(0, xmax=1 - _MARGIN, color=style.GRAY, lw=0.8)
    size = np.clip(60 / np.sqrt(observations.count), 1, 4)
    for output, (rows, values) in enumerate(series):
        label = f"output {output}" if 1 < len(series) <= _MAX_LABELED_OUTPUTS else None
        dots = {"ms": size, "mew": 0, "rasterized": observations.count > style.RASTERIZE_THRESHOLD}
        ax.plot(rows, values, ls="none", label=label, **style.get_group_style(output), **dots)

    pooled = np.concatenate([values for _, values in series])
    limit, width = 1.3 * max(np.abs(pooled).max(), 3), 1.04 * n / (1 - _MARGIN)
    ax.set(xlabel="observation", ylabel="reduced residual", ylim=(-limit, limit))
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.set_xlim(-0.5 - 0.02 * n, width - 0.5 - 0.02 * n)
    ax.set_xticks([tick for tick in ax.get_xticks() if 0 <= tick <= n])
    inset = ax.inset_axes([1.02 - _MARGIN, 0, _MARGIN - 0.02, 1], sharey=ax)
    _draw_histogram(inset, pooled, limit)
    style.add_legend(ax, loc="upper left", ncols=3, columnspacing=1, handletextpad=0.3)
    return ax


def _draw_histogram(ax: Any, values: Any, limit: float) -> None:
    n_bins = int(np.clip(np.sqrt(len(values)) * limit / 2.5, 8, 80))
    bins, z = np.linspace(-limit, limit, n_bins + 1), np.linspace(-4, 4, 161)
    ax.hist(values, bins, density=True, orientation="horizontal", color=style.BLUE, alpha=0.45)
    ax.plot(np.exp(-z * z / 2) / np.sqrt(2 * np.pi), z, color="black", lw=1.2)
    ax.text(0.15, 0.97, "N(0, 1)", transform=ax.transAxes, va="top", fontsize="small")
    ax.set_axis_off()
