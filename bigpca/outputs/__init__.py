"""Writing sources to files, by a pass, whole or not at all."""
