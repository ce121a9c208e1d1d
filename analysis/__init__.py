"""Tables and figures, from the Parquet files of a study folder alone."""
