"""The store of runs, on disk or on S3, and which planned runs it lacks."""
