"""Tables: text, Parquet and data frames."""
