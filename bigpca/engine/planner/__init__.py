"""Plans: pure functions from shape, storage, k and budget to a solver and a layout. Nothing is read."""
