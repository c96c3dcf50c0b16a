"""Tuned code: Numba kernels and direct calls of LAPACK."""
