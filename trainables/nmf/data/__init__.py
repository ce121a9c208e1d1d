"""Speech corpora: from recordings to prepared Parquet files."""
