"""Random cases around every boundary, against the extended-precision formulas."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import squareform

import calib_fast as cf
from calib_fast._compiler.threads import run_serially
from tests import reference
from tests.reference import LONG

needs_long_doubles = pytest.mark.skipif(np.finfo(LONG).maxexp < 2100, reason="squares of 1e300")


def draw_around(*edges):
    return st.sampled_from(sorted({max(edge + step, 1) for edge in edges for step in (-1, 0, 1)}))


LENGTHS = draw_around(2, 4, 8, 16, 32, 64, 512, 1024) | st.integers(1, 100)
COUNTS = draw_around(2, 8, 24, 48, 96) | st.integers(1, 60)
OUTPUTS = st.sampled_from([1, 1, 2, 3, 5, 16, 17, 32, 33])
GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
UNSCALED = st.sampled_from(reference.METRICS[:3])
DTYPES = st.sampled_from(["?", "u1", "i1", "u2", "i4", "u8", "i8", "f2", "f4", ">f4", ">f8", "g"])
LAYOUTS = st.sampled_from(
    [
        np.ascontiguousarray,
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(
            x.shape
        ),  # unaligned
        np.ma.array,
        np.ndarray.tolist,
    ]
)


def compute_all_pairs(x, metric):
    x = x.astype(LONG)
    has_missing = x[:, None] - x
    if metric == "l1":
        return np.abs(has_missing).sum(axis=(2, 3))
    squares = np.square(has_missing).sum(axis=2)
    return np.sqrt(squares.sum(axis=2)) if metric == "euclidean" else np.sqrt(squares).sum(axis=2)


def draw_ensemble(rng, count, n, m):
    return rng.normal(size=(count, min(n, max(10**6 // (count**2 * m), 1)), m))


@given(GENERATORS, st.sampled_from(reference.METRICS), LENGTHS, OUTPUTS, st.booleans())
def test_distances_to_data(rng, metric, n, m, has_missing):
    n = min(n, 65) if metric == "mahalanobis" else n
    y, *stack = rng.normal(size=(4, n, m))
    options = reference.draw_metric_arguments(rng, metric, (n, m) if m > 1 else (n,))
    if has_missing:
        y.flat[1:] = np.where(rng.random(y.size - 1) < 0.3, np.nan, y.flat[1:])
        options["output_weights"] = rng.random(m)
    misfit = cf.Misfit(y, metric, **options)
    expected = [reference.compute_distance(y, f, metric, **options) for f in stack]
    assert_allclose(misfit(stack), expected, rtol=1e-12)
    assert [cf.distance(y, f, metric, **options) for f in stack] == misfit(stack).tolist()


@needs_long_doubles
@given(GENERATORS, UNSCALED, COUNTS, LENGTHS, OUTPUTS, st.integers(-300, 290), st.integers(0, 9))
def test_pairs_at_any_magnitude_and_offset(rng, metric, count, n, m, exponent, offset):
    x = (draw_ensemble(rng, count, n, m) + 10.0**offset) * 10.0**exponent
    x[-1] = x[0]
    expected, square = (
        compute_all_pairs(x, metric).astype(float),
        cf.pairwise_distances(x, metric=metric),
    )
    assert_allclose(square, expected, rtol=1e-12)
    assert_array_equal(square, square.T)
    assert_array_equal(cf.pairwise_distances(x, metric=metric, condensed=True), squareform(square))
    assert_allclose(cf.pairwise_distances(x[1:], x, metric=metric), expected[1:], rtol=1e-12)
    assert_allclose(cf.distance(x[0], x, metric), expected[0], rtol=1e-12)


@needs_long_doubles
@given(GENERATORS, UNSCALED, st.integers(2, 30), LENGTHS, OUTPUTS)
def test_members_of_mixed_magnitudes(rng, metric, count, n, m):
    x = draw_ensemble(rng, count, n, m) * 10.0 ** rng.integers(-300, 300, (count, 1, m))
    expected = compute_all_pairs(x, metric).astype(float)
    assert_allclose(cf.pairwise_distances(x, metric=metric), expected, rtol=1e-12)
    assert_allclose(cf.distance(x[0], x, metric), expected[0], rtol=1e-12)


@given(
    GENERATORS, st.sampled_from(reference.METRICS), COUNTS, LENGTHS, OUTPUTS, st.integers(-40, 40)
)
def test_metric_axioms(rng, metric, count, n, m, exponent):
    x = draw_ensemble(rng, count, min(n, 130), m)
    shape, order = x.shape[1:] if m > 1 else x.shape[1:2], rng.permutation(count)
    misfit = cf.Misfit(x[0] + 9, metric, **reference.draw_metric_arguments(rng, metric, shape))
    d = misfit.pairwise(x)
    rounding = {"rtol": 1e-12, "atol": 1e-13 * d.max()}
    assert np.all(d[:, None] <= (d[:, :, None] + d) * (1 + 1e-12) + rounding["atol"])
    assert_allclose(misfit.pairwise(x[order]), d[np.ix_(order, order)], **rounding)
    assert_array_equal(misfit.pairwise(x * 2.0**exponent), d * 2.0**exponent)


@given(GENERATORS, UNSCALED, COUNTS, LENGTHS, st.integers(1, 2), DTYPES, LAYOUTS)
def test_any_dtype_and_layout_is_bitwise_identical(rng, metric, count, n, m, dtype, layout):
    x = (np.abs(draw_ensemble(rng, count, n, m)) * 20).astype(dtype)
    x = x[..., 0] if m == 1 else x
    clean, odd = x.astype(float), layout(x)
    assert_array_equal(*(cf.pairwise_distances(v, metric=metric) for v in (odd, clean)))
    assert_array_equal(*(cf.distance(v[0], v, metric) for v in (odd, clean)))
    assert_array_equal(*(cf.log_likelihood(v[0], v[-1], 2.0) for v in (odd, clean)))
    assert_array_equal(*(cf.Misfit(v[0], metric).residuals(v) for v in (odd, clean)))


SCORERS = st.sampled_from(
    [
        lambda y: cf.Misfit(y, "l1"),
        lambda y: cf.Misfit(y, "WeightedLS", weights=0),
        lambda y: cf.Misfit(y, "mahalanobis", covariance=cf.AR1(1, 0.5)),
        lambda y: cf.GaussianLikelihood(y, covariance=np.eye(len(y)) + 0.1),
        lambda y: cf.LogNormalLikelihood(y, 0.5),
        lambda y: cf.StudentTLikelihood(y, 2, dof=3),
    ]
)


@given(
    GENERATORS,
    SCORERS,
    COUNTS,
    LENGTHS,
    OUTPUTS,
    st.sampled_from([np.nan, np.inf, -np.inf]),
    st.data(),
)
def test_failure_in_any_position(rng, make, count, n, m, failure, data):
    assume(n > 1 or m == 1)  # AR1 rejects a single row of several outputs
    x = np.exp(draw_ensemble(rng, count, min(n, 130), m))
    prepared, row = make(x[0] * 1.1), data.draw(st.integers(0, count - 1))
    expected, is_misfit = prepared(x), isinstance(prepared, cf.Misfit)
    x[row].flat[data.draw(st.integers(-x[0].size, x[0].size - 1))] = failure
    expected[row] = np.inf if is_misfit else -np.inf
    assert_array_equal(prepared(x), expected)
    assert prepared(x[row]) == expected[row]
    assert np.isnan(prepared.residuals(x)).sum() == x.shape[1]
    if is_misfit:
        with pytest.raises(ValueError, match=rf"rows \[{row}\]"):
            prepared.pairwise(x)


@given(GENERATORS, LENGTHS, OUTPUTS, st.floats(-0.99, 0.99), st.integers(-280, 280), st.booleans())
def test_likelihoods_at_any_magnitude(rng, n, m, rho, exponent, is_sampled):
    y, f, sigma = rng.uniform(1, 2, (3, n, m)) * 10.0**exponent
    z, variance = (y.astype(LONG) - f) / sigma, 1 - LONG(rho) ** 2
    squares = np.square(z[0]).sum() + np.square(z[1:] - rho * z[:-1]).sum() / variance
    terms = [
        np.log(2 * LONG(np.pi)) * n * m,
        2 * np.log(sigma.astype(LONG)).sum(),
        (n - 1) * m * np.log(variance),
        squares,
    ]
    assume(n > 1 or m == 1)  # AR1 rejects a single row of several outputs
    noise = {"sigma": sigma, "rho": rho}
    loglike = cf.GaussianLikelihood(y, covariance=cf.AR1(**{} if is_sampled else noise))
    given = noise if is_sampled else {}
    for found in (
        loglike(f, **given),
        loglike.pointwise(f, **given, conditioning="sequential").sum(),
    ):
        assert abs(found + sum(terms) / 2) <= 1e-12 * np.abs(terms).sum()


@given(GENERATORS, UNSCALED, COUNTS, LENGTHS, OUTPUTS)
def test_any_thread_count_is_bitwise_identical(rng, metric, count, n, m):
    x = draw_ensemble(rng, count, n, m)
    tall = np.tile(x, (20, 1, 1))
    with run_serially():
        expected = cf.pairwise_distances(x, metric=metric), cf.distance(x[0], tall, metric)
    with mock.patch("calib_fast._compiler.tasks.PARALLEL_THRESHOLD_NS", 0):
        assert_array_equal(cf.pairwise_distances(x, metric=metric), expected[0])
        assert_array_equal(cf.distance(x[0], tall, metric), expected[1])


@given(
    GENERATORS,
    draw_around(8, 128, 212, 256, 350, 384),
    st.integers(1, 7),
    st.integers(1, 9),
    st.booleans(),
)
def test_embeddings_on_every_solver_path(rng, count, k, d, is_lattice):
    points = rng.integers(3, size=(count, d)) if is_lattice else rng.normal(size=(count, d))
    distances = cf.pairwise_distances(points, metric="l1")
    if distances.any():
        reference.assert_embeds(cf.mds(distances, k), reference.compute_mds_matrix(distances))
        reference.assert_embeds(
            cf.feature_space(points, k), reference.compute_kernel_matrix(points)
        )
