"""What is particular to genotypes, above the engine."""
