"""Genotypes: their file formats, filters and quality checks, and the ancestry and projection workflows."""
