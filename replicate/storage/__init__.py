"""The store of runs, on disk or on S3."""
