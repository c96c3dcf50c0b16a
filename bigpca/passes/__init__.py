"""The one place that builds and runs Dask graphs. A pass reads each tile of a source once and reduces."""
