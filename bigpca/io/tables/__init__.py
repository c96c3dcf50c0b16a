"""Tables of named columns: delimited text, GCT, Parquet, and pandas, Dask, Polars and Arrow data frames."""
