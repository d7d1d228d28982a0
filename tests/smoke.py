"""Every kernel once, against SciPy. Tests run this as a script, under other compiler settings."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist, pdist, squareform

import calib_fast as cf


def check_every_kernel():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(133, 37))
    y, covariance = x[0], np.eye(37) + 0.5
    assert_allclose(cf.distance(y, x), cdist([y], x)[0], rtol=1e-12)
    by_output = np.linalg.norm((x[1] - y)[:35].reshape(7, 5), axis=0).sum()
    assert_allclose(cf.distance(y[:35].reshape(7, 5), x[1, :35].reshape(7, 5), "LS"), by_output)
    expected = stats.multivariate_normal(y, covariance).logpdf(x[1])
    assert_allclose(cf.log_likelihood(y, x[1], covariance=covariance), expected, rtol=1e-12)
    sigmas, z = rng.uniform(1, 2, (133, 1)), y - x
    innovations = (z[:, 1:] - 0.6 * z[:, :-1]) / 0.8
    expected = stats.t.logpdf(np.column_stack([z[:, 0], innovations]), 3, scale=sigmas).sum(axis=1)
    student = cf.StudentTLikelihood(y, dof=3, covariance=cf.AR1(rho=0.6))
    assert_allclose(student(x, sigma=sigmas), expected - 36 * np.log(0.8), rtol=1e-12)
    expected = stats.lognorm.logpdf(y**2, 2, scale=x[1] ** 2).sum()
    assert_allclose(cf.LogNormalLikelihood(y**2, 2)(x[1] ** 2), expected, rtol=1e-12)
    banded = 2 * np.eye(133) + np.eye(133, k=1) + np.eye(133, k=-1)
    expected = stats.multivariate_normal(x[:, 0], banded).logpdf(x[:, 1])
    assert_allclose(cf.log_likelihood(x[:, 0], x[:, 1], covariance=banded), expected, rtol=1e-10)

    assert_allclose(
        cf.pairwise_distances(x[:29], metric="l1", condensed=True), pdist(x[:29], "cityblock")
    )
    facies = rng.integers(2, size=(49, 300), dtype=np.uint8)
    assert_allclose(cf.pairwise_distances(facies, condensed=True), pdist(facies))
    x = rng.normal(size=(353, 3))
    distances = cf.pairwise_distances(x[:, :3])
    assert_allclose(distances, squareform(pdist(x[:, :3])), rtol=1e-12)
    space = cf.mds(distances, 3)
    assert_allclose(pdist(space), pdist(x[:, :3]), rtol=1e-8)
    kernel = np.exp(-(distances**2) / (2 * distances.var()))
    assert_allclose(cf.feature_space(space, 1).eigenvalues, np.linalg.eigvalsh(kernel)[-1])
    assert_allclose(space.transform(distances[:5]), space.coordinates[:5], atol=1e-9)
    chosen = cf.select_models(distances, 2, among=range(3, 70))
    among = distances[3:70, 3:70]
    assert_allclose(chosen.cost, np.minimum(among[:, None], among).sum(axis=2).min())


if __name__ == "__main__":
    check_every_kernel()
