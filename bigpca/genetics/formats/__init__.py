"""The file formats of genotypes."""
