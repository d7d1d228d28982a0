"""Blocks, files and Dask: which kernel runs on what."""
