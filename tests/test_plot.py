import io
import sys

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import calib_fast as cf

TEXT = r"cost in $\nonsense$"


@pytest.fixture
def ax():
    """Axes that pyplot knows nothing of, and that must draw in the end."""
    figure = Figure(layout="constrained")
    yield figure.add_subplot()
    figure.draw_without_rendering()


@pytest.fixture
def walks(rng):
    return rng.normal(size=(120, 20)).cumsum(axis=1)


@pytest.fixture
def space(walks):
    return cf.mds(cf.pairwise_distances(walks, metric="l1"), 3)


def get_offsets_by_label(ax):
    return {points.get_label(): np.asarray(points.get_offsets()) for points in ax.collections}


def test_embedding_by_value(space, ax):
    chosen, values = cf.select_models(space, 4), np.r_[np.inf, np.arange(119)]
    options = {"selection": chosen, "data": [1, 2, 3], "components": (2, 0)}
    assert cf.plot.embedding(space, color=values, label=TEXT, ax=ax, **options) is ax
    assert_array_equal(
        get_offsets_by_label(ax)["selected"], space.coordinates[chosen.indices][:, [2, 0]]
    )
    assert_array_equal(get_offsets_by_label(ax)["data"], [[3, 1]])
    assert_array_equal(ax.collections[1].get_array(), np.arange(119))
    assert ax.get_xlabel() == f"axis 3 ({100 * space.explained[2]:.0f} %)"
    assert ax.get_aspect() == 1
    assert ax.figure.axes[1].get_ylabel() == TEXT


def test_embedding_by_cluster_in_3d_and_on_line(space, ax):
    chosen = cf.select_models(space, 9, among=range(100))
    solid = cf.plot.embedding(space, selection=chosen, components=(0, 1, 2))
    solid.figure.draw_without_rendering()
    assert [len(p) for p in get_offsets_by_label(solid).values()] == [
        20,
        *np.bincount(chosen.labels[:100]),
        9,
    ]
    assert solid.get_zlabel().startswith("axis 3")
    line = cf.mds([1, 2, 1], 1)
    assert_allclose(
        cf.plot.embedding(line, ax=ax).collections[0].get_offsets()[:, 0], line.coordinates[:, 0]
    )


def test_large_embedding_skips_spectrum(rng, monkeypatch):
    points = rng.normal(size=(1001, 3))
    space = cf.mds(cf.pairwise_distances(points))
    monkeypatch.setattr("calib_fast.embedding.result.compute_all_eigenvalues", None)
    assert cf.plot.embedding(space).get_xlabel() == "axis 1"
    assert cf.plot.embedding(cf.feature_space(points)).get_xlabel().endswith("%)")
    assert len(cf.plot.spectrum(space).patches) == 2


def test_spectrum(space, ax):
    cf.plot.spectrum(space, 7, ax=ax)
    assert_array_equal([bar.get_height() for bar in ax.patches], space.spectrum[:7])
    assert ax.lines[0].get_ydata()[0] == space.spectrum[-1] < 0


def test_residuals(ax):
    loglike = cf.GaussianLikelihood([[1, 2], [np.nan, 4], [5, 6]])
    cf.plot.residuals(loglike, np.zeros((3, 2)), sigma=2.0, ax=ax)
    assert_array_equal(ax.lines[1].get_data(), [[0, 2], [0.5, 2.5]])
    assert_array_equal(ax.lines[2].get_data(), [[0, 1, 2], [1, 2, 3]])
    assert ax.child_axes[0].lines[0].get_xdata().max() == pytest.approx(0.3989, abs=1e-4)


def test_quantiles(space, walks, ax):
    chosen, dates = cf.select_models(space, 5, among=range(60)), np.arange(20).astype("M8[Y]")
    cf.plot.quantiles(chosen, walks, x=dates, ylabel=TEXT, ax=ax)
    drawn, q = [line.get_ydata() for line in ax.lines], [0.1, 0.5, 0.9]
    assert_allclose(drawn[:3], np.quantile(walks[:60], q, axis=0, method="hazen"))
    assert_allclose(drawn[3:], chosen.quantiles(walks, q))
    assert len(cf.plot.quantiles(chosen, walks[chosen.indices]).lines) == 3
    assert_allclose(
        cf.plot.quantiles(chosen, walks[:, 4]).lines[-1].get_xdata(), np.array(drawn)[3:, 4]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"color": [1, 2]}, r"color has shape \(2,\)"),
        ({"data": [1, 2]}, r"data has shape \(2,\)"),
        ({"components": (0, 3)}, "between 0 and 2"),
        ({"components": (0, 1, 2)}, "3-D ax"),
        ({"selection": cf.select_models([1], 1)}, "selection.labels"),
    ],
)
def test_invalid_arguments(space, ax, options, message):
    with pytest.raises(ValueError, match=message):
        cf.plot.embedding(space, ax=ax, **options)


def test_without_matplotlib(space, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="needs Matplotlib: pip install"):
        cf.plot.spectrum(space)


def test_shared_axes_periods_and_failed_run(space, walks):
    left, right = Figure().subplots(1, 2, sharex=True, sharey=True)
    cf.plot.embedding(space, ax=left).figure.draw_without_rendering()
    assert right.get_xlim() == left.get_xlim()
    chosen = cf.select_models(space, 5)
    walks[np.setdiff1d(range(120), chosen.indices)[0], 3] = np.nan
    ax = cf.plot.quantiles(chosen, walks, x=pd.period_range("2020", periods=20, freq="M"))
    assert ax.lines[0].get_label().startswith("119 of 120")


def test_invalid_quantiles(space, walks):
    chosen = cf.select_models(space, 5)
    with pytest.raises(ValueError, match="one output at a time"):
        cf.plot.quantiles(chosen, walks.reshape(120, 10, 2))
    with pytest.raises(ValueError, match=r"x has shape \(2,\)"):
        cf.plot.quantiles(chosen, walks, x=[1, 2])
    with pytest.raises(TypeError, match="must be of type Selection"):
        cf.plot.quantiles(chosen.indices, walks)


@pytest.mark.parametrize("text", ["$40 to $60", "$40_low_$60"])
def test_categories_are_not_mathtext(rng, text):
    curves = rng.normal(size=(20, 2))
    ax = cf.plot.quantiles(
        cf.select_models(cf.pairwise_distances(curves), 3), curves, x=[text, "base"]
    )
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert f">{text}</text>" in svg.getvalue()


def test_residuals_on_shared_axes(rng):
    loglike = cf.GaussianLikelihood(rng.normal(size=50), 1.0)
    for ax in matplotlib.figure.Figure().subplots(2, sharex=True):
        assert cf.plot.residuals(loglike, np.zeros(50), ax=ax).get_xticks().tolist() == [
            0,
            10,
            20,
            30,
            40,
            50,
        ]
