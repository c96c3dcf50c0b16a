"""Sources: reading any input as a samples × features matrix, and writing results."""
