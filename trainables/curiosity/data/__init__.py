"""Scene data sets: from annotations, pictures and tables to prepared Parquet files."""
