"""Vector loads and stores stop at an array's end: beyond it lies a page that may not be touched."""

import sys

import pytest

GUARDED = """
    import ctypes, mmap
    import numpy as np
    import calib_fast as cf

    def guarded(array, at_end):
        size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
        for page in memory[: mmap.PAGESIZE], memory[-mmap.PAGESIZE :]:
            start = ctypes.c_void_p(page.ctypes.data)
            assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(page.size), 0) == 0
        inside = memory[mmap.PAGESIZE + at_end * (size - array.nbytes) :][: array.nbytes]
        copy = inside.view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy
"""
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses mprotect")


def test_no_kernel_accesses_out_of_bounds(run_python):
    script = """
    rng = np.random.default_rng(0)
    for at_end in False, True:
        def g(array):
            return guarded(np.asarray(array), at_end)

        for n in 1, 3, 7, 9, 31, 33, 65:
            x = rng.uniform(1, 2, (141, n))
            y, outputs = x[0] + 0.1, rng.uniform(1, 2, (2, n, 3))
            cf.distance(g(y), g(x[1])), cf.distance(g(outputs[0]), g(outputs[1]), "LS")
            cf.log_likelihood(g(y), g(x[1]), g(y)), cf.pairwise_distances(g(x[:3]))
            loglike = cf.LogNormalLikelihood(y, covariance=cf.AR1(1, 0.5))
            loglike(g(x[1]), sigma=g(y)), loglike(g(x[:2]), sigma=g(x[:2]))
            for dtype in "f8", "f4", "u1":
                misfit, tall = cf.Misfit(y), g(np.tile(x, (60, 1)).astype(dtype))
                misfit(tall), misfit.residuals(g(x)), misfit.pairwise(tall[-141:], tall[-2:])
                cf.pairwise_distances(g(x.astype(dtype)), out=g(np.empty((141, 141))))
                cf.pairwise_distances(g(x.astype(dtype)), condensed=True, out=g(np.empty(141 * 70)))
        cf.pairwise_distances(g(rng.integers(2, size=(49, 1701), dtype="u1")))
        for count in 1, 7, 353, 391:
            square = cf.pairwise_distances(rng.normal(size=(count, 2)))
            for distances in square, square[np.triu_indices(count, 1)]:
                space = cf.mds(g(distances), 1)
                space.transform(g(square[:2])), cf.select_models(g(distances), min(count, 3))
    """
    run_python(GUARDED + script)


def test_guard_page_stops_out_of_bounds_read(run_python):
    with pytest.raises(AssertionError, match=r"Segmentation fault|Bus error"):
        run_python(
            GUARDED
            + "\n    np.lib.stride_tricks.as_strided(guarded(np.ones(3), True), (4,)).sum()",
            PYTHONFAULTHANDLER=1,
        )
