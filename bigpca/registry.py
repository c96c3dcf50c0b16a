"""The formats, fields and steps that bigpca knows, as the names of modules that are imported on first use."""
