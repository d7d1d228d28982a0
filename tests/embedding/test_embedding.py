import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.decomposition import KernelPCA

import calib_fast as cf
from calib_fast.embedding import _eigen, _gram
from tests.reference import assert_embeds, center_matrix, compute_kernel_matrix, compute_mds_matrix


def make_circle_distances(rng, count):
    angles = np.arange(count) * 2 * np.pi / count
    return pdist(np.column_stack([np.cos(angles), np.sin(angles)]), "cityblock")


DISTANCES = {
    "random walks": lambda rng, count: pdist(rng.normal(size=(count, 40)).cumsum(1), "cityblock"),
    "flat spectrum": lambda rng, count: pdist(rng.normal(size=(count, 300))),
    "plane": lambda rng, count: pdist(rng.normal(size=(count, 2))),
    "simplex": lambda rng, count: np.ones(count * (count - 1) // 2),
    "circle": make_circle_distances,
    "not a metric": lambda rng, count: rng.random(count * (count - 1) // 2),
    "duplicates": lambda rng, count: pdist(rng.integers(2, size=(count, 2))),
}


@pytest.mark.parametrize(
    ("count", "k"), [(27, 3), (27, 27), (120, 3), (301, 3), (401, 1), (523, 9)]
)
@pytest.mark.parametrize("kind", DISTANCES)
def test_mds_matches_full_eigh(rng, kind, count, k):
    condensed = DISTANCES[kind](rng, count)
    space = cf.mds(squareform(condensed), k)
    assert_embeds(space, compute_mds_matrix(squareform(condensed)))
    assert_array_equal(cf.mds(condensed, k), space)  # and so it repeats, too
    for axis in space.coordinates.T:
        assert axis[np.argmax(np.abs(axis) >= np.abs(axis).max() * (1 - 1e-6))] >= 0
    assert space.bandwidth is None


@pytest.mark.parametrize("count", [1, 2, 20, 400])
def test_identical_models_have_zero_coordinates(count):
    space = cf.mds(np.zeros((count, count)), min(count, 2))
    assert not space.coordinates.any()
    assert not space.eigenvalues.any()


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e9, 1e200])
@pytest.mark.parametrize("count", [20, 400])
def test_results_scale_with_data(rng, count, scale):
    points = rng.normal(size=(count, 3)) * [3, 2, 1]
    distances = pdist(points)
    assert_allclose(cf.mds(distances * scale).coordinates / scale, cf.mds(distances), atol=1e-8)
    for bandwidth in "std", "median":
        unscaled, scaled = (
            cf.feature_space(p, bandwidth=bandwidth) for p in (points, points * scale)
        )
        assert_allclose(scaled, unscaled, atol=1e-8)
        assert_allclose(scaled.bandwidth, unscaled.bandwidth * scale, rtol=1e-12)


def test_small_eigenvalue_keeps_its_axis(rng):
    points = rng.normal(size=(300, 2)) * [1, 1e-4]
    assert_allclose(cf.mds(pdist(points)).coordinates.std(axis=0), points.std(axis=0), rtol=0.02)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        ((3, 140), 9.0, r"symmetric.*\(3, 140\)"),
        ((149, 148), 9.0, r"symmetric.*\(148, 149\)"),
        ((140, 3), np.nan, r"finite.*\(140, 3\)"),
        ((3, 140), np.inf, r"finite.*\(3, 140\)"),
        ((5, 5), 0.1, "zero on the diagonal.*index 5"),
    ],
)
def test_invalid_distance_error_has_value_and_index(rng, index, value, message):
    distances = squareform(pdist(rng.random((150, 2))))
    distances[index] = value
    with pytest.raises(ValueError, match=message):
        cf.mds(distances)


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        ([[0, -1], [-1, 0]], r"non-negative.*\(0, 1\)"),
        ([[0, np.inf], [np.inf, 0]], "finite"),
        ([1, -1, 1], "non-negative.*index 1"),
        ([1, 1, np.nan], "finite.*index 2"),
        ([1, 1], "length 2"),
        (np.zeros((2, 3)), "square"),
        ([[0]], "n_components must be between 1 and 1"),
    ],
)
def test_other_invalid_distances(distances, message):
    with pytest.raises(ValueError, match=message):
        cf.mds(distances)


def test_asymmetry_from_rounding_is_accepted(rng):
    points = rng.random((30, 2))
    points[1] = points[0]
    distances = squareform(pdist(points))
    rounded = distances * (1 + 1e-15 * rng.normal(size=distances.shape))
    rounded[0, 1] = 1e-8  # as |a|² + |b|² - 2ab leaves it
    assert_allclose(cf.mds(rounded), cf.mds(distances), atol=1e-10)


@pytest.mark.parametrize(("count", "d"), [(31, 1), (333, 3), (433, 3), (400, 40)])
@pytest.mark.parametrize("bandwidth", ["std", "median", 0.05, 30.0])
@pytest.mark.parametrize("center", [False, True])
def test_feature_space_matches_full_eigh(rng, center, bandwidth, count, d):
    points = rng.normal(size=(count, d)) + 1e6
    sigma = {"std": squareform(pdist(points)).std(), "median": np.median(pdist(points))}.get(
        bandwidth, bandwidth
    )
    features, kernel = (
        cf.feature_space(points, 3, bandwidth=bandwidth, center=center),
        compute_kernel_matrix(points, sigma),
    )
    assert_allclose(features.bandwidth, sigma, rtol=1e-11)
    assert_embeds(features, center_matrix(kernel) if center else kernel)
    assert_allclose(cf.rbf_kernel(points, bandwidth=bandwidth), kernel, atol=1e-11)


@pytest.mark.parametrize("count", [2, 3, 4, 1200])
def test_median_with_many_ties(rng, count):
    points = np.arange(count)[:, None] % 7
    assert cf.feature_space(points, 1, bandwidth="median").bandwidth == np.median(pdist(points))


def test_centered_feature_space_is_kernel_pca(rng):
    points = rng.normal(size=(150, 3)) * [3, 2, 1]
    expected = KernelPCA(2, kernel="rbf", gamma=1 / 8).fit_transform(points)
    assert_allclose(
        np.abs(cf.feature_space(points, bandwidth=2, center=True)), np.abs(expected), atol=1e-8
    )


def test_very_wide_centered_kernel_is_pca(rng):
    points = rng.normal(size=(200, 2)) * [2, 1]
    wide = cf.feature_space(points, bandwidth=1e8, center=True)
    assert_allclose(wide.coordinates * 1e8, cf.mds(pdist(points)), atol=1e-8)


def test_kernel_against_other_points(rng):
    points, other = rng.normal(size=(30, 2)), rng.normal(size=(11, 2))
    sigma = squareform(pdist(points)).std()
    assert_allclose(
        cf.rbf_kernel(points, other), np.exp(-(cdist(points, other) ** 2) / (2 * sigma**2))
    )
    with pytest.raises(ValueError, match=r"\(11, 1\).*\(30, 2\)"):
        cf.rbf_kernel(points, other[:, :1])


@pytest.mark.parametrize("function", [cf.feature_space, cf.rbf_kernel])
@pytest.mark.parametrize(
    ("points", "bandwidth", "message"),
    [
        (squareform([3, 4, 5]), "std", "pass mds"),
        ([3, 4, 5], "std", "take mds first"),
        ([[1, np.nan], [1, 2]], "std", r"finite.*\(0, 1\)"),
        (np.ones((4, 2)), "std", "coincide"),
        ([[1], [2]], 0, "positive"),
        ([[1], [2]], "mean", "'std' or 'median'"),
    ],
)
def test_invalid_points(function, points, bandwidth, message):
    with pytest.raises(ValueError, match=message):
        function(points, bandwidth=bandwidth)


@pytest.mark.parametrize("form", ["float64", "float32", "fortran", "condensed"])
def test_no_second_square_array(rng, form):
    distances = cf.pairwise_distances(rng.normal(size=(3000, 5)), condensed=form == "condensed")
    distances = {"float32": distances.astype("f4"), "fortran": distances.T}.get(form, distances)
    cf.feature_space(cf.mds(distances))  # compile first
    tracemalloc.start()
    cf.feature_space(cf.mds(distances))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 8 / 4


def test_outliers_and_offsets_at_end_of_range():
    assert_allclose(cf.rbf_kernel([[0], [1], [1e160]], bandwidth=1)[0], [1, np.exp(-0.5), 0])
    assert_allclose(cf.rbf_kernel([[1e300, 0], [1e300, 1e-10]])[0], [1, np.exp(-2)])
    assert_allclose(cf.mds([[0, 1e308], [1e308, 0]], 1), [[5e307], [-5e307]])


def test_rounded_distance_matrix_is_rejected_as_points(rng):
    with pytest.raises(ValueError, match="pass mds"):
        cf.feature_space(1 - np.corrcoef(rng.normal(size=(30, 9))))


SPACES = {
    "mds": lambda x: (cf.mds(squareform(pdist(x, "cityblock")), 3), cdist(x, x, "cityblock")),
    "kernel": lambda x: (cf.feature_space(x, 3), x),
    "kernel PCA": lambda x: (cf.feature_space(x, 3, center=True), x),
}


@pytest.mark.parametrize("count", [9, 1061])
@pytest.mark.parametrize("kind", SPACES)
def test_ensemble_transforms_to_its_coordinates(rng, kind, count):
    space, members = SPACES[kind](rng.normal(size=(count, 5)) * [5, 4, 3, 2, 1])
    assert_allclose(space.transform(members), space, atol=1e-8)
    assert_allclose(space.transform(members[4].tolist()), space.coordinates[4], atol=1e-8)
    assert space.transform(members[:0]).shape == (0, 3)
    for invalid, message in (members[:, 1:], "shape"), (members * np.nan, "finite"):
        with pytest.raises(ValueError, match=message):
            space.transform(invalid)


def test_new_members_keep_their_distances(rng):
    points, new = rng.normal(size=(200, 2)), rng.normal(size=(7, 2)) * 5
    space = cf.mds(pdist(points), 3)
    projected = space.transform(cdist(new, points))
    assert_allclose(cdist(projected, space), cdist(new, points), atol=1e-9)
    assert not projected[:, 2].any()
    with pytest.raises(ValueError, match="non-negative"):
        space.transform(-cdist(new, points))


def test_new_points_as_in_kernel_pca(rng):
    points, new = rng.normal(size=(150, 3)) * [3, 2, 1], rng.normal(size=(7, 3))
    expected = KernelPCA(2, kernel="rbf", gamma=1 / 8).fit(points).transform(new)
    projected = cf.feature_space(points, bandwidth=2, center=True).transform(new)
    assert_allclose(np.abs(projected), np.abs(expected), atol=1e-8)


def test_transform_checks_labels():
    names = list("abc")
    distances = pd.DataFrame(squareform([3, 4, 5]), names, names)
    assert_allclose(cf.mds(distances).transform(distances.iloc[::-1])[::-1], cf.mds(distances))
    with pytest.raises(ValueError, match="another order"):
        cf.mds(distances).transform(distances.loc["a"].iloc[::-1])


@pytest.mark.parametrize("kind", SPACES)
def test_spectrum_and_explained(rng, kind):
    x = rng.normal(size=(150, 5))
    space, members = SPACES[kind](x)
    matrices = {
        "kernel": compute_kernel_matrix(x),
        "kernel PCA": center_matrix(compute_kernel_matrix(x)),
    }
    values = np.linalg.eigvalsh(compute_mds_matrix(members) if kind == "mds" else matrices[kind])[
        ::-1
    ]
    positive, top = values[values > 0].sum(), values[:3]
    assert_allclose(space.explained, top / positive)
    assert_allclose(space.goodness_of_fit, top.sum() / np.array([np.abs(values).sum(), positive]))
    assert_allclose(space.spectrum, values, atol=1e-10 * values[0])


def test_repr_skips_spectrum_and_modified_distances_raise(rng):
    distances = squareform(pdist(rng.normal(size=(200, 2))))
    space = cf.mds(distances)
    assert "200 members, 2 axes" in repr(space)
    row = distances[0].copy()
    distances *= 2
    assert_allclose(pickle.loads(pickle.dumps(space)).transform(row), space[0])
    with pytest.raises(ValueError, match="have changed"):
        _ = space.explained


@pytest.mark.parametrize("count", [3, 25, 360])
@pytest.mark.parametrize("kind", ["random walks", "not a metric", "circle", "plane"])
def test_corrections(rng, kind, count):
    d = squareform(DISTANCES[kind](rng, count))
    b, off_diagonal, identity = compute_mds_matrix(d), 1 - np.eye(count), np.eye(count)
    lingoes, cailliez = (cf.mds(d, correction=name) for name in ("lingoes", "cailliez"))
    assert_allclose(lingoes.additive_constant, -np.linalg.eigvalsh(b)[0], atol=1e-9 * b.trace())
    assert_embeds(
        lingoes, compute_mds_matrix(np.sqrt(d**2 + 2 * lingoes.additive_constant * off_diagonal))
    )
    roots = np.linalg.eigvals(np.block([[0 * b, 2 * b], [-identity, 2 * center_matrix(d)]]))
    assert_allclose(cailliez.additive_constant, roots.real.max(), atol=1e-6 * d.max())
    assert_embeds(cailliez, compute_mds_matrix(d + cailliez.additive_constant * off_diagonal))
    assert cailliez.spectrum[-1] > -1e-10 * cailliez.spectrum[0]
    with pytest.raises(ValueError, match="'lingoes' or 'cailliez'"):
        cf.mds(d, correction=True)


@pytest.mark.parametrize("copies", [2, 3, 4, 5, 9])
@pytest.mark.parametrize("k", [4, 11])
def test_multiplicity_above_block_width(rng, k, copies):
    axes = np.linalg.qr(np.column_stack([np.ones(700), rng.normal(size=(700, 60))]))[0][:, 1:]
    values = np.r_[[2.0] * copies, np.linspace(1.9, 1, 60 - copies)]
    assert_allclose(cf.mds(pdist(axes * np.sqrt(values)), k).eigenvalues, values[:k], rtol=1e-10)


@pytest.mark.parametrize(("copies", "gap"), [(200, 1e-9), (40, 3e-10)])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_eigenvalue_just_above_large_cluster(rng, k, copies, gap):
    values = np.r_[1, [1 - gap] * copies, np.linspace(0.5, 0, 50)]
    axes = np.linalg.qr(np.column_stack([np.ones(400), rng.normal(size=(400, len(values)))]))[0]
    actual = cf.mds(pdist(axes[:, 1:] * np.sqrt(values)), k).eigenvalues
    assert_allclose(actual, values[:k], rtol=1e-10)


@pytest.fixture
def product_sizes(monkeypatch):
    """The number of vectors in each product with a matrix that is not formed."""
    sizes, multiply = [], _gram.multiply_off_diagonal
    monkeypatch.setattr(
        _gram, "multiply_off_diagonal", lambda *args: sizes.append(len(args[-1])) or multiply(*args)
    )
    monkeypatch.setattr(_eigen, "_solve_dense", None)
    return sizes


def test_cailliez_on_clustered_eigenvalues_stalls_once(rng, product_sizes):
    size = 1000
    walks = rng.normal(size=(size, 200)).cumsum(axis=1).reshape(size, 100, 2)
    distances = cf.pairwise_distances(walks, metric="LS")
    constant = cf.mds(distances, correction="cailliez").additive_constant
    assert sum(product_sizes) < 0.7 * size
    for factor, is_euclidean in (1, True), (0.999, False):
        values = np.linalg.eigvalsh(
            compute_mds_matrix(distances + factor * constant * (1 - np.eye(size)))
        )
        assert (values[0] > -1e-11 * values[-1]) == is_euclidean


def test_clustered_leading_eigenvalues_are_solved_by_shift_and_invert(product_sizes):
    points = np.arange(1200.0)[:, None]
    assert_embeds(cf.feature_space(points, 3, bandwidth=1), compute_kernel_matrix(points, 1))
    assert sum(product_sizes) < 0.7 * len(points)
