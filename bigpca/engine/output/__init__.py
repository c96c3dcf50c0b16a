"""Writing a source to a file or an array, by a pass."""
