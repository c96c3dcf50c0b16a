"""Matrices to read, one module a format, and views of them. `opening.open_source` picks the module."""
