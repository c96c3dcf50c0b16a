"""The file formats of single-cell data."""
