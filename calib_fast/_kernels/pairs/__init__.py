"""Kernels over all pairs of rows: packing, macrokernel, microkernel, and a direct path."""
