"""Memory limits, progress, BLAS's threads, random streams and pickles."""
