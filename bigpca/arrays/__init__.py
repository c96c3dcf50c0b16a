"""N-dimensional arrays in files, read box by box into buffers. Sources are built from these."""
