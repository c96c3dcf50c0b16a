"""Sparse matrices, in memory and in files."""
