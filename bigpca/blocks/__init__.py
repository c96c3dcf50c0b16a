"""Pieces of the matrix in memory, and the arithmetic on them. All tuned code is here."""
