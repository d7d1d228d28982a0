"""Kernels over a symmetric L x L matrix that is stored as distances or made from points."""
